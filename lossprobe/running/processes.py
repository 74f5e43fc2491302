"""The parent's side of the fork servers: which one suits a child, and a handle on the process that it forks.

Each check, and each restart, gets a child that has run no kernel and that loads the user's code anew. On Linux the
child is forked from a server that has imported torch, and for a restart also the JAX, TensorFlow or Keras that the
kernel uses. A server stays until this process ends. It is replaced when the environment variables, the folder or an
installed file that it loaded have changed. With LOSSPROBE_FORK=0, and on macOS, every child is a new interpreter.
Unless the user has set it, a child gets OMP_WAIT_POLICY=PASSIVE, so that idle threads leave the cores to the judging.
"""

import atexit
import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.reduction import sendfds

import psutil

from .child import Preload
from .forkserver import BOOT, NUMBER

_MOST_SERVERS = 3  # each holds a framework in memory


class _Server:
    """A fork server. It ends when its socket closes, so also when this process does."""

    def __init__(self, python: str, environment: dict[str, str], preload: Preload, output: int) -> None:
        self.requests, theirs = socket.socketpair()
        plan = json.dumps([preload.frameworks, dict(preload.variables)])
        with theirs:
            self.process = subprocess.Popen(
                [python or sys.executable, "-u", BOOT, "forkserver", str(theirs.fileno()), plan],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )

    def failure(self) -> int:
        """The exit status for a child that it did not fork. It may live on, as when the system was short of memory."""
        try:
            return self.process.wait(1)
        except subprocess.TimeoutExpired:
            return 1

    def retire(self) -> None:
        """It first answers what it has been asked, and its children live on."""
        self.requests.close()
        threading.Thread(target=self.process.wait, daemon=True).start()


class Process:
    """A child that has been asked for. It may be some seconds before the server has forked it."""

    def __init__(self, server: _Server, status: int) -> None:
        self._server, self._status = server, status
        self._pid: int | None = None
        self._returncode: int | None = None

    def wait(self, seconds: float) -> int | None:
        """Its exit status, which is minus the signal that killed it. None if it still runs after so long."""
        while self._returncode is None and select.select([self._status], [], [], seconds)[0]:
            if not (said := os.read(self._status, NUMBER.size)):  # the server or the supervisor has died
                self._returncode = -signal.SIGKILL if self._pid else self._server.failure()
            elif self._pid is None:
                (self._pid,) = NUMBER.unpack(said)
            else:
                (self._returncode,) = NUMBER.unpack(said)
        return self._returncode

    def helpers_seconds(self) -> float:
        """The CPU time of the live processes that it has started, such as nvcc or ninja."""
        with contextlib.suppress(psutil.Error):
            helpers = psutil.Process(self._pid).children(recursive=True) if self._pid else []
            return sum(sum(each.cpu_times()[:4]) for each in helpers)
        return 0

    def signal(self, number: int) -> None:
        """Send a signal to it, and to whatever it started."""
        self.wait(0)
        if self._pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def close(self) -> None:
        """Kill it. One that has not been forked yet finds its lifeline closed."""
        self.signal(signal.SIGKILL)
        if self._pid:
            self.wait(10)
        os.close(self._status)


_SERVERS: dict[object, _Server] = {}  # the one that was used last comes last
_LOCK = threading.Lock()
os.register_at_fork(after_in_child=_SERVERS.clear)


def _server(python: str, environment: dict[str, str], preload: Preload, output: int) -> _Server:
    """One whose children are the same as if they had been started here and now. A new one prints to `output`."""
    key = python, os.getcwd(), frozenset(environment.items()), preload
    server = _SERVERS.pop(key, None)
    if server is None or server.process.poll() is not None:
        server = _Server(python, environment, preload, output)
    _SERVERS[key] = server
    if len(_SERVERS) > _MOST_SERVERS:
        _SERVERS.pop(next(iter(_SERVERS))).retire()
    return server


def warm_up(environment: dict[str, str]) -> None:
    """Have a server of this interpreter under way."""
    with _LOCK:
        _server("", environment, Preload(), subprocess.DEVNULL)


def start(python: str, environment: dict[str, str], preload: Preload, descriptors: tuple[int, int, int]) -> Process:
    """A child with this channel, lifeline and output."""
    with _LOCK:
        server = _server(python, environment, preload, descriptors[-1])
        status, theirs = os.pipe()
        with contextlib.suppress(OSError):  # it has died already, as `wait` will find
            sendfds(server.requests, [*descriptors, theirs])
        os.close(theirs)
    return Process(server, status)


@atexit.register
def _stop_servers() -> None:
    """One that is still importing would notice only afterwards that its socket has closed."""
    for server in _SERVERS.values():
        server.process.kill()
        server.process.wait()
