"""A build that is interrupted, or never ends, must not spoil the calls after it."""

import os
import signal
import subprocess
import sys
import threading
import time

import kernels
import pytest
from numpy_kernels import route

import lossprobe as lp
from lossprobe.running import worker

# The steps of cpp_extension.load up to torch 2.11. The file's name makes them count as compiling.
BUILDER = """
import time
from torch.utils.file_baton import FileBaton
def load(lock, seconds):
    baton = FileBaton(lock)
    if baton.try_acquire():
        try:
            time.sleep(seconds)
        finally:
            baton.release()
    else:
        baton.wait()
"""


def builder(folder):
    (folder / "cpp_extension_stand_in.py").write_text(BUILDER)
    return folder / "lock"


def building_first(lock):
    def kernel(*arguments):
        __import__("cpp_extension_stand_in").load(str(lock), 0)
        return kernels.topk(*arguments)

    return kernel


@pytest.mark.whole
def test_stop_during_a_build_leaves_no_lock(tmp_path):
    lock = builder(tmp_path)
    kernel = f"lambda *_: __import__('cpp_extension_stand_in').load({str(lock)!r}, 600)"
    notebook = subprocess.Popen(
        [sys.executable, "-c", f"import lossprobe as lp; lp.compare(lp.topk.generate(), {kernel})"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not lock.exists():
        assert notebook.poll() is None
        time.sleep(0.05)
    notebook.send_signal(signal.SIGINT)
    notebook.wait()
    assert not lock.exists()


def test_an_abandoned_lock_is_named_and_a_live_one_is_waited_for(tmp_path, monkeypatch):
    lock = builder(tmp_path)
    monkeypatch.chdir(tmp_path)
    lock.touch()
    table = lp.compare([lp.topk.generate()] * 3, building_first(lock))
    assert set(table.verdict) == {"not-run"} and "delete it" in table.detail[0] and lock.exists()

    def release_once_waited_for(*arguments):
        held = os.open(lock, os.O_RDONLY)
        threading.Timer(1.5, lambda: (os.close(held), lock.unlink())).start()
        return building_first(lock)(*arguments)

    assert lp.run(lp.topk.generate(), release_once_waited_for).verdict == "match"


@pytest.mark.whole
def test_a_compilation_that_never_ends_is_no_crash_and_is_waited_for_once(tmp_path, monkeypatch, light):
    (tmp_path / "endless.py").write_text("import time; print(file=open('tries', 'a'), flush=True); time.sleep(600)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(worker, "COMPILATION", 1)
    table = lp.compare([lp.topk.generate()] * 3, light(lambda *given: __import__("endless") and route(*given)))
    assert set(table.verdict) == {"not-run"} and table.detail.str.contains("still compiling").all()
    assert (tmp_path / "tries").read_text() == "\n"


ON_ANOTHER_THREAD = """
import concurrent.futures, subprocess, sys, time

def compile_kernel():
    time.sleep(4)

def in_a_thread():
    concurrent.futures.ThreadPoolExecutor().submit(compile_kernel).result()

def in_a_process():
    subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < 4: pass"])

def in_an_idle_process():
    subprocess.run(["sleep", "600"])
"""


@pytest.mark.whole
@pytest.mark.parametrize("how", ["in_a_thread", "in_a_process", "in_an_idle_process"])
def test_building_is_no_hang_wherever_it_happens(how, tmp_path, monkeypatch, light):
    (tmp_path / "unheard_of.py").write_text(ON_ANOTHER_THREAD)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(worker, "FIRST_CALL", 0)
    kernel = light(lambda *given: getattr(__import__("unheard_of"), how)() or route(*given))
    trial = lp.run(lp.topk.generate(), kernel, timeout=2)
    assert "hung" in trial.detail if "idle" in how else trial.verdict == "match"
