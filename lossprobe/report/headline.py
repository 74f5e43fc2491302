"""A report's headline. Its first sentence is the finding, and starts with OK only if nothing needs attention."""

from collections.abc import Iterator

from ..backend.guesses import is_understood
from ..checking.outcome import CheckVerdict, Outcome, failures, stopped, unjudged, walk
from ..checking.probes import Role
from ..checking.record import Finding, Record
from ..core.result import Status
from ..core.trial import first_line
from ..core.verdict import Cause, Obstacle
from ..core.words import joined
from .calling import called, is_negated, is_unknown, lacking_tensor, unknown_sentence, variants_assumed, was_worked_out
from .unanswered import limit_sentences, refused_forms
from .wording import advice, cause_label, changes, own_name, tally


def headline(record: Record) -> str:
    """The finding, then whatever else qualifies it, then what was checked."""
    return " ".join(sentences(record))


def sentences(record: Record, with_other_findings: bool = True) -> list[str]:
    """The parts of the headline. The first can stand alone."""
    subject = record.subject
    name = f"{subject.backend.name} ({subject.op.title}, {record.dtype}, {subject.device})"
    if subject.problem and record.stop:
        return [f"NOT CHECKED: This check is partial, as {record.stop.value} before {name} was loaded."]
    if subject.problem:
        return [f"NOT CHECKED: {name}: {subject.problem}"]
    if record.stop and not record.outcomes:
        return [f"NOT CHECKED: This check is partial, as {record.stop.value} after the first calls of {name}."]
    if is_unknown(record) and not record.stop:
        return [f"NOT CHECKED: {unknown_sentence(record)}"]
    limits, amiss = list(limit_sentences(record)), list(advice(record))[:1]
    if record.verdict is CheckVerdict.FAILED:
        partial = f" (a partial check, as {record.stop.value} {_how_far(record)})" if record.stop else ""
        said = [" ".join([f"FAILED{partial}: {_fault(record)}", *_training_only(record)])]
        if with_other_findings:
            said += _other_faults(record)
        said += limits
    elif record.stop and (waiting := stopped(record.outcomes)):
        where = f'"{waiting[0].probe.group}: {waiting[0].probe.name}"'
        ended = f"This check is partial, as {record.stop.value} {_how_far(record)}."
        said = [f"NOT CHECKED: {ended}", f"No fault had been found by then, at {where}.", *amiss, *limits]
    elif record.verdict is CheckVerdict.NOT_CHECKED:
        said = [f"NOT CHECKED: {_silence(record)}", *amiss, *limits]
    elif record.verdict is CheckVerdict.CHECK_YOUR_CALL:
        said = [f"CHECK YOUR CALL: {amiss[0]}", *limits, "No fault was found in the kernel."]
    elif record.verdict is CheckVerdict.LIMITED:
        said = [f"LIMITED: {limits[0]}", *limits[1:], "No fault was found in what it answered."]
    else:
        said = [f"OK: {subject.backend.name} is right on {_scope(record)}{_proviso(record)}."]
    counted = [each for each in walk(record.outcomes) if record.strict or each.role is not Role.HAZARD]
    return [*said, *caveats(record), f"Ran {name} on {len(counted)} probes: {tally(counted)}."]


def leading_finding(record: Record) -> Finding | None:
    """The fault that the first sentence is about."""
    return _leading(record)[1] if record.verdict is CheckVerdict.FAILED else None


def _how_far(record: Record) -> str:
    total, waiting = len(record.outcomes), len(stopped(record.outcomes))
    return f"after {total - waiting} of {total} probes" if waiting else "during the search for causes"


def _scope(record: Record) -> str:
    if record.own:
        return "your batch" if len(record.own) == 1 else f"your {len(record.own)} cases"
    if any(outcome.probe.again for outcome in record.outcomes):
        return "the probes that failed before"
    basic = all(outcome.role is Role.BASIC for outcome in record.outcomes)
    return "the basic probes" if basic else "every probe of a quick check" if record.quick else "every ordinary probe"


def _proviso(record: Record) -> str:
    """A kernel that misreads the documented input in silence is right only if its callers know that."""
    misread = record.discovery.misread if record.discovery else ()
    if is_negated(record):
        return ", but only as a log-probability, since it returns minus the loss"
    return f", but only if it is given {joined(misread)}" if misread else ""


def counting_findings(record: Record) -> list[Finding]:
    """The faults that decide the verdict: no conventions, and hazards only under `strict`."""
    return [finding for finding in record.findings if finding._outcomes and (record.strict or not finding.hazard)]


def _leading(record: Record) -> tuple[Outcome, Finding | None]:
    """The failure on the user's own batch, or on its twin, or else the first; and the finding to lead with."""
    failed, findings = failures(record.outcomes, record.strict), counting_findings(record)
    for role in (Role.OWN, Role.TWIN):
        for outcome in failed:
            if outcome.role is role:
                return outcome, next((each for each in findings if outcome in each._outcomes), None)
    return failed[0], next(iter(findings), None)


def _fault(record: Record) -> str:
    outcome, finding = _leading(record)
    summary = finding.summary.rstrip(".") if finding else f'The kernel fails on "{outcome.probe.name}"'
    if outcome.role is Role.OWN:
        changed = f" with {changes(outcome)}" if outcome.dropped else ""
        if outcome.result and outcome.result.status is Status.REFUSED_DECLARED:
            return f"{summary}. It refuses {own_name(record, outcome)} for that."
        then = ". On" if ". " in summary else "; on"
        return f"{summary}{then} {own_name(record, outcome)}{changed}, {first_line(outcome.detail)}."
    if outcome.role is Role.TWIN:
        return f"{summary}. Only the low-loss twin of {own_name(record, outcome)} shows it."
    if finding is None:
        return f"{summary}: {first_line(outcome.detail)}."
    if finding.cause is Cause.UNEXPLAINED:
        return f"{summary}: {first_line(finding._trial.detail)}."
    return f"{summary}."


def _training_only(record: Record) -> Iterator[str]:
    leading = leading_finding(record)
    if leading and leading._trial.only_in_training:
        yield "That happens only when its input requires a gradient."


def _other_faults(record: Record) -> Iterator[str]:
    """The next faults in their own words, and the names of all."""
    leading = leading_finding(record)
    yield from [finding.summary for finding in counting_findings(record) if finding is not leading][:2]
    if labels := [cause_label(finding) for finding in counting_findings(record)]:
        yield f"{'Causes' if labels[1:] else 'Cause'}: {', '.join(labels)}."


def _silence(record: Record) -> str:
    """Why nothing was learnt from the user's batch, or else from any probe."""
    outcome = min(unjudged(record.outcomes), key=lambda each: each.role is not Role.OWN).final
    detail = first_line(outcome.detail)
    if lacking := lacking_tensor(record):
        return lacking
    if outcome.role is Role.BASIC:
        return f'The basic probe "{outcome.probe.name}" got no verdict ({outcome.verdict}): {detail}.'
    batch = own_name(record, outcome)
    if outcome.obstacle is Obstacle.RUN_OUT:
        return f"On {batch}, {detail}. There, rounding and a fault cannot be told apart."
    if outcome.obstacle is Obstacle.REFUSED:
        return f"The kernel refuses {batch}: {detail}."
    return f"Nothing could be learnt from {batch}: {detail}."


def caveats(record: Record) -> Iterator[str]:
    """What needs no action, but must not be missed."""
    if (
        record.verdict is CheckVerdict.FAILED
        and record.dtype == "bfloat16"
        and "TRITON_INTERPRET" in record.subject.facts
    ):
        yield "Triton's interpreter is on, and its own bfloat16 arithmetic is wrong, so confirm this on a GPU."
    for own in record.own:
        if own.outcome.twin and own.outcome.twin.final.right and not own.outcome.answered:
            yield f"The kernel is right on the low-loss twin of {own_name(record, own.outcome)}."
            break
    if again := [each.final for each in record.outcomes if each.probe.again and each.role is not Role.HAZARD]:
        said = f"Of {len(again)} inputs that it failed on before, it now fails on {sum(each.failed for each in again)}"
        silent = sum(not each.answered for each in again)
        yield f"{said}, and gets no verdict on {silent}." if silent else f"{said}."
    if leaks := sum(each.leaked for each in walk(record.outcomes)):
        probes = f"{leaks} probes" if leaks > 1 else "one probe"
        yield f"It seems to leak memory: on {probes} it ran out, and then answered in a fresh process."
    if was_worked_out(record):
        yield called(record)
        if record.discovery and not any(map(is_understood, record.discovery.trials)):
            yield "It is right under no usual signature, and that one comes nearest."
    yield from variants_assumed(record)
    yield from dict.fromkeys(own.change for own in record.own if own.change)
    recast = {own.case.dtype: own.dtype for own in record.own if own.case.typed and own.case.dtype != own.dtype}
    yield from (f"Your {given} batch ran as {dtype}, as you asked." for given, dtype in recast.items())
    is_float64 = any(own.case.dtype == own.dtype == "float64" for own in record.own)
    if any(outcome.narrowed for outcome in walk(record.outcomes)):
        yield "It answers float64 input in float32, so it was held to float32's budget."
    elif is_float64 and any(finding.cause is Cause.LOW_PRECISION for finding in record.findings):
        yield 'Your batch is float64, which is numpy\'s default. If you use float32, check with dtype="float32".'
    yield from refused_forms(record)
    if not (record.has_gradient or record.unanswered) and any(each.right for each in walk(record.outcomes)):
        yield "Forward only: no gradient was checked."
