"""What an operation's folder supplies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .backend import Backend
from .case import Case, require_case
from .choices import Choices
from .judge import Exact
from .kernel import Kernel
from .verdict import Output


@dataclass(frozen=True, eq=False)
class Operation:
    """A numerical kernel that can be judged. Making one tells its case class which operation it belongs to.

    `backends` gives its built-in kernels, and `choices` its other signatures. If its outputs are no loss, it can name
    an `objective` of them, whose gradient is then taken in a second call.
    """

    name: str
    title: str
    definition: str  # why the expected value is right
    case: type[Case]
    generate: Callable[..., Case]
    reference: Callable[[Any], Exact]  # from a case of this operation
    outputs: tuple[Output, ...]  # in the order in which a kernel returns them
    choices: Choices = Choices()  # other signatures than the documented one
    backends: Callable[[], list[Backend]] = list  # the built-in ones, as they are set up on this machine

    distributions: tuple[str, ...] = ()  # that the explorer offers
    grid: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # its sizes; the first two are its axes
    routes: Mapping[str, str] = field(default_factory=dict)  # autograd node or profiler event -> torch kernel
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each one's `supports`
    # Where no output is a loss: the number whose gradient is judged, if the outputs turn out to have a graph.
    objective: Kernel | None = None  # self-contained, of the other outputs

    loaded: ClassVar[list["Operation"]] = []  # those whose folders have been imported

    def __post_init__(self) -> None:
        self.case.operation = self
        self.loaded.append(self)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return getattr, (self.case, "operation")

    @property
    def differentiable(self) -> bool:
        """Whether a kernel gives a loss, which is expected to have a gradient."""
        return self.objective is None and any(output.gradient for output in self.outputs)


def reference(case: Case) -> Any:
    """The exact answer for a case, in float64, with its rounding budget.

    For the losses it has `loss` [N], `grad` in the shape of the input, `loss_budget` and `grad_budget`.
    For top-k it has `weights`, `ids` and `weight_budget`, each [rows, k], and `gradient(upstream)`.
    """
    return require_case(case).operation.reference(case)
