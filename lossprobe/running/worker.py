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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.result import Result, Status
from .child import REPLY, Loaded, receive, send
from .devices import Environment
from .invoke import Request
from .shipping import Parcel

INSIDE_CHILD = "LOSSPROBE_INSIDE_CHILD"  # set in the environment of every process that imports a kernel for us
START_UP = 300.0  # seconds to import a library or load a kernel
COMPILATION = 1800.0  # the most that a call may spend in a compiler
UNWINDING = 3.0  # seconds for an interrupted child to release its locks
FIRST_CALL = 15.0  # extra seconds for lazy initialisation, until a first call has shown what it needs

Variables = tuple[tuple[str, str], ...]  # of a child's environment
_SPARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}  # of the GPU's memory

# The package is loaded by path, so that nothing else of this environment reaches another one.
_BOOT = """
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("lossprobe", sys.argv[1])
sys.modules["lossprobe"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["lossprobe"])
importlib.import_module("lossprobe.running.child").serve(int(sys.argv[2]), int(sys.argv[3]))
"""


@dataclass(frozen=True)
class Shipment:
    """A kernel on its way to a child, which knows it by `key` from then on."""

    key: str
    kernel: Parcel
    adapter: Parcel | None


class Died(Exception):
    """The child gave no reply."""

    def __init__(self, message: str, status: Status = Status.DIED) -> None:
        super().__init__(message)
        self.status = status


class _Child:
    """A fresh interpreter, never a fork: CUDA and threads break across one."""

    def __init__(self, python: str, variables: Variables) -> None:
        environment = _SPARING | dict(os.environ) | dict(variables) | {INSIDE_CHILD: "1"}
        environment.pop("MPLBACKEND", None)
        if python:
            environment.pop("PYTHONPATH", None)
            environment.pop("PYTHONHOME", None)
        else:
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
        self.loaded: dict[str, Loaded] = {}
        self.warm: set[str] = set()
        self.interruptible = False  # it is at work, and has not been found to hang
        self.reader = threading.Thread(target=self._drain, daemon=True)
        self.reader.start()

    def _drain(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stream:
            while chunk := os.read(stream.fileno(), 65536):
                self.output.append(chunk)

    def ask(self, message: tuple[object, ...], limit: float, grace: float) -> Any:
        """The reply, or `Died`. The clock starts again whenever the child says that it is compiling."""
        self.output.clear()
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            self.channel.settimeout(START_UP)
            send(self.channel, message)
            started = since = time.monotonic()
            self.interruptible = True
            while self.process.poll() is None:
                if since > started + COMPILATION:
                    raise Died(f"was still compiling after {COMPILATION / 60:g} minutes", Status.UNAVAILABLE)
                if time.monotonic() > since + limit + grace:
                    self.interruptible = False
                    extra = f", nor in {grace:.3g} s more for a first call" if grace else ""
                    raise Died(f"hung: no answer in {limit:.3g} s{extra}{self._last_output()}", Status.TIMED_OUT)
                if select.select([self.channel], [], [], 0.1)[0]:
                    if (mark := self.channel.recv(1)) == REPLY:
                        self.interruptible = False
                        return receive(self.channel)
                    if not mark:
                        break
                    since = time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        code = self.process.returncode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        self.reader.join(1)
        raise Died(how + self._last_output(), Status.KILLED if code == -signal.SIGKILL else Status.DIED)

    def _last_output(self) -> str:
        text = b"".join(self.output.copy()).decode(errors="replace")
        text = re.sub(r"(?m)^(USDT|STAGE):.*\n?", "", text).strip()[-600:]  # our profiler's lines, not the kernel's
        return f"; its last output: {text}" if text else ""

    def kill(self) -> None:
        """End it, and whatever it started. A build that is killed outright would leave its lock behind."""
        if self.interruptible:
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(self.process.pid, signal.SIGINT)
                self.process.wait(UNWINDING)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.channel.close()
        os.close(self.lifeline)


class Worker:
    """One child at a time, of one interpreter. The next starts when it is first needed."""

    def __init__(self, python: str = "", variables: Variables = ()) -> None:
        self.python, self.variables, self.lock, self.grace = python, variables, threading.RLock(), FIRST_CALL
        self._unbuilt: dict[str, Loaded] = {}  # kernels whose compilation did not end, and is not tried again
        self._child: _Child | None = None
        self._spare: _Child | None = None

    def _current(self) -> _Child:
        if self._child and self._child.process.poll() is not None:
            self.renew()
        if not self._child:
            self._child, self._spare = self._spare or _Child(self.python, self.variables), None
        return self._child

    def _ask(self, message: tuple[object, ...], limit: float, grace: float = 0) -> Any:
        try:
            return self._current().ask(message, limit, grace)
        except Died:
            self.renew()
            raise
        except BaseException:  # an interrupt
            self.close()
            raise

    def describe(self, library: str, device: str) -> Environment:
        """The child's versions and hardware."""
        with self.lock:
            try:
                return self._ask(("describe", library, device), START_UP)
            except Died as death:
                return Environment(problem=f"the process that was to import {library or 'torch'} {death}")

    def load(self, shipment: Shipment) -> Loaded:
        """Open the kernel in the current child, unless that has it already."""
        with self.lock:
            if shipment.key in self._unbuilt:
                return self._unbuilt[shipment.key]
            try:
                known = self._current().loaded
                if shipment.key not in known:
                    message = "load", shipment.key, shipment.kernel, shipment.adapter
                    known[shipment.key] = self._ask(message, START_UP)
                return known[shipment.key]
            except Died as death:
                return self._lost(shipment, death)

    def _lost(self, shipment: Shipment, death: Died) -> Loaded:
        lost = Loaded(problem=f"the process {death}")
        if death.status is Status.UNAVAILABLE:
            self._unbuilt[shipment.key] = lost
        return lost

    def call(self, shipment: Shipment, request: Request, timeout: float) -> Result:
        """One call. A child that it leaves dead, hung or unusable is ended."""
        with self.lock:
            if problem := self.load(shipment).problem:
                return Result(Status.UNAVAILABLE, f"the kernel could not be loaded: {problem}")
            child, started = self._current(), time.monotonic()
            first = shipment.key not in child.warm
            limit = timeout * (request.warmup + 1)
            try:
                result = self._ask(("call", shipment.key, request), limit, self.grace if first else 0)
            except Died as death:
                if first and death.status is Status.TIMED_OUT and self.grace == FIRST_CALL:
                    self.grace = 1  # it has never answered, and waiting did not help
                return Result(death.status, self._lost(shipment, death).problem)
            if first:
                child.warm.add(shipment.key)
                self.grace = 1 + 2 * (time.monotonic() - started)
            if result.fatal:
                self.renew()
            return result

    def prepare(self) -> None:
        """Start the next child now, so that it is ready when this one has to go."""
        self._spare = self._spare or _Child(self.python, self.variables)

    def renew(self) -> None:
        """End the current child."""
        child, self._child = self._child, None
        if child:
            child.kill()

    def close(self) -> None:
        """End the spare one too."""
        self.renew()
        self._child, self._spare = self._spare, None
        self.renew()


_POOL: dict[tuple[str, ...], Worker] = {}
os.register_at_fork(after_in_child=_POOL.clear)


def pooled(python: str, pool: str, variables: Variables = ()) -> Worker:
    """One worker for each interpreter and name, kept until `release` or exit."""
    return _POOL.setdefault((python, pool), Worker(python, variables))


@atexit.register
def release(pool: str | None = None) -> None:
    """End the workers of this name, or all of them."""
    for key in [key for key in list(_POOL) if pool in (None, key[1])]:
        if worker := _POOL.pop(key, None):
            worker.close()
