"""A backend: a kernel with its label, and where it must run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .case import Case, Sizes
from .kernel import Kernel

AUTO = "auto"


@dataclass(frozen=True)
class Backend:
    """A built-in backend names its `library`. A user's kernel needs only the first two fields."""

    name: str
    kernel: Kernel
    library: str = ""
    device: str = ""  # the type of device that it is tied to
    python: str = ""  # another environment's interpreter
    route: str = ""  # the torch kernel that must be seen to run
    dispatch_rule: Callable[[Any], str] | None = None  # predicts from a case why that kernel will not
    stated: Mapping[str, Any] = field(default_factory=dict)  # the keywords of `adapt`
    variables: tuple[tuple[str, str], ...] = ()  # for its child's environment
    cpu_seconds: Callable[[Sizes], float] | None = None  # a rough guess at one call, if it is slow on a CPU
    named: bool = True  # False if it is in a sweep only for being built in

    def device_for(self, asked: object) -> str:
        """The device that it runs on. A backend that is tied to a type of device takes only an index from `asked`."""
        device = str(asked or AUTO)
        if device == AUTO:
            set_apart = self.library and self.python  # as `make k2` builds it, with a torch too old for recent GPUs
            return self.device or ("cpu" if set_apart else chosen_device(AUTO))
        return device if self.device in ("", device.partition(":")[0]) else self.device

    def seconds_for(self, case: Case, device: str) -> float:
        """About how long one call takes, if the backend is known to be slow; and otherwise 0."""
        return self.cpu_seconds(case.sizes) if self.cpu_seconds and device == "cpu" else 0


def chosen_device(asked: object) -> str:
    """The device's name. "auto", or none, is the GPU if torch sees one."""
    if str(asked or AUTO) != AUTO:
        return str(asked)
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
