"""The user's own cases: the dtype and the settings that each runs with, its low-loss twin, and advice on it.

A case reaches the kernel with its values, padding, strides and integer types. The layout and the targets follow the
kernel's signature, and concatenated targets stay so if the kernel takes both forms. These changes are reported:

- If the kernel refuses the strides, integer types or padding, it also gets the same values in plain form.
- If it refuses a batch that has a mistake, it gets the batch with that mistake mended.
- A batch that was saved as logits goes through a log-softmax for a kernel that takes log-probs.
- If another blank, k or `renormalize` is built into the kernel, the batch runs at that setting, and the verdict is
  CHECK YOUR CALL.
- A variant that `supports` sets and the batch does not is applied to the batch. The batch is never resized or given a
  bias, so if it lacks a bias or its experts do not fall into the groups, the verdict is NOT CHECKED.

The dtype is the one that was asked for, or else the case's own, or float32 for a case made of lists. A float64 case
that the kernel answers in float32 is held to float32's budget. The basic probes take the first case's dtype, settings
and number of classes or experts, and its other sizes too if the kernel refuses small inputs.

The twin has the same shapes, lengths and targets, with scores that follow one alignment, or that have clear winners. It
leaves eight steps in doubt, since a perfect fit has no gradient to get wrong. Its upstream weights are not 1.

A healthy case that the kernel gets right runs again, with its twin, under each reduction that `supports` lists.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..backend.given import as_set_up
from ..core.arrays import USUAL_DTYPE
from ..core.call import Call
from ..core.case import Case, Kind, require_case
from ..core.checks import Advice
from ..core.supports import Outside, Supports
from ..core.traits import Trait, of_case
from ..core.verdict import Cause, Obstacle, Verdict
from ..operations import checks_of
from .caller import Caller
from .outcome import Outcome
from .probes import Probe, Role
from .screen import Screen

OWN_DTYPE = of_case(
    "the dtype of your batch",
    "the batch in float32",
    shows=lambda case: case.dtype != USUAL_DTYPE,
    remove=lambda case: case.cast(USUAL_DTYPE),
)


def diagnose(case: Case) -> list[str]:
    """What is amiss with a call, and what to change, in sentences; none for a healthy one. No kernel is run."""
    return [each.text for each in checks_of(require_case(case).operation).advice(case) if each.amiss]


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


def screen_own(screen: Screen, cases: Sequence[Case], dtype: str | None, built_in: Supports) -> list[OwnCase]:
    """Run each case as it was given, or in `dtype`, and then its twin. Those that may damage the process go last."""
    order = sorted(range(len(cases)), key=lambda index: cases[index].may_damage)
    screened = {index: _screen_one(screen, f"case {index}", cases[index], dtype, built_in) for index in order}
    return [screened[index] for index in range(len(cases))]


def _screen_one(screen: Screen, name: str, given: Case, requested: str | None, built_in: Supports) -> OwnCase:
    """A refused case is tried again only as the same problem, or with what is amiss put right."""
    caller, checks, choices = screen.caller, screen.caller.checks, screen.caller.subject.signature.choices
    dtype = requested or (given.dtype if given.typed else USUAL_DTYPE)
    case, change = given.for_kernel(choices)
    try:
        with contextlib.suppress(ValueError):  # the kernel's variants do not go with it, which is said below
            case = as_set_up(caller.subject, case)
        case, differing = _at_settings_of_kernel(case, caller, built_in)
    except Outside as misfit:
        probe = Probe("your cases", name, Call(case), Role.OWN)
        screen.outcomes.append(Outcome(probe, Verdict.NOT_RUN, str(misfit), Obstacle.OUTSIDE, case.sizes))
        return OwnCase(given, case, change, {}, dtype, screen.outcomes[-1], ())

    advice = checks.advice(case, choices)
    forms = [each for each in caller.optional_traits if each.cause is not Cause.NON_FINITE_INPUT]
    repairs = [
        each
        for each in caller.traits
        if each not in forms and any(each.cause is said.cause for said in advice if said.cause)
    ]
    widening = [] if requested else [OWN_DTYPE]

    def run(reduction: str) -> Outcome:
        call = Call(case, reduction=reduction)
        probe = Probe("your cases", name + f' with reduction="{reduction}"' * bool(reduction), call, Role.OWN)
        screen.run(probe, dtype, [*forms, *repairs, *widening])
        return screen.outcomes[-1]

    outcome = run("")
    if outcome.call and outcome.result:
        same_problem = all(
            each.cause in (Cause.STRIDES, Cause.PADDING, Cause.INTEGER_TYPE) for each in outcome.final.dropped
        )
        answered = same_problem and bool(outcome.final.result and outcome.final.result.outputs)
        advice = checks.advice(outcome.call.case, choices, outcome.final.trial(caller.terms) if answered else None)
    outcome = _add_twin(screen, dtype, widening)
    if caller.declared.reductions and outcome.final.right and not any(each.amiss for each in advice):
        for reduction in caller.domain.reductions or ():
            run(reduction)
            _add_twin(screen, dtype, widening)
    return OwnCase(given, case, change, differing, dtype, outcome, tuple(advice))


def _add_twin(screen: Screen, dtype: str, widening: Sequence[Trait]) -> Outcome:
    """Run the twin of the case that ran last, and return that case's outcome with the twin's in it."""
    caller, outcome = screen.caller, screen.outcomes[-1]
    if outcome.verdict is Verdict.MATCH:  # its gradient would take room from the twin's
        outcome = screen.outcomes[-1] = replace(outcome, result=None)
    if caller.checks.twin:
        own = outcome.probe.source
        assert isinstance(own, Call)
        # Training takes a mean or scales the loss, so the twin's backward pass gets weights other than 1.
        weights = tuple((0.5, 2.0, 1.5)[sample % 3] for sample in range(own.case.batch_size))
        twin = caller.checks.twin(own.case)
        call = replace(
            own.on(twin.as_logits() if caller.subject.takes_logits else twin),
            weights=weights if twin.operation.differentiable else None,
        )
        probe = Probe("your cases with low-loss scores", outcome.probe.name, call, Role.TWIN)
        screen.run(probe, dtype, [*caller.optional_traits, *widening])
        outcome = screen.outcomes[-1] = replace(outcome, twin=screen.outcomes.pop())
    return outcome


def _at_settings_of_kernel(case: Case, caller: Caller, built_in: Supports) -> tuple[Case, dict[str, object]]:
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
    declared = {name: caller.declared.allowed[name][0] for name in caller.declared.strays(case) if name in plain}
    differing = {name: built_in.allowed[name][0] for name in built_in.strays(case) if name in case.settings}
    try:
        return case.with_settings(declared | differing) if declared or differing else case, differing
    except ValueError:
        sizes = ", ".join(f"{axis} = {size}" for axis, size in case.sizes.items())
        raise Outside(f"its sizes ({sizes}) do not go with {Supports.at(declared | differing).as_supports}") from None
