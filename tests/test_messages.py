"""What passes between a process and its child."""

import socket
import threading

import numpy as np
import pytest

from lossprobe.running.messages import channel_pair, receive, send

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
