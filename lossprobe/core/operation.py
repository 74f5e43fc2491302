"""What an operation's folder supplies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .case import Case, Sizes, require_case
from .checks import Checks
from .judge import Exact
from .kernel import Kernel
from .verdict import Output


@dataclass(frozen=True, eq=False)
class Operation:
    """A numerical kernel that can be judged. Making one tells its case class which operation it belongs to."""

    name: str
    title: str
    definition: str  # why the expected value is right
    case: type[Case]
    generate: Callable[..., Case]
    reference: Callable[[Any], Exact]  # from a case of this operation
    outputs: tuple[Output, ...]  # in the order in which a kernel returns them
    checks: Checks | None = None  # without them it can be compared, but not checked

    distributions: tuple[str, ...] = ()  # that the explorer offers
    grid: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # its sizes; the first two are its axes
    routes: Mapping[str, str] = field(default_factory=dict)  # autograd node or profiler event -> torch kernel
    adapters: Mapping[str, Callable[[Kernel], Kernel]] = field(default_factory=dict)  # for other signatures

    def __post_init__(self) -> None:
        self.case.operation = self

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return getattr, (self.case, "operation")

    @property
    def differentiable(self) -> bool:
        return any(output.gradient for output in self.outputs)

    def require_checks(self) -> Checks:
        """`checks`, or an error that says that there are none."""
        if self.checks is None:
            raise ValueError(f"{self.name} has no probes yet, so it can be compared but not checked")
        return self.checks

    def plain_case(self, sizes: Sizes | None = None, seed: int = 0, dtype: str = "float64") -> Case:
        """The low-loss case that a reproducer can remake in a few lines. Sizes that are not given are the smallest."""
        checks = self.require_checks()
        case = self.case(*checks.plain(**checks.fit({**checks.smallest, **(sizes or {})}), seed=seed), dtype=dtype)
        case.assign(plain_seed=seed)
        return case


def reference(case: Case) -> Any:
    """The exact answer for a case, in float64, with its rounding budget.

    For the losses it has `loss` [N], `grad` in the shape of the input, `loss_budget` and `grad_budget`.
    For top-k it has `weights`, `ids` and `weight_budget`, each [rows, k].
    """
    return require_case(case).operation.reference(case)
