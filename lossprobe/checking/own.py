"""The user's own cases: the dtype that each runs in, and its low-loss twin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from ..core.call import Call
from ..core.case import Case, Hazard
from ..core.checks import Feature, Probe, Role
from ..core.verdict import Cause, Obstacle
from .outcome import Outcome
from .screen import Screen

USUAL_DTYPE = "float32"


class DtypeReason(Enum):
    """Why a case runs in the dtype that it does."""

    OWN = auto()
    REQUESTED = auto()
    UNTYPED = auto()  # it was given as plain numbers
    REFUSED = auto()  # the kernel does not take its own


@dataclass(frozen=True)
class DtypeChoice:
    """The dtype that a case runs in."""

    dtype: str
    reason: DtypeReason
    trial_run: Outcome | None = None  # the basic probe that settled it
    refusal: str = ""  # the kernel's message


@dataclass(frozen=True, eq=False)
class OwnCase:
    """One of the user's cases, and how it came out."""

    case: Case  # as it was given
    choice: DtypeChoice
    outcome: Outcome
    advice: tuple[str, ...]  # what is amiss with the call, for this kernel


def _in_usual_dtype(call: Call) -> Call | None:
    return None if call.case.dtype == USUAL_DTYPE else call.on(call.case.cast(USUAL_DTYPE))


_OWN_DTYPE = Feature(
    Cause.LOW_PRECISION,
    "the dtype of your batch at its size",
    "the batch in float32",
    _in_usual_dtype,
    dispensable=True,
)


def choose_dtypes(screen: Screen, cases: Sequence[Case], requested: str | None, basic: Probe) -> list[DtypeChoice]:
    """For each case: the requested dtype, or else its own if the kernel takes that on a basic probe."""
    if requested:
        return [DtypeChoice(requested, DtypeReason.REQUESTED) for _ in cases]
    own = {dtype: _try_dtype(screen, dtype, basic) for dtype in dict.fromkeys(c.dtype for c in cases if c.typed)}
    return [own[case.dtype] if case.typed else DtypeChoice(USUAL_DTYPE, DtypeReason.UNTYPED) for case in cases]


def _try_dtype(screen: Screen, dtype: str, basic: Probe) -> DtypeChoice:
    if dtype == USUAL_DTYPE:
        return DtypeChoice(dtype, DtypeReason.OWN)
    outcome = screen.run(basic, dtype)
    if outcome.final.obstacle is not Obstacle.REFUSED:
        return DtypeChoice(dtype, DtypeReason.OWN, outcome)
    usual = screen.run(basic, USUAL_DTYPE)
    if usual.final.obstacle is Obstacle.REFUSED:
        return DtypeChoice(dtype, DtypeReason.OWN)
    return DtypeChoice(USUAL_DTYPE, DtypeReason.REFUSED, usual, outcome.detail)


def screen_own(screen: Screen, cases: Sequence[Case], choices: Sequence[DtypeChoice], seed: int) -> list[OwnCase]:
    """Each case as it was given, and then its twin. Hazards go last, since they may damage the process."""
    order = sorted(range(len(cases)), key=lambda index: bool(cases[index].hazard))
    screened = {index: _screen_one(screen, f"case {index}", cases[index], choices[index], seed) for index in order}
    return [screened[index] for index in range(len(cases))]


def _screen_one(screen: Screen, name: str, case: Case, choice: DtypeChoice, seed: int) -> OwnCase:
    """A refused case is tried again only as the same problem, or with what is amiss put right.

    Its twin may lose any feature, and so shows what else the kernel refuses.
    """
    checks, damaging = screen.caller.checks, case.hazard is Hazard.NO_FRAMES
    advice = checks.advice(case) if checks.advice else []
    repairs = [feature for feature in checks.features if any(each.cause is feature.cause for each in advice)]
    widening = [] if choice.reason is DtypeReason.REQUESTED else [_OWN_DTYPE]
    probe = Probe("your cases", name, lambda: Call(case), Role.OWN, damaging=damaging)
    outcome = screen.run(probe, choice.dtype, [*checks.cosmetic_features, *widening, *repairs])
    if checks.twin:
        twin = Probe(
            "their low-loss twins", name, partial(_twin, checks.twin, case, seed), Role.TWIN, damaging=damaging
        )
        outcome = replace(outcome, twin=screen.run(twin, choice.dtype, [*widening, *checks.refusable]))
    relevant = tuple(each.text for each in advice if each.moot_under not in outcome.final.conventions)
    return OwnCase(case, choice, outcome, relevant)


def _twin(make: Callable[[Case, int], Case], case: Case, seed: int) -> Call:
    """Training takes a mean or scales the loss, so the twin's backward pass gets weights other than 1."""
    weights = tuple((0.5, 2.0, 1.5)[sample % 3] for sample in range(case.batch_size))
    return Call(make(case, seed), weights=weights if case.operation.differentiable else None)
