"""What came of one call of a kernel, before anybody judges it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .arrays import Array


class Status(Enum):
    """How a call ended."""

    ANSWERED = auto()
    UNREADABLE = auto()  # it returned something other than tensors or arrays
    REFUSED = auto()  # it raised an error, whether or not that was meant
    REFUSED_DECLARED = auto()  # it refused a size or a setting that it was declared to support
    BROKE = auto()  # a launch on its device failed, or it called exit
    DIED = auto()  # the process ended, or its device can no longer be used
    KILLED = auto()  # by SIGKILL, which is how a system that has run out of memory ends a process
    TIMED_OUT = auto()
    OUT_OF_MEMORY = auto()
    UNAVAILABLE = auto()  # it could not be loaded or called


@dataclass(frozen=True)
class Item:
    """One of the things that a kernel returned, whatever it is for."""

    shape: tuple[int, ...]
    dtype: str  # for anything but a tensor or an array, the name of its type
    has_graph: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True)
class Result:
    """How a call ended, and the outputs if there are any."""

    status: Status = Status.ANSWERED
    message: str = ""
    outputs: tuple[Array, ...] = ()
    dtypes: tuple[str, ...] = ()  # of the outputs, as the kernel returned them
    weights: tuple[float, ...] | None = None  # those that backward really got
    options: dict[str, object] = field(default_factory=dict)  # those that the kernel really got
    error: str = ""  # the name of the exception's class. Beside outputs, it was the backward pass that raised
    traceback: str = ""  # of that exception, from the kernel down
    line: tuple[str, int] | None = None  # the file and the line of the kernel's own code that raised it
    items: tuple[Item, ...] = ()  # all that was returned
    rejected: str = ""  # the option that a TypeError named
    mutated: tuple[str, ...] = ()  # the arguments that were written to
    route: str = ""  # the torch kernel that was seen to run
    hidden: bool = False  # only the profiler saw it, since a wrapper hides the autograd graph
    seconds: float = float("nan")
    detached: bool = False  # the input did not require a gradient
    dlpack: bool = False  # an output could be read only through DLPack
    restored: bool = False  # the outputs were translated back from the kernel's signature
    copy: int = 0  # which copy of a repeated batch these outputs are of
    other_copies: tuple[Result, ...] = ()  # those that are judged beside this first one
    gradient: tuple[Array, str] | None = None  # of the operation's objective, with its dtype
    no_gradient: str = ""  # why there is none, although it was asked for
    trained: bool = False  # this is the `training` of another result
    training: Result | None = None  # of the same call on an input that requires a gradient, for that objective
    earlier: Result | None = None  # a death or lack of memory in this same call, which a fresh process did not repeat

    def with_error_of(self, raised: Result) -> Result:
        """These outputs, with the error that kept their gradient from being taken."""
        return replace(
            self,
            no_gradient=f"asking for one raises {raised.message}",
            message=raised.message,
            error=raised.error,
            traceback=raised.traceback,
            line=raised.line,
        )

    @property
    def fatal(self) -> bool:
        """Whether the process cannot be used again."""
        return self.status in (Status.DIED, Status.KILLED, Status.TIMED_OUT)
