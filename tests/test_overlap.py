"""A child works on the next probe while the last one is judged, and no answer goes astray for it."""

import os
import socket
import threading
import zlib

import bench
import numpy as np
import pytest
from numpy_kernels import route

import lossprobe as lp
from lossprobe.backend.resolve import resolve
from lossprobe.backend.setup import set_up
from lossprobe.checking.caller import Caller
from lossprobe.checking.screen import Screen
from lossprobe.core.call import Call
from lossprobe.core.checks import Role
from lossprobe.operations import operation
from lossprobe.running.messages import channel_pair, receive, send
from lossprobe.running.worker import Worker

CALLS = [Call(lp.topk.generate(rows)) for rows in range(1, 9)]
PROBES = [bench.probe(CALLS[0], Role.BASIC), *map(bench.probe, CALLS[1:])]


@pytest.fixture
def in_child(light):
    """in_child(kernel) is a subject in a real child."""
    setups = []

    def start(kernel):
        setups.append(set_up(operation("topk"), resolve(operation("topk"), light(kernel)), timeout=60))
        return setups[-1].start()

    yield start
    for setup in setups:
        setup.close()


def verdicts(subject):
    return [outcome.verdict for outcome in Screen(Caller(subject, profile=False)).run_all(PROBES, "float32")]


def test_one_process_sees_each_probe_once_and_in_order(in_child, tmp_path, monkeypatch):
    def logging(x, k, renormalize):
        with open(tmp_path / "log", "a") as log:
            print(os.getpid(), zlib.crc32(x.tobytes()), file=log)
        return route(x, k, renormalize)

    found_begun, call = [], Worker.call
    monkeypatch.setattr(Worker, "call", lambda *given: found_begun.append(given[0]._child.begun) or call(*given))
    assert verdicts(in_child(logging)) == ["match"] * 8
    processes, inputs = np.loadtxt(tmp_path / "log", dtype=np.int64).T
    assert len(set(processes)) == 1
    assert inputs.tolist() == [zlib.crc32(each.case.values.tobytes()) for each in CALLS]
    assert sum(request is not None for request in found_begun) == 6  # all that follow an ordinary probe


@pytest.mark.parametrize(("fault", "verdict"), [(os.abort, "crash"), (lambda: int("x"), "refused"), (float, "wrong")])
def test_a_failure_falls_on_its_own_probe(fault, verdict, in_child):
    def planted(x, k, renormalize):
        weights, ids = route(x, k, renormalize)
        return weights * fault() if len(x) == 5 else weights, ids

    found = verdicts(in_child(planted))
    assert found[:5] == ["match"] * 4 + [verdict]
    assert found[5:] == ["not-run" if verdict == "crash" else "match"] * 3


def test_the_answer_to_a_call_that_was_given_up_is_not_taken_for_the_next(in_child):
    subject = in_child(route)
    subject.begin(CALLS[2], profile=False)
    assert subject.run(CALLS[4]).right and subject.run(CALLS[2]).right


ARRAYS = [
    np.zeros((0, 3), np.float16),
    np.array(7),
    np.array([True, False]),
    np.arange(24.0).reshape(2, 3, 4).T[1:],
    np.broadcast_to(np.int32(1), (2, 2)),
    np.arange(2**21),  # more than the channel holds
]


def test_arrays_arrive_whole():
    ours, theirs = channel_pair()
    with ours, theirs:
        sender = threading.Thread(target=send, args=(theirs, ARRAYS))
        sender.start()
        arrived = receive(ours)
        sender.join()
    for got, sent in zip(arrived, ARRAYS, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)


def test_a_message_that_breaks_off_is_not_read_as_numbers():
    ours, theirs = channel_pair()
    with ours, theirs:
        send(theirs, np.ones(100))
        ours.sendall(ours.recv(10_000)[:-1])
        ours.shutdown(socket.SHUT_WR)
        with pytest.raises(EOFError, match="broke off"):
            receive(theirs)
