"""The user's own cases: the dtype that each runs in, and its low-loss twin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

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
    NARROWED = auto()  # the kernel answers float64 input in float32


@dataclass(frozen=True)
class DtypeChoice:
    dtype: str
    reason: DtypeReason
    trial_run: Outcome | None = None  # the basic probe that settled it


@dataclass(frozen=True, eq=False)
class OwnCase:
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
    final = outcome.final
    if dtype == "float64" and final.returned == USUAL_DTYPE:
        return DtypeChoice(USUAL_DTYPE, DtypeReason.NARROWED)
    if final.obstacle is not Obstacle.REFUSED:
        return DtypeChoice(dtype, DtypeReason.OWN, outcome)
    usual = screen.run(basic, USUAL_DTYPE)
    if usual.final.obstacle is Obstacle.REFUSED:
        return DtypeChoice(dtype, DtypeReason.OWN)
    return DtypeChoice(USUAL_DTYPE, DtypeReason.REFUSED, usual)


def screen_own(screen: Screen, cases: Sequence[Case], choices: Sequence[DtypeChoice], seed: int) -> list[OwnCase]:
    """Each case as it was given, and then its twin. Hazards go last, since they may damage the process."""
    order = sorted(range(len(cases)), key=lambda index: bool(cases[index].hazard))
    screened = {index: _screen_one(screen, f"case {index}", cases[index], choices[index], seed) for index in order}
    return [screened[index] for index in range(len(cases))]


def _screen_one(screen: Screen, name: str, case: Case, choice: DtypeChoice, seed: int) -> OwnCase:
    """A refused case is tried again only in ways that leave it the same problem. Its twin may lose any feature."""
    checks, damaging = screen.caller.checks, case.hazard is Hazard.NO_FRAMES
    widening = [] if choice.reason is DtypeReason.REQUESTED else [_OWN_DTYPE]
    cosmetic = [feature for feature in checks.features if feature.cosmetic]
    probe = Probe("your cases", name, lambda: Call(case), Role.OWN, damaging=damaging)
    outcome = screen.run(probe, choice.dtype, cosmetic + widening)
    if make_twin := checks.twin:
        twin = Probe("their low-loss twins", name, lambda: Call(make_twin(case, seed)), Role.TWIN, damaging=damaging)
        outcome = replace(outcome, twin=screen.run(twin, choice.dtype, [*checks.features, *checks.settings, *widening]))
    advice = checks.advice(case) if checks.advice else []
    standing = tuple(each.text for each in advice if each.moot_under not in outcome.final.conventions)
    return OwnCase(case, choice, replace(outcome, faulty=bool(standing or case.hazard)), standing)
