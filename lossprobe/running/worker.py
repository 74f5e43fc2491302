"""The parent's side: a long-lived child that is replaced when it dies or hangs.

Compilation does not count against the time limit. A child is taken to be compiling while a process that it started is
using the CPU, or while any of its threads is importing, is in a compiler's file, or is in a function whose name begins
with `compile` or `autotune`. After 30 minutes of compiling, the call is not run.
"""

import atexit
import contextlib
import os
import pickle
import re
import select
import signal
import sys
import threading
import time
from typing import Any

from ..core import clock
from ..core.result import Result, Status
from ..core.words import shortened
from . import processes
from .child import REPLY, Loaded, Preload
from .errors import split_off_stack
from .invoke import Request
from .messages import channel_pair, receive, send
from .shipping import PickledKernel

INSIDE_CHILD = "LOSSPROBE_INSIDE_CHILD"  # set in the environment of every process that imports a kernel for us
START_UP = 300.0  # seconds to import a library or load a kernel
COMPILATION = 1800.0  # the most that a call may spend in a compiler
UNWINDING = 3.0  # seconds for a child that is interrupted in a compiler to release its locks
FIRST_CALL = 15.0  # extra seconds for lazy initialisation, until a first call has shown what it needs
_BUSY = 0.025  # CPU seconds in a tenth of a second, which a process that only waits does not use

Variables = tuple[tuple[str, str], ...]  # of a child's environment
_SPARING = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # of the GPU's memory
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "OMP_WAIT_POLICY": "PASSIVE",  # of the cores: idle threads would spin, while this process has work for them
}


class Died(Exception):
    """The child gave no reply."""

    def __init__(self, message: str, status: Status = Status.DIED, line: tuple[str, int] | None = None) -> None:
        super().__init__(message)
        self.status, self.line = status, line


def _environment(python: str, variables: Variables) -> dict[str, str]:
    environment = _SPARING | dict(os.environ) | dict(variables) | {INSIDE_CHILD: "1"}
    environment.pop("MPLBACKEND", None)
    environment.pop("PYTEST_CURRENT_TEST", None)  # or every test would need a fork server of its own
    if python:
        environment.pop("PYTHONPATH", None)
        environment.pop("PYTHONHOME", None)
    else:
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return environment


def warm_up() -> None:
    """Start importing torch for the children of this interpreter, before it is known what they will run."""
    with contextlib.suppress(OSError):  # the first child will say so
        processes.warm_up(_environment("", ()))


class _Child:
    """A process that has run no kernel. It is never a fork of this one, whose CUDA context and threads would break."""

    def __init__(self, python: str, variables: Variables, preload: Preload) -> None:
        self.channel, theirs = channel_pair()
        self.channel.settimeout(START_UP)
        their_lifeline, self.lifeline = os.pipe()
        printed, their_output = os.pipe()
        descriptors = theirs.detach(), their_lifeline, their_output
        try:
            self.process = processes.start(python, _environment(python, variables), preload, descriptors)
        except OSError as error:
            self.channel.close()
            os.close(self.lifeline)
            os.close(printed)
            raise Died(f"could not be started: {error.strerror}") from None
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self.output = b""  # the last of what it has printed during this call
        self.loaded: dict[int, Loaded] = {}
        self.warm: set[int] = set()
        self.preload = preload  # as it last reported
        self.unwinding = 0.0  # seconds that it gets after an interrupt; none unless it is at work, and does not hang
        self.reader = threading.Thread(target=self._drain, args=(printed,), daemon=True)
        self.reader.start()

    def _drain(self, printed: int) -> None:
        with open(printed, "rb", buffering=0) as stream:
            while chunk := stream.read(65536):
                self.output = self.output[-65536:] + chunk

    @property
    def alive(self) -> bool:
        return self.process.wait(0) is None

    def tell(self, *message: object) -> None:
        """Set it to work. If it has died, `reply` finds that."""
        self.output = b""
        with contextlib.suppress(OSError):
            send(self.channel, message)
            self.unwinding = UNWINDING / 10

    def reply(self, limit: float, grace: float) -> Any:
        """To what it was last told, or `Died`.

        The clock starts again whenever the child says that it is compiling, or a process that it started is at work.
        """
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            started = since = time.monotonic()
            helped: float | None = None
            while self.alive:
                clock.check()
                if since > started + COMPILATION:
                    raise Died(f"was still compiling after {COMPILATION / 60:g} minutes", Status.UNAVAILABLE)
                if time.monotonic() > since + limit + grace:
                    self.unwinding = 0
                    extra = f", nor in {grace:.3g} s more for a first call" if grace else ""
                    self.process.signal(signal.SIGUSR1)  # it prints its stack, and ends
                    raise self._death(f"hung: no answer in {limit:.3g} s{extra}", Status.TIMED_OUT)
                if select.select([self.channel], [], [], 0.1)[0]:
                    if (mark := self.channel.recv(1)) == REPLY:
                        self.unwinding = 0
                        reply, self.preload = receive(self.channel)
                        return reply
                    if not mark:
                        break
                    since, self.unwinding = time.monotonic(), UNWINDING
                else:
                    before, helped = helped, self.process.helpers_seconds()
                    if before is not None and helped > before + _BUSY:
                        since, self.unwinding = time.monotonic(), UNWINDING
        code = self.process.wait(10) or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        raise self._death(how, Status.KILLED if code == -signal.SIGKILL else Status.DIED)

    def _death(self, how: str, status: Status) -> Died:
        """The error for a child that has ended, with the last that it printed and the line that it was on."""
        self.reader.join(1)
        text, line = split_off_stack(self.output.decode(errors="replace"))
        text = re.sub(r"(?m)^(USDT|STAGE):.*\n?", "", text).strip()  # our profiler's lines, not the kernel's
        text = shortened(text[::-1], 600)[::-1]  # its end
        return Died(f"{how}; its last output: {text}" if text else how, status, line)

    def kill(self) -> None:
        """End it, and whatever it started. A build that is killed outright would leave its lock behind."""
        if self.unwinding:
            with contextlib.suppress(KeyboardInterrupt):
                self.process.signal(signal.SIGINT)
                self.process.wait(self.unwinding)
        self.process.close()
        self.channel.close()
        os.close(self.lifeline)


class Worker:
    """One child at a time, of one interpreter. The next starts when it is first needed."""

    def __init__(self, python: str = "", variables: Variables = ()) -> None:
        self.python, self.variables, self.lock, self.grace = python, variables, threading.RLock(), FIRST_CALL
        self._unbuilt: dict[int, Loaded] = {}  # kernels whose compilation did not end, and is not tried again
        self._child: _Child | None = None
        self._preload = Preload()  # what an earlier child was seen to import

    def _current(self) -> _Child:
        """One that is alive."""
        if self._child and not self._child.alive:
            self.renew()
        if not self._child:
            self._child = _Child(self.python, self.variables, self._preload)
        return self._child

    def _ask(self, *message: object, limit: float = START_UP, grace: float = 0) -> Any:
        """The child's reply. If it dies or this process is interrupted before that comes, the child is ended."""
        try:
            child = self._current()
            child.tell(*message)
            return child.reply(limit, grace)
        except BaseException:
            self.renew()
            raise

    def describe(self, library: str, device: str) -> tuple[dict[str, str], str]:
        """The child's versions and hardware, and why it cannot use that library or device, if so."""
        with self.lock:
            try:
                return self._ask("describe", library, device)
            except Died as death:
                return {}, f"the process that was to import {library or 'torch'} {death}"

    def load(self, kernel: PickledKernel) -> Loaded:
        """Open the kernel in the current child, unless that has it already."""
        with self.lock:
            if kernel.key in self._unbuilt:
                return self._unbuilt[kernel.key]
            try:
                known = self._current().loaded
                if kernel.key not in known:
                    known[kernel.key] = self._ask("load", kernel.key, kernel)
                return known[kernel.key]
            except Died as death:
                return self._lost(kernel, death)

    def _lost(self, kernel: PickledKernel, death: Died) -> Loaded:
        lost = Loaded(problem=f"the process {death}")
        if death.status is Status.UNAVAILABLE:
            self._unbuilt[kernel.key] = lost
        return lost

    def call(self, kernel: PickledKernel, request: Request, timeout: float) -> Result:
        """One call. A child that it leaves dead, hung or unusable is ended."""
        with self.lock:
            if problem := self.load(kernel).problem:
                return Result(Status.UNAVAILABLE, f"the kernel could not be loaded: {problem}")
            assert self._child
            child, started = self._child, time.monotonic()
            first = kernel.key not in child.warm
            try:
                limit = timeout * (request.warmup + 1)
                result = self._ask("call", kernel.key, request, limit=limit, grace=self.grace * first)
            except Died as death:
                if first and death.status is Status.TIMED_OUT and self.grace == FIRST_CALL:
                    self.grace = 1  # it has never answered, and waiting did not help
                return Result(death.status, self._lost(kernel, death).problem, line=death.line)
            if first:
                child.warm.add(kernel.key)
                self.grace = 1 + 2 * (time.monotonic() - started)
                self._preload = self._preload if self._preload.frameworks else child.preload
            if result.fatal:
                self.renew()
            return result

    def renew(self) -> None:
        """End the current child."""
        child, self._child = self._child, None
        if child:
            child.kill()


_POOL: dict[tuple[str, str, Variables], Worker] = {}
os.register_at_fork(after_in_child=_POOL.clear)


def pooled(python: str, pool: str, variables: Variables = ()) -> Worker:
    """One worker for each interpreter, name and environment, kept until `release` or exit."""
    return _POOL.setdefault((python, pool, variables), Worker(python, variables))


@atexit.register
def release(pool: str | None = None) -> None:
    """End the workers of this name, or all of them."""
    for key in [key for key in list(_POOL) if pool in (None, key[1])]:
        if worker := _POOL.pop(key, None):
            worker.renew()
