"""Each fault and each convention in words: its conditions, and the evidence for them."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..checking.boundary import Boundary
from ..checking.faults import Fault
from ..checking.minimise import Conditions
from ..checking.outcome import Outcome, failures
from ..checking.probes import Role
from ..checking.record import Finding, Record
from ..core.judge import Terms
from ..core.traits import NO_GRADIENT
from ..core.trial import Trial
from ..core.verdict import Cause, Symptom, Verdict
from ..core.words import counted, joined
from .unanswered import raised_at

_EXTREME = Cause.RANGE, Cause.NON_FINITE_INPUT


def worded(
    record: Record,
    terms: Terms,
    faults: Sequence[Fault],
    unexamined: Sequence[Outcome],
    conventions: Mapping[Cause, Trial],
) -> list[Finding]:
    """The findings. Those that everyday input shows come first, then extreme scores, the unexplained, and hazards.

    unexamined: the failures whose cause was not looked for. They are mentioned with a fault, or else make one.
    """
    groups: list[list[Fault]] = []
    for fault in faults:
        if alike := next((group for group in groups if _is_one_fault(group[0], fault)), None):
            alike.append(fault)
        else:
            groups.append([fault])
    left = {hazard: list(each) for hazard, each in itertools.groupby(unexamined, lambda each: each.role is Role.HAZARD)}
    for hazard in left.keys() - {fault.hazard for fault in faults}:
        trial = left[hazard][0].trial(terms)
        why = "the check was stopped before the cause was found" if record.stop else "the cause could not be found"
        said = f"{trial.failure.complaint}, and {why}."
        groups.append([Fault(Cause.UNEXPLAINED, Conditions(trial), said, outcomes=left.pop(hazard))])
    findings = [_of_fault(record, group, len(left.pop(group[0].hazard, ()))) for group in groups]
    findings.sort(key=lambda each: (each.hazard, each.cause is Cause.UNEXPLAINED, each.cause in _EXTREME))
    for cause, trial in conventions.items():
        said = trial.conventions[cause]
        if trial.call.reduction:
            said = f'with reduction="{trial.call.reduction}", {said}'
        elif cause is Cause.REDUCTION and record.reductions:
            said = f"by default, {said}"
        summary = re.sub("^It ", "The kernel ", f"{said[0].upper()}{said[1:]}.")
        findings.append(Finding(Verdict.CONVENTION, cause, False, summary, (), trial.call.case, trial))
    return findings


def _is_one_fault(first: Fault, later: Fault) -> bool:
    """Whether two faults share a finding, in which the later one is evidence.

    Those of one cause do, unless they are thresholds on different axes, or only one of them is a refusal.
    """
    axes = [{each.axis for each in fault.conditions.boundaries if not each.is_slight} for fault in (first, later)]
    apart = first.cause is Cause.SIZE_THRESHOLD and axes[0].isdisjoint(axes[1]) and any(axes)
    refusals = {fault.failure.symptom is Symptom.REFUSAL for fault in (first, later)}
    return first.cause is later.cause and len(refusals) == 1 and not apart


def _of_fault(record: Record, group: list[Fault], unexamined: int) -> Finding:
    fault, trial = group[0], group[0].conditions.trial
    outcomes = tuple(outcome for each in group for outcome in each.outcomes)
    others = failures(record.outcomes, record.strict or fault.hazard)
    only = not record.stop and all(each.call and fault.meets(each.call, each.probe.traits) for each in others)
    summary = _summary(record, fault, only)

    happened = f"it raises {trial.detail}" if trial.result.error and not trial.parts else trial.detail
    evidence = [f"On the smallest failing input, {happened}. {raised_at(trial.result)}".rstrip()]
    if fault.cause is not Cause.UNEXPLAINED:
        evidence += [
            said for each in group[1:] if (said := _summary(record, each, False)) != _summary(record, fault, False)
        ]
    if fault.varies and fault.cause is not Cause.NON_DETERMINISTIC:
        evidence.append("The wrong values differ between identical calls, as they do where memory is never written.")
    if fault.hazard and not trial.call.risky:
        evidence.append("This was found on input that torch gets wrong too, but the smallest failing input is plain.")
    if undecided := [trait.present for trait in fault.conditions.undecided if fault.cause is Cause.UNEXPLAINED]:
        evidence.append(f"It is not known whether the failure needs {joined(undecided)}.")
    if trial.result.route not in ("", "native"):
        evidence.append(f"On that input, torch hands the loss to {trial.result.route}.")
    evidence.append(f"The fault showed on {counted(len(outcomes), 'test inputs')}.")
    if unexamined:
        evidence.append(f"{unexamined} more test inputs failed, and their cause was not looked for.")
    return Finding(
        trial.verdict,
        fault.cause,
        fault.hazard,
        summary,
        tuple(dict.fromkeys(evidence)),
        trial.call.case,
        trial,
        outcomes,
    )


def _summary(record: Record, fault: Fault, only: bool) -> str:
    """The wrong model, if any, and then the conditions.

    only: no probe failed outside those conditions.
    """
    conditions = fault.conditions
    if fault.failure.symptom is Symptom.REFUSAL:
        return _refusal(conditions)
    said = [re.sub("^It ", "The kernel ", fault.sentence)]
    if fault.meant_for:
        said.append(f"If that is meant, check it with {(record.declared | fault.meant_for).as_supports}.")
    if fault.model:  # beside that, what most inputs have says nothing more
        boundaries = tuple(each for each in conditions.boundaries if not each.is_slight)
        traits = tuple(
            each
            for each in conditions.traits
            if each.avoided_by or each is NO_GRADIENT or (each.cause and not each.usual)
        )
        conditions = replace(conditions, boundaries=boundaries, traits=traits)
    if conditions.trial.call.label is None:
        said += _conditions(conditions, only)
    if fault.onset:
        said.append(f"The failure begins where {fault.onset}.")
    if fault.varies and not any(said):
        said.append(f"{fault.failure.complaint}, and its output varies between identical calls.")
    unexplained = "the check was stopped before the cause was found" if record.stop else "the cause was not found"
    return " ".join(filter(None, said)) or f"{fault.failure.complaint}, and {unexplained}."


def _conditions(conditions: Conditions, only: bool) -> Iterator[str]:
    """What the failure needs, and what the kernel is right on instead."""
    failure, traits, boundaries = conditions.trial.failure, conditions.traits, conditions.boundaries
    with_ = "only with" if only else "with"
    if len(traits) == 1 and not boundaries:
        yield f"{failure.complaint} with {traits[0].present}, and {failure.relief} with {traits[0].absent}."
    elif len(boundaries) == 1 and not traits:
        yield _right_and_wrong(conditions.trial, boundaries[0])
        if not boundaries[0].is_threshold:
            yield f"Of the sizes that were tried, it fails {with_} {_failing_sizes(boundaries[0])}."
    elif traits or boundaries:
        plain, patterned = ([each for each in boundaries if bool(each.pattern) is has] for has in (False, True))
        needed = [*map(_failing_sizes, plain), *(each.present for each in traits), *map(_failing_sizes, patterned)]
        yield f"{failure.complaint} {with_} {joined(needed)}."
        instead = [
            *(f"at {counted(each.good, each.axis)}" for each in boundaries),
            *(f"with {each.absent}" for each in traits),
        ]
        at = f"fails at {joined(counted(each.bad, each.axis) for each in boundaries)}, but " if boundaries else ""
        yield f"It {at}is right {', or '.join(instead)}."
    for boundary in boundaries:
        if boundary.refuses_between:
            yield "It raises an error on the sizes between those two that were tried."
        if boundary.together_with:
            yield from _limit_on_a_product(conditions, boundary)


def _right_and_wrong(trial: Trial, boundary: Boundary) -> str:
    failure, first = trial.failure, trial.call.case.operation.outputs[0]
    if failure.output is None:
        return f"{failure.complaint} at {counted(boundary.bad, boundary.axis)}, and is right at {boundary.good:,}."
    said = f"The {failure.output.noun} {failure.output.verb} right at {counted(boundary.good, boundary.axis)}"
    also = f"; the {first.noun} {first.verb} right at both" if failure.in_gradient else ""
    return f"{said} and wrong at {boundary.bad:,}{also}."


def _failing_sizes(boundary: Boundary) -> str:
    """As in "over 256 labels", "k = 1" or "a number of experts that is odd"."""
    axis, over, most = boundary.axis, boundary.over, boundary.most
    plural = counted(2, axis).removeprefix("2 ") if len(axis) > 1 else ""
    if boundary.together_with:
        return "a large enough input"
    if most in (over + 1, 1):
        return counted(int(most), axis)
    is_span = over >= 0 and most < math.inf
    if is_span:
        bounds = f"{over + 1:,} to {most:,}"
    else:
        bounds = f"over {over:,}" if over >= 0 else f"at most {most:,}" if most < math.inf else ""
    if boundary.pattern or not bounds:
        number = f"number of {plural}" if plural else axis
        return f"a {number} that is {joined(filter(None, [bounds, boundary.pattern]))}"
    if not plural:
        return f"{axis} = {bounds}" if is_span else f"{axis} {bounds}"
    return f"{'several' if over == 1 and not is_span else bounds} {plural}"


def _limit_on_a_product(conditions: Conditions, boundary: Boundary) -> Iterator[str]:
    assert conditions.recipe
    beside = joined(counted(conditions.recipe.sizes[axis], axis) for axis in boundary.together_with)
    yield f"That boundary holds with {beside}. With more it fails sooner, so the limit is on these sizes together."
    after = conditions.trial.call.case.values.size
    if (power := (after - 1).bit_length() - 1) >= 10 and after * boundary.good / boundary.bad <= 2**power:
        yield f"The input passes 2**{power} elements there."


def _refusal(conditions: Conditions) -> str:
    """Which declared size, setting or reduction the kernel refuses."""
    values = conditions.trial.call.case.sizes_and_settings
    names = [each.axis for each in conditions.boundaries] or [
        name for each in conditions.traits for name in each.avoided_by
    ]
    what = [
        counted(values[name], name) if name in conditions.trial.call.case.sizes else f"{name} = {values[name]}"
        for name in names
    ]
    what += [trait.present for trait in conditions.traits if trait.reduction]
    if not what:
        return f"{conditions.trial.failure.complaint}."
    taken = f"; it takes {conditions.boundaries[0].good:,}" if len(conditions.boundaries) == 1 else ""
    return f"The kernel refuses {' with '.join(what)}, which `supports` includes{taken}."
