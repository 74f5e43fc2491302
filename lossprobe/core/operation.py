"""What an operation's folder supplies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .case import Case, Held, Sizes, require_case
from .checks import Checks
from .choices import Choices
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
    choices: Choices = Choices()  # other signatures than the documented one

    distributions: tuple[str, ...] = ()  # that the explorer offers
    grid: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # its sizes; the first two are its axes
    routes: Mapping[str, str] = field(default_factory=dict)  # autograd node or profiler event -> torch kernel
    adapters: Mapping[str, Callable[[Kernel], Kernel]] = field(default_factory=dict)  # for other signatures
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each one's `supports`
    # Where no output is a loss: the number whose gradient is judged, if the outputs turn out to have a graph.
    objective: Kernel | None = None  # self-contained, of the other outputs

    def __post_init__(self) -> None:
        self.case.operation = self

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return getattr, (self.case, "operation")

    @property
    def differentiable(self) -> bool:
        """Whether a kernel gives a loss, which is expected to have a gradient."""
        return self.objective is None and any(output.gradient for output in self.outputs)

    def require_checks(self) -> Checks:
        """`checks`, or an error that says that there are none."""
        if self.checks is None:
            raise ValueError(f"{self.name} has no probes yet, so it can be compared but not checked")
        return self.checks

    def plain_case(
        self,
        sizes: Sizes | None = None,
        seed: int = 0,
        dtype: str = "float64",
        settings: Mapping[str, Any] | None = None,
    ) -> Case:
        """The low-loss case that a reproducer can remake in a few lines. Sizes that are not given are the smallest."""
        checks = self.require_checks()
        sizes = checks.fit({**checks.smallest, **(sizes or {})})
        given = {name: value for name, value in (settings or {}).items() if name not in sizes}
        variants = {
            each.name: given.pop(each.name) for each in self.case.declared() if each.variant and each.name in given
        }
        case = self.case(*checks.plain(**sizes, seed=seed, **given), dtype=dtype)
        case.assign(held=Held())
        changes = {name: value for name, value in variants.items() if value != case.settings[name]}
        varied = case.with_settings(changes) if changes else case
        if varied is case or np.array_equal(varied.values, case.values):
            varied.assign(plain_seed=seed)
        return varied


def reference(case: Case) -> Any:
    """The exact answer for a case, in float64, with its rounding budget.

    For the losses it has `loss` [N], `grad` in the shape of the input, `loss_budget` and `grad_budget`.
    For top-k it has `weights`, `ids` and `weight_budget`, each [rows, k], and `gradient(upstream)`.
    """
    return require_case(case).operation.reference(case)


def diagnose(case: Case) -> list[str]:
    """What is amiss with a call, and what to change, in sentences; none for a healthy one. No kernel is run."""
    checks = require_case(case).operation.checks
    return [each.text for each in checks.advice(case, None) if each.amiss] if checks and checks.advice else []
