"""What came of one call of a kernel, before anybody judges it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .arrays import Array


class Status(Enum):
    """How a call ended."""

    ANSWERED = auto()
    UNREADABLE = auto()  # it returned something other than tensors or arrays
    REFUSED = auto()  # it raised an ordinary error
    RENEGED = auto()  # it refused a size or a setting that it was declared to support
    BROKE = auto()  # it raised an error that nobody raises on purpose, such as an IndexError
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
    error: str = ""  # the name of the exception's class
    traceback: str = ""  # of that exception, from the kernel down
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
    earlier: Result | None = None  # a fatal end of this same call, which a fresh process did not repeat

    @property
    def declined(self) -> bool:
        """Whether it ended in an error that accuses nobody."""
        return self.status in (Status.REFUSED, Status.OUT_OF_MEMORY, Status.UNAVAILABLE)

    @property
    def fatal(self) -> bool:
        """Whether the process cannot be used again."""
        return self.status in (Status.DIED, Status.KILLED, Status.TIMED_OUT)
