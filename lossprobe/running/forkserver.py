"""A process that imports the frameworks once, and forks a child for each request. It never sees a user's code.

A fork is safe only on Linux, and only from a process with one thread that has opened no device. Where that does not
hold, the fork becomes a new interpreter.
"""

from __future__ import annotations

import contextlib
import gc
import glob
import importlib
import json
import os
import signal
import socket
import struct
import sys
from multiprocessing.reduction import recvfds
from typing import NoReturn

from . import child
from .build_locks import open_file
from .reducers import mapped_files

NUMBER = struct.Struct("i")  # a child's pid, and later its exit status
BOOT = os.path.join(os.path.dirname(__file__), "boot.py")
_HARMLESS_DEVICES = "/dev/null", "/dev/urandom", "/dev/random", "/dev/shm/"


def main(requests_fd: str, preload: str) -> None:
    """Serve until the parent closes the socket. A request is four descriptors: those of `_supervise`."""
    requests, environment = socket.socket(fileno=int(requests_fd)), dict(os.environ)
    wanted = sys.platform == "linux" and os.environ.get("LOSSPROBE_FORK") != "0"
    warm = wanted and _imported(*json.loads(preload)) and _is_safe_to_fork()
    installed = _modification_times(_loaded_files()) if warm else {}
    with open(os.devnull, "w") as nowhere:  # until now, its output may have gone to its first child's pipe
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for a supervisor
    while requests.recv(1, socket.MSG_PEEK):
        if _modification_times(list(installed)) != installed:  # such as torch itself, rebuilt
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _become(environment, "forkserver", requests_fd, preload)
        descriptors = recvfds(requests, 4)
        if os.fork() == 0:
            requests.close()
            _supervise(descriptors, fresh=None if warm else environment)
        for descriptor in descriptors:
            os.close(descriptor)


def _imported(frameworks: list[str], variables: dict[str, str]) -> bool:
    """In the order of a child: torch, then what the kernel's file sets, then what it imports.

    Collecting garbage would take a quarter of the import, and later make each child copy every page that it visits.
    """
    gc.disable()
    try:
        child.import_torch()
        os.environ.update(variables)
        for name in frameworks:
            importlib.import_module(name)
    except Exception:  # a new interpreter meets the same error, and reports it
        return False
    finally:
        gc.freeze()
        gc.enable()
    return True


def _is_safe_to_fork() -> bool:
    """The threads are counted after one fork, since numpy's OpenBLAS ends its own for that."""
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    files = map(open_file, glob.glob("/proc/self/fd/*"))
    devices = [file for file in files if file.startswith("/dev/") and not file.startswith(_HARMLESS_DEVICES)]
    return len(glob.glob("/proc/self/task/*")) == 1 and not devices


def _loaded_files() -> list[str]:
    """The modules and shared libraries of this process, and the folders that packages are installed into."""
    modules = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    libraries = [file for file in mapped_files() if ".so" in file]
    folders = [folder for folder in sys.path if folder.endswith("-packages")]
    return [file for file in (*modules, *libraries, *folders) if isinstance(file, str)]


def _modification_times(files: list[str]) -> dict[str, int]:
    times = {}
    for file in files:
        with contextlib.suppress(OSError):
            times[file] = os.stat(file).st_mtime_ns
    return times


def _supervise(descriptors: list[int], fresh: dict[str, str] | None) -> NoReturn:
    """Fork the child, and tell the parent its pid and how it ends. `fresh` is the environment of a new interpreter."""
    channel, lifeline, output, status = descriptors
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if (pid := os.fork()) == 0:
            os.close(status)
            _be_child(channel, lifeline, output, fresh)
        for descriptor in (channel, lifeline, output):
            os.close(descriptor)
        os.write(status, NUMBER.pack(pid))
        _, how = os.waitpid(pid, 0)
        os.write(status, NUMBER.pack(-os.WTERMSIG(how) if os.WIFSIGNALED(how) else os.WEXITSTATUS(how)))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def _be_child(channel: int, lifeline: int, output: int, fresh: dict[str, str] | None) -> None:
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    if fresh is not None:
        _become(fresh, "child", str(channel), str(lifeline))
    importlib.invalidate_caches()
    if random := sys.modules.get("numpy.random"):  # or every child would draw the same numbers
        random.seed()
    child.main(str(channel), str(lifeline))


def _become(environment: dict[str, str], module: str, *arguments: str) -> NoReturn:
    """Replace this process by a new interpreter. Descriptors that came from the parent stay open."""
    os.execve(sys.executable, [sys.executable, "-u", BOOT, module, *arguments], environment)
