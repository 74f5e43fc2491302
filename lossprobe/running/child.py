"""The child's side: answer the parent's messages until it goes away."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from ..core.kernel import Kernel, Named
from ..core.parameters import Parameters, parameters_of
from ..core.result import Result
from ..core.signature import Adapted
from .build_locks import give_up_on_abandoned_locks
from .devices import describe, find_torch
from .invoke import Request, invoke
from .libraries import versions_behind
from .messages import receive, send
from .settings import keep_compiling
from .shipping import PickledKernel, unpack

COMPILING, REPLY = b".", b"!"
# Words in the name of a frame's file or function which say that it compiles, tunes or imports, whatever the library.
_COMPILER_FILE = re.compile(r"(compiler|autotuner)\.py$|cpp_extension|importlib\._bootstrap")
_COMPILER_FUNCTION = re.compile(r"^_?(compile|autotune)(?!_wrapper)(_|$)")
_FRAMEWORKS = "jax", "tensorflow", "keras"  # that take seconds to import, as torch does
_FIRST_ENVIRONMENT = dict(os.environ)


@dataclass(frozen=True)
class Preload:
    """The frameworks that a kernel imports, and the variables that were set for them, for its next child."""

    frameworks: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Loaded:
    """What came of loading a kernel."""

    parameters: Parameters = Parameters()
    stated: Mapping[str, Any] | None = None  # the keywords of `adapt`, if its file went through that
    problem: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)  # of the libraries that it is, or calls


def opened(given: Kernel | PickledKernel) -> tuple[Any, Loaded]:
    """The function itself, from behind its pickle, its name and `adapt`; and what there is to know of it."""
    try:
        if isinstance(given, (PickledKernel, Named)):
            return opened(unpack(given) if isinstance(given, PickledKernel) else given.load())
        if isinstance(given, Adapted):
            function, loaded = opened(given.kernel)
            return function, replace(loaded, stated={**(loaded.stated or {}), **given.keywords})
        if isinstance(given, type):
            how = f"`loss = {given.__name__}()`, or `{given.__name__}.apply` for an autograd Function"
            return given, Loaded(problem=f"it is a class. Put an instance into a file and name that, as in {how}")
        if not callable(given):
            return given, Loaded(problem=f"it is a {type(given).__name__}, not a function")
        is_interpreted = "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") == "1"
        versions = {**versions_behind(given), **({"TRITON_INTERPRET": "1"} if is_interpreted else {})}
        return given, Loaded(parameters_of(given), versions=versions)
    except (Exception, SystemExit) as error:
        return given, Loaded(problem=f"{type(error).__name__}: {error}")


def _die_with_parent(lifeline: int) -> None:
    """Kill this process group when the parent's end of a pipe closes."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # a kernel that hangs may hold the GIL, so have the operating system do it too
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, getattr(fcntl, "F_SETSIG", 10), signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _report_compilation(channel: socket.socket, speaking: threading.Lock) -> None:
    """Tell the parent to stop its clock while any thread is inside a compiler or an import."""
    while True:
        time.sleep(0.25)
        with speaking:
            stacks = [stack for thread, stack in sys._current_frames().items() if thread != threading.get_ident()]
            if any(_is_compiling(frame.f_code) for stack in stacks for frame, _ in traceback.walk_stack(stack)):
                channel.sendall(COMPILING)


def _is_compiling(code: CodeType) -> bool:
    return bool(_COMPILER_FILE.search(code.co_filename) or _COMPILER_FUNCTION.search(code.co_name))


def import_torch() -> None:
    """If this environment has it."""
    if find_torch():
        give_up_on_abandoned_locks()


def _preload(known: Preload) -> Preload:
    """Only installed frameworks count, since a server would not find the user's own checkout of one."""
    files = {name: str(getattr(sys.modules.get(name), "__file__", "")) for name in _FRAMEWORKS}
    frameworks = tuple(name for name, file in files.items() if "-packages" in file)
    if frameworks == known.frameworks:
        return known
    return Preload(frameworks, tuple(sorted(os.environ.items() - _FIRST_ENVIRONMENT.items())))


def main(channel_fd: str, lifeline: str) -> None:
    """Answer "describe", "load" and "call" on the socket, until the parent closes the lifeline."""
    _die_with_parent(int(lifeline))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # even if the parent ignores it
    faulthandler.enable(2, all_threads=False)  # the parent reads the line of a crash, or of a hang, from the output
    faulthandler.register(signal.SIGUSR1, 2, all_threads=False, chain=True)
    os.set_inheritable(int(channel_fd), False)
    sys.dont_write_bytecode = True  # Python would take it for that of an edit of the same length in the same second
    channel, speaking, preload = socket.socket(fileno=int(channel_fd)), threading.Lock(), Preload()
    kernels: dict[int, Kernel] = {}

    def load(key: int, pickled: PickledKernel) -> Loaded:
        kernels[key], loaded = opened(pickled)
        return loaded

    def call(key: int, request: Request) -> Result:
        keep_compiling()
        return invoke(kernels[key], request)

    verbs: dict[str, Kernel] = {"describe": describe, "load": load, "call": call}
    speaking.acquire()
    threading.Thread(target=_report_compilation, args=(channel, speaking), daemon=True).start()
    with contextlib.suppress(Exception):  # `describe` reports a failure
        import_torch()
    while True:
        verb, *arguments = receive(channel)
        speaking.release()
        try:
            reply = verbs[verb](*arguments)
        except KeyboardInterrupt:  # the parent's. Locks have been released on the way here
            os._exit(130)
        speaking.acquire()
        preload = _preload(preload)
        channel.sendall(REPLY)
        send(channel, (reply, preload))
        del arguments, reply  # a batch and its gradient, which would stay while the next arrives
