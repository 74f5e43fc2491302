"""A time limit for a whole job. It ends the job as Ctrl-C does, so one `except KeyboardInterrupt` serves both."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from enum import Enum

_DEADLINE = ContextVar("deadline", default=math.inf)
_CANCELLED: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class TimeIsUp(KeyboardInterrupt):
    """Raised by `check`."""


@contextlib.contextmanager
def limit(seconds: float | None) -> Iterator[None]:
    """Within the block, `check` raises once so many seconds have passed."""
    token = _DEADLINE.set(min(_DEADLINE.get(), time.monotonic() + (math.inf if seconds is None else seconds)))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


@contextlib.contextmanager
def until(cancelled: threading.Event) -> Iterator[None]:
    """Within the block, `check` raises once another thread has set this. Ctrl-C itself reaches only the main one."""
    token = _CANCELLED.set(cancelled)
    try:
        yield
    finally:
        _CANCELLED.reset(token)


def seconds_left() -> float:
    """inf if there is no limit."""
    return _DEADLINE.get() - time.monotonic()


def check() -> None:
    """Whatever waits, or is about to call a kernel, calls this."""
    if (cancelled := _CANCELLED.get()) and cancelled.is_set():
        raise KeyboardInterrupt
    if seconds_left() <= 0:
        raise TimeIsUp


class Stop(Enum):
    """Why a job ended early."""

    TIME = "its time was up"
    INTERRUPT = "it was interrupted"

    @staticmethod
    def of(interrupt: KeyboardInterrupt) -> "Stop":
        return Stop.TIME if isinstance(interrupt, TimeIsUp) else Stop.INTERRUPT
