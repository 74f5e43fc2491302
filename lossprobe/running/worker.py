"""The parent's side: a long-lived child that is replaced when it dies or hangs."""

import atexit
import collections
import contextlib
import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from .child import REPLY, receive, send
from .invoke import Request, Result
from .shipping import Parcel

START_UP = 300.0  # seconds to import a library or load a kernel
COMPILATION = 1800.0  # the most that a call may spend in a compiler
FIRST_CALL = 15.0  # extra seconds for lazy initialisation, until a first call has shown what it needs

# The package is loaded by path, so that nothing else of this environment reaches another one.
_BOOT = """
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("lossprobe", sys.argv[1])
sys.modules["lossprobe"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["lossprobe"])
importlib.import_module("lossprobe.running.child").serve(int(sys.argv[2]), int(sys.argv[3]))
"""


class Died(Exception):
    def __init__(self, message: str, exhausted: bool = False) -> None:
        super().__init__(message)
        self.exhausted = exhausted


class _Child:
    """A fresh interpreter, never a fork: CUDA and threads break across one."""

    def __init__(self, python: str) -> None:
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"} | dict(os.environ)
        for name in ("MPLBACKEND", *(("PYTHONPATH", "PYTHONHOME") if python else ())):
            environment.pop(name, None)
        if not python:
            environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self.channel, theirs = socket.socketpair()
        their_lifeline, self.lifeline = os.pipe()
        descriptors = theirs.fileno(), their_lifeline
        package = str(Path(__file__).parents[1] / "__init__.py")
        try:
            self.process = subprocess.Popen(
                [python or sys.executable, "-u", "-c", _BOOT, package, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            os.close(self.lifeline)
            self.channel.close()
            raise Died(f"could not be started: {error.strerror}") from None
        finally:
            theirs.close()
            os.close(their_lifeline)
        self.output: collections.deque[bytes] = collections.deque(maxlen=64)
        self.loaded: set[str] = set()
        self.warm: set[str] = set()
        self.reader = threading.Thread(target=self._drain, daemon=True)
        self.reader.start()

    def _drain(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stream:
            while chunk := os.read(stream.fileno(), 65536):
                self.output.append(chunk)

    def ask(self, message: tuple[Any, ...], limit: float, grace: float) -> Any:
        self.output.clear()
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            self.channel.settimeout(START_UP)
            send(self.channel, message)
            started = since = time.monotonic()
            while self.process.poll() is None:
                if time.monotonic() > min(since, started + COMPILATION) + limit + grace:
                    extra = f", nor in {grace:.3g} s more for a first call" * bool(grace)
                    raise Died(f"hung: no answer in {limit:.3g} s{extra}{self._last_output()}", exhausted=True)
                if select.select([self.channel], [], [], 0.1)[0]:
                    if (mark := self.channel.recv(1)) == REPLY:
                        return receive(self.channel)
                    if not mark:
                        break
                    since = time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        code = self.process.returncode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        self.reader.join(1)
        raise Died(how + self._last_output(), exhausted=code == -signal.SIGKILL)

    def _last_output(self) -> str:
        text = b"".join(self.output.copy()).decode(errors="replace")
        text = re.sub(r"(?m)^(USDT|STAGE):.*\n?", "", text).strip()[-600:]  # our profiler's lines, not the kernel's
        return f"; its last output: {text}" if text else ""

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.channel.close()
        os.close(self.lifeline)


class Worker:
    def __init__(self, python: str = "") -> None:
        self.python, self.lock, self.grace, self.answered = python, threading.RLock(), FIRST_CALL, False
        self._child: _Child | None = None
        self._spare: _Child | None = None

    def _current(self) -> _Child:
        if self._child and self._child.process.poll() is not None:
            self.renew()
        if not self._child:
            self._child, self._spare = self._spare or _Child(self.python), None
        return self._child

    def _ask(self, message: tuple[Any, ...], limit: float, grace: float = 0) -> Any:
        try:
            return self._current().ask(message, limit, grace)
        except Died:
            self.renew()
            raise
        except BaseException:  # an interrupt
            self.close()
            raise

    def describe(self, library: str, device: str) -> dict[str, str]:
        with self.lock:
            try:
                return self._ask(("describe", library, device), START_UP)
            except Died as death:
                return {"reason": f"the process that was to import {library or 'torch'} {death}"}

    def load(self, key: str, parcel: Parcel) -> str:
        """Why the kernel cannot be loaded, or ""."""
        with self.lock:
            try:
                if key not in self._current().loaded:
                    if problem := self._ask(("load", key, parcel), START_UP):
                        return problem
                    self._current().loaded.add(key)
            except Died as death:
                return f"the process {death}"
            return ""

    def call(self, key: str, parcel: Parcel, request: Request, timeout: float, patient: bool = True) -> Result:
        """Without `patient`, a kernel that has never yet answered gets no extra time for its first call."""
        with self.lock:
            if problem := self.load(key, parcel):
                return Result("not-run", f"the kernel could not be loaded: {problem}")
            child, started = self._current(), time.monotonic()
            first = key not in child.warm
            grace = self.grace if first and (patient or self.answered) else 0
            try:
                result = self._ask(("call", key, request), timeout * (request.warmup + 1), grace)
            except Died as death:
                return Result("crash", f"the process {death}", fatal=True, exhausted=death.exhausted)
            if first:
                child.warm.add(key)
                self.grace, self.answered = 1 + 2 * (time.monotonic() - started), True
            if result.fatal:
                self.renew()
            return result

    def prepare(self) -> None:
        """Start the next child now, so that it is ready when this one has to go."""
        self._spare = self._spare or _Child(self.python)

    def renew(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def close(self) -> None:
        self.renew()
        self._child, self._spare = self._spare, None
        self.renew()


_POOL: dict[tuple[str, ...], Worker] = {}
os.register_at_fork(after_in_child=_POOL.clear)


def pooled(python: str, family: str) -> Worker:
    """One worker for each environment and framework, kept until `release` or exit."""
    return _POOL.setdefault((python, family), Worker(python))


@atexit.register
def release(family: str | None = None) -> None:
    for key in [key for key in list(_POOL) if family in (None, key[1])]:
        if worker := _POOL.pop(key, None):
            worker.close()
