"""Where a kernel runs: in this process, or in a child."""

import os
from dataclasses import dataclass, field
from typing import Any

from ..core.result import Result, Status
from .child import Loaded, opened
from .devices import describe
from .errors import damage_to
from .invoke import Request, invoke
from .shipping import PickledKernel
from .worker import INSIDE_CHILD, Variables, Worker, pooled, release


@dataclass
class Runner:
    """A kernel that is called in this process. That sees the caller's own state, but has no time limit."""

    kernel: Any  # a function, or its name
    has_died: bool = field(default=False, kw_only=True)
    isolated = False  # whether a crash, a hang or damage to memory costs only a child

    def describe(self, library: str, device: str) -> tuple[dict[str, str], str]:
        """The versions and hardware where the kernel runs, and why it cannot run there, if so."""
        return describe(library, device)

    def load(self) -> Loaded:
        """Import the kernel. This comes before the first call."""
        self.kernel, loaded = opened(self.kernel)
        return loaded

    def call(self, request: Request, timeout: float) -> Result:
        """Call the kernel once, unless an earlier call has ruined the device. That would tell nothing of this one."""
        if self.has_died or damage_to(request.device):
            return Result(Status.UNAVAILABLE, "an earlier call left this process's device unusable; restart Python")
        result = invoke(self.kernel, request)
        self.has_died = result.status is Status.DIED and not self.isolated
        return result

    def restart(self) -> None:
        """Give the next call a process that has made none, if that can be done."""

    def close(self) -> None:
        """End any process that only this kernel uses."""


@dataclass
class InChild(Runner):
    """A kernel that is called in a child. It can be pickled, and finds a worker wherever it lands."""

    kernel: PickledKernel
    python: str
    pool: str  # runners with the same one share a worker
    variables: Variables
    is_shared: bool
    isolated = True

    @property
    def _worker(self) -> Worker:
        return pooled(self.python, self.pool, self.variables)

    def describe(self, library: str, device: str) -> tuple[dict[str, str], str]:
        return self._worker.describe(library, device)

    def load(self) -> Loaded:
        return self._worker.load(self.kernel)

    def call(self, request: Request, timeout: float) -> Result:
        return self._worker.call(self.kernel, request, timeout)

    def restart(self) -> None:
        self._worker.renew()

    def close(self) -> None:
        if not self.is_shared:
            release(self.pool)


def refuse_inside_child() -> None:
    """Stop a kernel's file from checking that kernel whenever it is imported, which would start children for ever."""
    if os.environ.get(INSIDE_CHILD):
        raise RuntimeError(
            "the kernel's file calls lossprobe when it is imported, and lossprobe imports it to run the kernel. "
            'Put that call under `if __name__ == "__main__":`'
        )
