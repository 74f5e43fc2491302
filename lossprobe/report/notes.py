"""What a verdict rests on: how the user's batch was run, what was assumed, and what was and was not covered."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from ..checking.outcome import CheckVerdict, Outcome, stopped, walk
from ..checking.own import OwnCase
from ..checking.probes import COMBINATIONS, SIZES, Role
from ..checking.record import Record
from ..core.arrays import USUAL_DTYPE
from ..core.case import Case
from ..core.trial import first_line
from ..core.verdict import Obstacle, Output
from ..core.words import joined
from .calling import calling_notes, integer_words
from .caveats import assumptions
from .unanswered import limit_sentences
from .wording import changes, own_name, per_sample, tally

_MOST_CASES = 5  # that are spelt out


def notes(record: Record) -> Iterator[str]:
    """The counts, how the kernel was called, every change to the user's batch, and everything that was assumed."""
    subject, outcomes = record.subject, list(walk(record.outcomes))
    if counting := [each for each in outcomes if record.strict or each.role is not Role.HAZARD]:
        name = f"{subject.backend.name} ({subject.op.title}, {record.dtype}, {subject.device})"
        yield f"{name} was compared with an exact float64 answer in {len(counting)} calls: {tally(counting)}."
    yield from calling_notes(record)
    if counting and record.verdict is not CheckVerdict.OK:  # the headline of an OK has them
        yield from assumptions(record)
    if record.verdict is CheckVerdict.FAILED and record.unanswered:
        yield " ".join(limit_sentences(record))
    if subject.notice:
        yield subject.notice
    for own in record.own[:_MOST_CASES]:
        name = own_name(record, own.outcome).capitalize()
        untyped = (
            "" if own.case.typed or own.dtype != USUAL_DTYPE else ", since plain numbers have no dtype of their own"
        )
        reading = _reading(own.case, record.is_shared)
        yield f"{name} was read as {reading}. It ran as {own.dtype}{untyped}.{_passed(record, own)}"
        if record.reductions and not record.declared.reductions:
            yield f"{name} ran only with the kernel's default reduction. To check others, list them in `supports`."
        if own.case.assumption:
            yield f"In {name.lower()}, {own.case.assumption}."
        if own.case.given.unread and not record.is_shared:
            yield f"These entries of {name.lower()} were not read: {', '.join(own.case.given.unread)}."
        yield from (each.text for each in own.advice if not each.amiss)
        yield from _power(own)
    if record.is_shared and any(case.given.private for case in record.cases):
        yield "The scores and labels of your batch, and the numbers that come from them, are left out here."
    if subject.ignored and not subject.problem:
        yield f"The kernel does not take {joined(subject.ignored)}, so it was called and judged without that option."
    for form, words in record.checks.forms.items():
        if not subject.normalises and any(outcome.form == form for outcome in outcomes if outcome.role is Role.BASIC):
            yield f"Its gradient is {words}. That is no fault."
    for outcome in [each for each in outcomes if each.stray and not each.leaked][:3]:
        yield f'On "{outcome.probe.name}", {first_line(outcome.stray)}. That did not happen again in a new process.'
    if record.stop and not stopped(record.outcomes):
        yield f"Every test input ran, but the search for causes ended early, as {record.stop.value}."
    if record.clock_fired:
        yield "The search for causes ran out of time, so another run may find a cause or a smaller input."


def _reading(case: Case, is_shared: bool) -> str:
    """The shape, the strides and the settings; and unless others will read it, the lengths and a bias's range."""
    said = [f"[{', '.join(case.axes)}] = {list(case.values.shape)}"]
    said += [f"{name} with the strides {list(strides[:-1])}" for name, strides in case.strides.items()]
    given = case.arguments | case.variants
    if not (is_shared and case.given.private):
        said += per_sample(case)
        tensors = {name: value for name, value in case.variants.items() if name in case.dtypes}
        said += [f"a {case.dtypes[name]} {name} from {x.min():.4g} to {x.max():.4g}" for name, x in tensors.items()]
    return ", ".join([*said, *(f"{name} = {value}" for name, value in given.items() if name not in case.dtypes)])


def _passed(record: Record, own: OwnCase) -> str:
    subject, case = record.subject, own.ran
    if not case.label_field:
        return ""
    types = {name: dtype for name, dtype in subject.dtypes(case).items() if name in subject.signature.integers}
    form = subject.signature.choices.get(case.label_field)
    passed = f"Its {case.label_field} were passed {form}, and the" if form else "The"
    kept = ", the types that it had" if types == case.given.integers else ""
    return f" {passed} kernel got {integer_words(types)}{kept}."


def _power(own: OwnCase) -> Iterator[str]:
    batch, twin = own.outcome.final, own.outcome.twin.final if own.outcome.twin else None
    if batch.resolution:
        yield f"On that batch, a bug would look like rounding if it were under {_resolution(batch)}."
    if twin and twin.resolution:
        yield (
            "The batch ran again with its scores changed to give a low loss. In that run, a bug would look like "
            f"rounding if it were under {_resolution(twin)}."
        )


def _resolution(outcome: Outcome) -> str:
    def limit(output: Output, error: float) -> str:
        if math.isinf(error):
            return f"the size of the {output.noun} itself"
        return (
            f"{np.format_float_positional(100 * error, precision=1, fractional=False, trim='-')}% of the {output.noun}"
        )

    return " or ".join(limit(*each) for each in outcome.resolution.items())


def rows(record: Record) -> Iterator[tuple[str, str, Outcome]]:
    """Each outcome with the group and the name that it is listed under."""
    for outcome in walk(record.outcomes):
        group, name = f"{'hazard: ' * (outcome.role is Role.HAZARD)}{outcome.probe.group}", outcome.probe.name
        if outcome.dropped:
            yield "second tries", f"{group}: {name}, with {changes(outcome)}", outcome
        else:
            yield group, name, outcome


def covered(record: Record) -> dict[str, str]:
    """For each group of probes, how it went."""
    groups = collections.defaultdict(list)
    for group, _, outcome in rows(record):
        groups[group].append(outcome)
    summary = {}
    for group, members in groups.items():
        said = [tally(members)]
        axis = group.removeprefix(SIZES)
        if sized := [each for each in members if each.answered and axis in each.sizes]:
            said.append(f"the largest that was tried is {max(sized, key=lambda each: each.sizes[axis]).probe.name}")
        if routes := dict.fromkeys(each.route for each in members if each.route not in ("", "native")):
            said.append(f"torch handed some or all of them to {joined(routes)}")
        summary[group] = "; ".join(said)
    return summary


def not_covered(record: Record) -> Iterator[str]:
    """What the check says nothing about."""
    outcomes = list(walk(record.outcomes))
    weighted = [each for each in outcomes if each.weighted]
    if not record.has_gradient:
        why = "`supports` leaves it out" if record.declared.gradient is False else "the kernel gave none"
        yield f"the gradient, since {why}"
    elif record.subject.op.differentiable and not weighted:
        yield "incoming gradients other than 1"
    if record.subject.op.differentiable and record.subject.takes("reduction") and not record.reductions:
        yield "any reduction but the one that the kernel is set to; to check others, list them in `supports`"
    if not any(each.role is Role.ORDINARY for each in outcomes):
        yield "every input but your own and a few small ones"
    elif any(each.probe.again for each in outcomes):
        yield "the inputs that did not fail before; a whole check shows whether the change broke those"
    elif record.quick:
        yield "large sizes, and most combinations of conditions; a check without `quick` has those"
    elif any(each.probe.group == COMBINATIONS for each in outcomes):
        yield "inputs that are very large on two axes, and faults that show only when many conditions come together"
    if record.declared.allowed or (record.discovery and record.discovery.built_in):
        yield "sizes and settings that the kernel is not built for, such as another blank if its blank is fixed"
    dtypes = dict.fromkeys([record.dtype, *(own.dtype for own in record.own)])
    yield f"any dtype but {joined(dtypes)}, and any device but {record.subject.device}"
    if not any(each.probe.requested for each in outcomes):
        yield "tensors of 2**31 elements or more, where 32-bit offsets overflow; ask for them with huge=True or --huge"
    yield from record.checks.not_covered

    missed = collections.defaultdict(list)
    for group, _, outcome in rows(record):
        rightly = outcome.obstacle is Obstacle.REFUSED and outcome.call and outcome.call.label is not None
        if not (outcome.answered or rightly):
            missed[group, outcome.verdict].append(outcome)
    for (group, _), alike in missed.items():
        reason = first_line(alike[0].detail)
        yield f'some inputs of the kind "{group}" ({tally(alike)}). One of them was reported as follows: {reason}'
