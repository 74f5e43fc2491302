"""Where a kernel runs: in this process or in a child, behind one small interface."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..core.kernel import Kernel
from ..core.result import Result
from .child import Loaded, opened
from .devices import Environment, describe
from .invoke import Request, invoke
from .worker import INSIDE_CHILD, Shipment, Variables, Worker, pooled


class Runner(Protocol):
    """A kernel, and the process that calls it."""

    @property
    def isolated(self) -> bool:
        """Whether a crash, a hang or damage to memory costs only a child."""

    def describe(self, library: str, device: str) -> Environment:
        """The versions and hardware where the kernel runs."""

    def load(self) -> Loaded:
        """Import the kernel. This comes before the first call."""

    def call(self, request: Request, timeout: float) -> Result:
        """Call the kernel once."""

    def prepare(self) -> None:
        """Get ready for a restart that is likely to come."""

    def restart(self) -> None:
        """Give the next call a process that has made none."""


@dataclass
class InProcess:
    """Quick, and sees the caller's own state, but has no time limit and cannot restart."""

    kernel: Kernel
    adapter: Callable[[Kernel], Kernel] | None
    isolated = False

    def describe(self, library: str, device: str) -> Environment:
        return describe(library, device)

    def load(self) -> Loaded:
        try:
            self.kernel, loaded = opened(self.kernel, self.adapter is not None)
        except (Exception, SystemExit) as error:
            return Loaded(problem=f"{type(error).__name__}: {error}")
        return loaded

    def call(self, request: Request, timeout: float) -> Result:
        return invoke(self.adapter(self.kernel) if self.adapter else self.kernel, request)

    def prepare(self) -> None:
        pass

    def restart(self) -> None:
        pass


@dataclass(frozen=True)
class InChild:
    """It can be pickled, and finds a worker wherever it lands. Those with the same `pool` share one."""

    shipment: Shipment
    python: str
    pool: str
    variables: Variables = ()
    isolated = True

    @property
    def _worker(self) -> Worker:
        return pooled(self.python, self.pool, self.variables)

    def describe(self, library: str, device: str) -> Environment:
        return self._worker.describe(library, device)

    def load(self) -> Loaded:
        return self._worker.load(self.shipment)

    def call(self, request: Request, timeout: float) -> Result:
        return self._worker.call(self.shipment, request, timeout)

    def prepare(self) -> None:
        self._worker.prepare()

    def restart(self) -> None:
        self._worker.renew()


def refuse_inside_child() -> None:
    """Stop a kernel's file from checking that kernel whenever it is imported, which would start children for ever."""
    if os.environ.get(INSIDE_CHILD):
        raise RuntimeError(
            "the kernel's file calls lossprobe when it is imported, and lossprobe imports it to run the kernel. "
            'Put that call under `if __name__ == "__main__":`'
        )
