import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import kernels
import numpy
import psutil
import pytest
from numpy_kernels import route

import lossprobe as lp
from lossprobe.shipped import ROOT

CASES = [lp.topk.generate(rows) for rows in (1, 2, 3)]


def on_the_second(action):
    def kernel(x, *rest):
        if len(x) == 2:
            print("noise" * 10**5, "about to fail")
            action()
        return route(x, *rest)

    return kernel


@pytest.mark.parametrize(
    ("action", "verdict", "words"),
    [
        (lambda: ctypes.string_at(0), "crash", ["SIGSEGV", "about to fail"]),
        (lambda: os._exit(3), "crash", ["status 3"]),
        (lambda: time.sleep(600), "crash", ["hung", "about to fail"]),
        (lambda: sys.exit(0), "crash", ["SystemExit"]),
        (lambda: [][0], "refused", ["IndexError"]),
        (lambda: int("x"), "refused", ["invalid literal"]),
        (lambda: numpy.empty(2**50), "inconclusive", ["out of memory"]),
    ],
)
def test_a_failure_costs_one_row(action, verdict, words, light):
    table = lp.compare(CASES, light(on_the_second(action)), timeout=1)
    assert table.verdict.tolist() == ["match", verdict, "match"]
    assert all(word in table.detail[1] for word in words)


def test_a_poisoned_device_gets_a_new_child(light):
    state = []

    def kernel(x, *rest):
        state.extend([True] * (len(x) == 2))
        if state:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return route(x, *rest)

    assert lp.compare(CASES, light(kernel)).verdict.tolist() == ["match", "crash", "match"]


def test_a_crash_is_confirmed_in_a_fresh_child(light):
    calls = []
    table = lp.compare(CASES[:2], light(lambda *given: (calls.append(1), calls[1:] and os.abort(), route(*given))[2]))
    assert table.verdict.tolist() == ["match", "match"] and "Once, and not again" in table.detail[1]


def test_the_clock_stops_during_an_import(tmp_path, monkeypatch, light):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(2.5)")
    monkeypatch.chdir(tmp_path)
    assert set(lp.compare(CASES, light(on_the_second(lambda: __import__("slow_to_import"))), timeout=1).verdict) == {
        "match"
    }


def test_every_call_gets_fresh_inputs():
    def vandal(x, targets, *rest):
        loss = kernels.ctc(x.clone(), targets.clone(), *rest)
        x.zero_(), targets.zero_()
        return loss

    table = lp.compare(lp.ctc.generate(), [vandal, "torch-cpu"], isolate=False, warmup=1)
    assert table.cause.tolist() == ["mutates-input", ""] and table.loss_ratio.max() < 1


def test_a_kernel_that_cannot_travel_runs_in_place_with_a_notice():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="runs in this process"):
        report = lp.check("topk", lambda *given: lock and kernels.topk(*given), cases=CASES)
    assert report.ok and "cannot be sent to a separate process" in str(report)


def test_another_environment_needs_only_numpy(numpy_only, tmp_path):
    (tmp_path / "plain.py").write_text(
        "import importlib.util, numpy as np\n"
        "assert not any(map(importlib.util.find_spec, ['torch', 'numba', 'pandas']))\n"
        "def route(x, k, renormalize):\n"
        "    ids = np.argsort(-x)[:, :k]\n"
        "    return np.take_along_axis(np.exp(x) / np.exp(x).sum(1, keepdims=True), ids, 1), ids\n"
    )
    result = lp.compare(lp.topk.generate(), f"{tmp_path}/plain.py:route@{numpy_only}").iloc[0]
    assert (result.backend, result.verdict) == ("plain.py:route@other", "match"), result.detail


@pytest.mark.whole
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_child_outlives_its_parent(how, tmp_path):
    code = f"""
import ctypes, os, subprocess, lossprobe as lp
def hang(*_):
    helper = subprocess.Popen(["sleep", "600"])
    with open("{tmp_path}/partial", "w") as file:
        print(os.getpid(), helper.pid, file=file)
    os.rename(file.name, "{tmp_path}/pids")
    ctypes.PyDLL(None).sleep(600)  # holds the GIL
lp.compare(lp.topk.generate(), hang)
"""
    parent = subprocess.Popen([sys.executable, "-c", code], preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    while not (tmp_path / "pids").exists():
        assert parent.poll() is None
        time.sleep(0.1)
    children = [psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()]
    parent.send_signal(how)
    parent.wait()
    _, alive = psutil.wait_procs(children, timeout=3)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_users_child_ends_with_its_sweep(tmp_path):
    lp.compare(CASES[0], lambda *given: (tmp_path / "pid").write_text(str(os.getpid())) and kernels.topk(*given))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.whole
def test_a_built_extension_travels_by_its_file(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import topk_extension

    if reason := topk_extension.missing_tool():
        pytest.skip(reason)
    module = topk_extension.load(cuda=False)
    table = lp.compare(lp.topk.generate(), [module.topk_softmax, lambda *given: module.planted_row_fault(*given)])
    assert table.verdict.tolist() == ["match", "wrong"] and not table.detail.str.contains("this process").any()


@pytest.mark.whole
def test_a_triton_kernel_from_a_notebook_cell_travels():
    pytest.importorskip("triton")
    cell = (ROOT / "examples" / "topk_triton.py").read_text()
    code = (
        "import sys, lossprobe as lp; from IPython.core.interactiveshell import InteractiveShell;"
        "shell = InteractiveShell.instance(); shell.run_cell(sys.stdin.read());"
        "table = lp.compare(lp.topk.generate(), shell.user_ns['topk_softmax']);"
        "print(table[['verdict', 'detail']].map(str).values.tolist())"
    )
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", code], input=cell, capture_output=True, text=True, env=environment)
    assert "[['match', '']]" in done.stdout, done.stdout + done.stderr
