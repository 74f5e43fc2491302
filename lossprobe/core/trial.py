"""One call of a kernel, with its judgement."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array
from .call import Call
from .judge import Exact, Judgement, Terms, judge_ending, judge_outputs
from .measure import Part
from .privacy import scrub
from .result import Result, Status
from .verdict import FAILURES, RIGHT, Cause, Obstacle
from .words import shortened


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial(Judgement):
    """`verdict`, `detail`, the backend's `outputs`, and `parts`: each output beside its expected value and budget."""

    call: Call = field(repr=False)
    result: Result = field(repr=False)
    terms: Terms = field(default=Terms(), repr=False)
    _exact: Exact | None = field(default=None, repr=False)

    @staticmethod
    def of(call: Call, result: Result, terms: Terms, exact: Exact | None = None) -> "Trial":
        """Judge a result. The reference is computed only if it is needed and not given."""
        if not (judgement := judge_ending(call, result)):
            exact = exact or call.case.operation.reference(call.case)
            judgement = judge_outputs(call.case, exact, result, terms)
        grounds: dict[str, Any] = vars(judgement) | {"detail": scrub(judgement.detail)}
        return Trial(**grounds, call=call, result=result, terms=terms, _exact=exact)

    @staticmethod
    def not_run(call: Call, obstacle: Obstacle, reason: str) -> "Trial":
        """A call that was never made."""
        result = Result(Status.UNAVAILABLE, reason)
        return Trial(obstacle.verdict, scrub(reason), obstacle=obstacle, call=call, result=result)

    def as_answer_to(self, call: Call) -> "Trial":
        """The same outputs, judged as if they were meant for another call."""
        return Trial.of(call, self.result, self.terms)

    def with_result(self, result: Result) -> "Trial":
        """The same call, judged on another result."""
        return Trial.of(self.call, result, self.terms, self._exact)

    def withheld(self, obstacle: Obstacle, reason: str) -> "Trial":
        """The same call, as one that says nothing about the kernel."""
        return replace(Trial.not_run(self.call, obstacle, reason), result=self.result)

    def remarked(self, remark: str) -> "Trial":
        """The same trial, with one more clause in its detail."""
        return replace(self, detail="; ".join(filter(None, [self.detail, scrub(remark)])))

    @property
    def exact(self) -> Any:
        """What `lossprobe.reference` gives for the case."""
        return self._exact or self.call.case.operation.reference(self.call.case)

    @property
    def unit(self) -> float:
        """The roundoff that its budget is built on."""
        return self.terms.unit(self.call.case, self.result)

    @property
    def form(self) -> str:
        return self.comparison.form

    @property
    def conventions(self) -> dict[Cause, str]:
        return self.comparison.conventions

    @property
    def outputs(self) -> tuple[Array, ...]:
        return self.result.outputs

    @property
    def parts(self) -> dict[str, Part]:
        return self.comparison.parts

    @property
    def gradient(self) -> Part:
        """The part for the gradient, of a trial that has one."""
        return self.parts[next(each.name for each in self.call.case.operation.outputs if each.gradient)]

    @property
    def forward_only(self) -> bool:
        """Whether a gradient is missing from the outputs that were compared."""
        return 0 < len(self.parts) < len(self.call.case.operation.outputs)

    @property
    def only_in_training(self) -> bool:
        """Whether the forward pass failed on an input that requires a gradient, and was right without."""
        return (
            self.result.trained
            and self.result.status is Status.ANSWERED
            and self.failed
            and not self.failure.in_gradient
        )

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def answered(self) -> bool:
        """Whether the kernel gave outputs that could be compared, and raised nothing in its backward pass."""
        return bool(self.parts) and self.obstacle is not Obstacle.REFUSED

    @property
    def right(self) -> bool:
        return self.verdict in RIGHT

    @property
    def ratio(self) -> float:
        """The worst error / budget; inf for a failure that has no such measure."""
        worst = max([part.ratio for part in self.parts.values() if part.ratio >= 0], default=0.0)
        return math.inf if self.failed and worst <= 1 else worst

    def differs_from(self, other: "Trial") -> bool:
        """Whether two runs gave outputs further apart than rounding explains. One without an answer never differs."""
        if not all(each.failed or each.parts for each in (self, other)):
            return False
        if self.verdict is not other.verdict or self.parts.keys() != other.parts.keys():
            return self.failed or other.failed
        return any(_apart(part, other.parts[name].observed) for name, part in self.parts.items())


def first_line(detail: str) -> str:
    """As much of a kernel's message as fits into a sentence."""
    return shortened(detail.partition("\n")[0].rstrip(". "), 200)


def _apart(part: Part, theirs: Array) -> bool:
    mine = part.observed
    if mine.shape != theirs.shape:
        return True
    with np.errstate(invalid="ignore"):
        close = (np.abs(mine - theirs) <= 2 * part.budgets + 1e-5 * np.abs(mine)) | (mine == theirs)
    return not (close | np.isnan(mine) & np.isnan(theirs) | np.isnan(part.scale)).all()
