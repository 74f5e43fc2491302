"""The one judge: from what a call gave to a verdict, for every operation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .arrays import roundoff
from .call import Call
from .case import Case
from .expectation import Expectation, Misshapen, expectations_of
from .measure import Part
from .result import Result, Status
from .verdict import Cause, Failure, Obstacle, Output, Symptom, Verdict
from .words import joined

# By the `reduction` that a kernel was asked for, or None: what it may do to its losses, in words. "" is as asked.
Reductions = Mapping[object, frozenset[str]]


@dataclass(frozen=True)
class Terms:
    """What a kernel is held to, where its other answers or the user's request say more than the reference does."""

    form: str = ""  # of the gradient, to name in a failure; any form is still right
    stated: frozenset[Cause] = frozenset()  # conventions that its signature promises, and that it must then have
    reduction: str | None = None  # that it is set to, and is held to unless a call asks for another
    reductions: Reductions = field(default_factory=dict)  # those that fit all of its right answers so far
    trains: bool = False  # a backward pass that raises is a refusal, even where a gradient is optional
    may_narrow: bool = False  # it may answer float64 input in float32, and then gets that budget
    roundoff: float | None = None  # in place of the dtype's, to ask whether a coarser one would explain an error

    def precision(self, case: Case, result: Result) -> str:
        """The dtype whose budget applies."""
        narrowed = self.may_narrow and (case.dtype, *result.dtypes[:1]) == ("float64", "float32")
        return "float32" if narrowed else case.dtype

    def unit(self, case: Case, result: Result) -> float:
        """The u of that budget."""
        return self.roundoff or roundoff(self.precision(case, result))


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each output beside the reference, under the conventions that fit best. An operation may subclass it."""

    parts: dict[str, Part]
    conventions: dict[Cause, str] = field(default_factory=dict)  # each with what was seen
    form: str = ""  # which form of the gradient was compared
    undefined: str = ""  # why no sample has an answer, if none has
    reductions: Reductions = field(default_factory=dict, kw_only=True)  # all that fit these outputs

    def expectations(self, output: Output) -> list[Expectation]:
        """Where a wrong output is most clearly wrong."""
        return expectations_of(output.name, self.parts[output.name])

    def describe(self, output: Output, worst: Expectation) -> str:
        """What is wrong with that output, in a clause."""
        return str(worst)

    def departures(self) -> list[Expectation]:
        """Where the conventions part from the plain answer."""
        return []


class Exact(ABC):
    """What an operation's reference returns: the answer in float64, with its rounding budget."""

    @abstractmethod
    def compare(self, result: Result, unit: float, terms: Terms) -> Comparison:
        """Measure a kernel's outputs against a budget that is built on the roundoff `unit`, or raise `Misshapen`."""


@dataclass(frozen=True, eq=False)
class Judgement:
    """The verdict on one result, and the grounds for it. A `Trial` is one of these, with its call."""

    verdict: Verdict
    detail: str = ""
    failure: Failure = Failure()
    obstacle: Obstacle = Obstacle.NONE
    comparison: Comparison = field(default=Comparison({}), repr=False)
    expectations: tuple[Expectation, ...] = ()  # those that the kernel missed
    samples: tuple[int, ...] = ()  # those that are wrong


_OBSTACLES = {
    Status.REFUSED: Obstacle.REFUSED,
    Status.OUT_OF_MEMORY: Obstacle.OUT_OF_MEMORY,
    Status.UNAVAILABLE: Obstacle.UNAVAILABLE,
}
_SYMPTOMS = {Status.TIMED_OUT: Symptom.HANG, Status.REFUSED_DECLARED: Symptom.REFUSAL}
_REMEDIES = {
    "float64": "shorter inputs",
    "float32": "float64",
    "float16": "float32, or for long inputs float64",
    "bfloat16": "float32, or for long inputs float64",
}


def judge_ending(call: Call, result: Result) -> Judgement | None:
    """The judgement of a call that gave nothing to compare with the reference; None if it did give something."""
    if result.status in _OBSTACLES:
        return Judgement(_OBSTACLES[result.status].verdict, result.message, obstacle=_OBSTACLES[result.status])
    if result.status is Status.UNREADABLE:
        return Judgement(Verdict.WRONG, result.message, Failure(Symptom.SHAPE))
    if result.status is not Status.ANSWERED:
        return Judgement(Verdict.CRASH, result.message, Failure(_SYMPTOMS.get(result.status, Symptom.CRASH)))
    if call.label is not None:
        accepted = f"the label {call.label} was accepted, and gave {np.ravel(result.outputs[0])[:1]}"
        return Judgement(Verdict.WRONG, accepted, Failure(Symptom.ACCEPTED_LABEL))
    return None


def judge_outputs(case: Case, exact: Exact, result: Result, terms: Terms) -> Judgement:
    """The judgement of a kernel's outputs."""
    try:
        comparison = exact.compare(result, terms.unit(case, result), terms)
    except Misshapen as problem:
        return Judgement(Verdict.WRONG, str(problem), Failure(Symptom.SHAPE), expectations=(problem.expectation,))
    judged = [output for output in case.operation.outputs if output.name in comparison.parts]
    for output in sorted(judged, key=lambda output: output.dependent):
        if comparison.parts[output.name].outside:
            return _wrong(case, comparison, output)
    if result.mutated:
        detail = f"it wrote to {', '.join(result.mutated)}"
        if any(each.name in result.mutated and not each.overwritable for each in case.declared()):
            return Judgement(Verdict.WRONG, detail, Failure(Symptom.MUTATION), comparison=comparison)
        comparison.conventions[Cause.MUTATES_INPUT] = f"it writes over its {joined(result.mutated)}"

    if result.error and (case.operation.differentiable or terms.trains):
        return Judgement(Verdict.REFUSED, result.message, obstacle=Obstacle.REFUSED, comparison=comparison)

    obstacle, reason = _obstacle(comparison, judged, terms.precision(case, result))
    remarks = [reason, *comparison.conventions.values()]
    if len(judged) < len(case.operation.outputs) and case.operation.differentiable:
        remarks.append("forward only: the loss has no gradient")
    elif result.error:
        remarks.append(f"no gradient, since {result.no_gradient}")
    detail = "; ".join(filter(None, remarks))
    if obstacle:
        return Judgement(obstacle.verdict, detail, obstacle=obstacle, comparison=comparison)
    if comparison.conventions:
        return Judgement(Verdict.CONVENTION, detail, comparison=comparison, expectations=(*comparison.departures(),))
    return Judgement(Verdict.MATCH, detail, comparison=comparison)


def _wrong(case: Case, comparison: Comparison, output: Output) -> Judgement:
    expectations = comparison.expectations(output)
    outside = np.atleast_1d(comparison.parts[output.name].wrong_rows)
    by_sample = np.moveaxis(outside, output.axes.index(case.batch_name), 0)
    return Judgement(
        Verdict.WRONG,
        comparison.describe(output, expectations[0]),
        Failure(Symptom.VALUE, output),
        comparison=comparison,
        expectations=tuple(expectations),
        samples=tuple(np.flatnonzero(by_sample.reshape(len(by_sample), -1).any(1)).tolist()),
    )


def _obstacle(comparison: Comparison, judged: list[Output], dtype: str) -> tuple[Obstacle, str]:
    """Why outputs that are inside their budgets may still say nothing."""
    if comparison.undefined:
        return Obstacle.UNDEFINED, comparison.undefined
    for output in judged:
        part = comparison.parts[output.name]
        if output.gradient and part.coarse:
            gap = f"the {output.noun} is off by {part.error:.2g}, which rounding alone could cause"
            return Obstacle.RUN_OUT, f"{dtype} has run out of digits, and {gap}; to check it, use {_REMEDIES[dtype]}"
    return Obstacle.NONE, ""
