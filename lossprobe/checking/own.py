"""The user's own cases: the dtype that each runs in, and its low-loss twin."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..backend.given import as_set_up
from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.case import Case, Kind
from ..core.checks import Advice, Feature, Habits, Probe, Role
from ..core.domain import Domain, Outside
from ..core.trial import Trial
from ..core.verdict import Cause, Obstacle, Verdict
from .caller import Caller
from .outcome import Outcome
from .screen import Screen

USUAL_DTYPE = "float32"


@dataclass(frozen=True, eq=False)
class OwnCase:
    """One of the user's cases, and how it came out."""

    case: Case  # as it was given
    ran: Case  # as the kernel needs it
    change: str  # between the two, in a sentence, if nothing is amiss with it
    built_in: dict[str, object]  # the kernel's own settings, where they differ from the case's
    dtype: str  # that it was first passed in
    outcome: Outcome
    advice: tuple[Advice, ...]  # for this kernel

    @property
    def is_amiss(self) -> bool:
        """Whether the user has something to mend in it."""
        return bool(self.built_in) or any(each.amiss for each in self.advice)


def _in_usual_dtype(call: Call) -> Call | None:
    return None if call.case.dtype == USUAL_DTYPE else call.on(call.case.cast(USUAL_DTYPE))


OWN_DTYPE = Feature(Cause.LOW_PRECISION, "the dtype of your batch", "the batch in float32", _in_usual_dtype)


def likely_dtypes(cases: Sequence[Case], requested: str | None) -> list[str]:
    """Those in which the kernel may be tried before its signature is known, in order."""
    own = [case.dtype for case in cases[:1] if case.typed]
    return [requested] if requested else list(dict.fromkeys([*own, USUAL_DTYPE]))


def screen_own(screen: Screen, cases: Sequence[Case], dtype: str | None, built_in: Domain, seed: int) -> list[OwnCase]:
    """Each case as it was given, or in `dtype`, and then its twin. Those that may damage the process go last."""
    order = sorted(range(len(cases)), key=lambda index: cases[index].may_damage)
    screened = {index: _screen_one(screen, f"case {index}", cases[index], dtype, built_in, seed) for index in order}
    return [screened[index] for index in range(len(cases))]


def _screen_one(screen: Screen, name: str, given: Case, requested: str | None, built_in: Domain, seed: int) -> OwnCase:
    """A refused case is tried again only as the same problem, or with what is amiss put right.

    Its twin may lose any feature, and so shows what else the kernel refuses.
    """
    caller, checks, damaging = screen.caller, screen.caller.checks, given.may_damage
    dtype = requested or (given.dtype if given.typed else USUAL_DTYPE)
    habits = Habits(caller.subject.signature.choices)
    case, change = given.for_kernel(habits.choices)
    try:
        with contextlib.suppress(ValueError):  # the kernel's variants do not go with it, which is said below
            case = as_set_up(caller.subject, case)
        case, differing = _at_settings_of_kernel(case, caller, built_in)
    except Outside as misfit:
        probe = Probe("your cases", name, lambda: Call(case), Role.OWN)
        screen.log.append(Outcome(probe, Verdict.NOT_RUN, str(misfit), Obstacle.OUTSIDE, case.sizes))
        return OwnCase(given, case, change, {}, dtype, screen.log[-1], ())
    advice = checks.advice(case, habits) if checks.advice else []
    causes = [each.cause for each in advice]
    forms = [each for each in checks.refusable if each.dispensable and each.cause is not Cause.NON_FINITE_INPUT]
    repairs = [feature for feature in checks.refusable if feature in forms or feature.cause in causes]
    widening = [] if requested else [OWN_DTYPE]
    probe = Probe("your cases", name, lambda: Call(case), Role.OWN, damaging=damaging)
    outcome = screen.run(probe, dtype, [*repairs, *widening])
    if checks.advice and outcome.call and outcome.result:
        advice = checks.advice(outcome.call.case, replace(habits, trial=_judged(outcome.final, caller)))
    if outcome.verdict is Verdict.MATCH:  # its gradient would take room from the twin's
        outcome = screen.log[-1] = replace(outcome, result=None)
    if checks.twin:
        twin = Probe(
            "their low-loss twins", name, partial(_twin, checks.twin, case, seed), Role.TWIN, damaging=damaging
        )
        outcome = replace(outcome, twin=screen.run(twin, dtype, [*widening, *checks.refusable]))
    return OwnCase(given, case, change, differing, dtype, outcome, tuple(advice))


def _judged(outcome: Outcome, caller: Caller) -> Trial | None:
    """The user's case with its outputs, unless a second try has mended what the advice is about."""
    mended = any(not feature.cosmetic for feature in outcome.dropped)
    if mended or not (outcome.call and outcome.result and outcome.result.outputs):
        return None
    return Trial.of(outcome.call, outcome.result, caller.terms)


def _at_settings_of_kernel(case: Case, caller: Caller, built_in: Domain) -> tuple[Case, dict[str, object]]:
    """A kernel cannot be told a setting that is built into it. A variant that the case leaves plain is as declared.

    It raises `Outside` if that would take other sizes, or a tensor that the case lacks.
    """
    plain = [name for name in case.variant_names() if name not in case.variants]
    for tensor in case.declared():
        if tensor.kind is Kind.SCORES and tensor.name in plain and not caller.declared.allows(tensor.name, False):
            raise Outside(
                f"it holds no {tensor.name}, which the kernel is set up for. Give it to the case as {tensor.name}=..., "
                f"or name its entry with keys={{{tensor.name!r}: KEY}} or --key {tensor.name}=KEY"
            )
    declared = {name: caller.declared.allowed[name] for name in plain if name in caller.declared}
    differing = {name: built_in.allowed[name][0] for name in built_in.strays(case) if name in case.settings}
    wanted = Domain(declared) | Domain.at(differing)
    with contextlib.suppress(Outside, TooLarge):
        moved = wanted.moved(Call(case)).case
        if moved.sizes == case.sizes | {name: size for name, size in differing.items() if name in case.sizes}:
            return moved, differing
    sizes = ", ".join(f"{axis} = {size}" for axis, size in case.sizes.items())
    raise Outside(f"its sizes ({sizes}) do not go with {wanted.as_supports}")


def _twin(make: Callable[[Case, int], Case], case: Case, seed: int) -> Call:
    """Training takes a mean or scales the loss, so the twin's backward pass gets weights other than 1."""
    weights = tuple((0.5, 2.0, 1.5)[sample % 3] for sample in range(case.batch_size))
    return Call(make(case, seed), weights=weights if case.operation.differentiable else None)
