"""A time limit for a whole job. It ends the job as Ctrl-C does, so one `except KeyboardInterrupt` serves both."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from enum import Enum

_DEADLINE = ContextVar("deadline", default=math.inf)


class TimeIsUp(KeyboardInterrupt):
    """Raised by `check`."""


class DeviceIsLost(KeyboardInterrupt):
    """Ends a check whose kernel has ruined the device of this very process."""


@contextlib.contextmanager
def limit(seconds: float | None) -> Iterator[None]:
    """Within the block, `check` raises once so many seconds have passed."""
    token = _DEADLINE.set(min(_DEADLINE.get(), time.monotonic() + (math.inf if seconds is None else seconds)))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def seconds_left() -> float:
    """inf if there is no limit."""
    return _DEADLINE.get() - time.monotonic()


def check() -> None:
    """Whatever waits, or is about to call a kernel, calls this."""
    if seconds_left() <= 0:
        raise TimeIsUp


class Stop(Enum):
    """Why a job ended early."""

    TIME = "its time was up"
    INTERRUPT = "it was interrupted"
    DEVICE = "a crash left the device unusable until Python is restarted"

    @staticmethod
    def of(interrupt: KeyboardInterrupt) -> "Stop":
        return {TimeIsUp: Stop.TIME, DeviceIsLost: Stop.DEVICE}.get(type(interrupt), Stop.INTERRUPT)
