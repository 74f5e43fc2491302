"""A report's headline: the verdict and the finding, in about 40 words. What does not fit follows below it."""

import itertools
import re
from collections.abc import Sequence

from ..checking.outcome import CheckVerdict, Outcome, failures, stopped, unjudged
from ..checking.probes import Role
from ..checking.record import Finding, Record
from ..core.result import Status
from ..core.trial import first_line
from ..core.verdict import Cause, Obstacle
from ..core.words import joined
from .calling import is_negated, is_unknown, lacking_tensor, unknown_sentence
from .caveats import assumptions, warnings
from .unanswered import limit_sentences
from .wording import advice, changes, easier_batch, own_name

MOST_WORDS = 40


def split_headline(said: Sequence[str]) -> tuple[str, list[str]]:
    """The headline, which is the first sentence and as many of the next as fit, and the sentences that are left."""
    totals = itertools.accumulate(len(sentence.split()) for sentence in said)
    fitting = max(1, sum(total <= MOST_WORDS for total in totals))
    return " ".join(said[:fitting]), list(said[fitting:])


def as_sentences(text: str) -> list[str]:
    """A paragraph, sentence by sentence."""
    return re.split(r"(?<=\.) (?=[A-Z`])", text)


def sentences(record: Record) -> list[str]:
    """The verdict with its finding, and then what qualifies it, the most important first."""
    subject = record.subject
    if subject.problem and record.stop:
        return [f"NOT CHECKED: This check is partial, as {record.stop.value} before {subject.backend.name} was loaded."]
    if subject.problem:
        return as_sentences(f"NOT CHECKED: {subject.backend.name} could not run on {subject.device}: {subject.problem}")
    if record.stop and not record.outcomes:
        return [f"NOT CHECKED: This check is partial, as {record.stop.value} after the first calls of the kernel."]
    if is_unknown(record) and not record.stop:
        return as_sentences(f"NOT CHECKED: {unknown_sentence(record)}")
    partial = f" (a partial check, as {record.stop.value})" if record.stop and record.verdict == "FAILED" else ""
    first, *rest = _finding(record)
    conditions = assumptions(record) if record.verdict is CheckVerdict.OK else ()
    return [f"{record.verdict}{partial}: {first}", *rest, *warnings(record), *conditions]


def _finding(record: Record) -> list[str]:
    """What the verdict rests on."""
    limits = list(limit_sentences(record))
    amiss = [sentence for text in list(advice(record))[:1] for sentence in as_sentences(text)]
    if record.verdict is CheckVerdict.FAILED:
        return _fault(record)
    if record.stop and (waiting := len(stopped(record.outcomes))):
        done = f"{len(record.outcomes) - waiting} of {len(record.outcomes)} test inputs"
        ended = f"This check is partial, as {record.stop.value} after {done}."
        return [ended, "No fault had been found by then.", *amiss, *limits]
    if record.verdict is CheckVerdict.NOT_CHECKED:
        return [*as_sentences(_why_unjudged(record)), *amiss, *limits]
    if record.verdict is CheckVerdict.CHECK_YOUR_CALL:
        return [*amiss, *limits, "The kernel made no mistake on that batch."]
    if record.verdict is CheckVerdict.LIMITED:
        return [*limits[:2], "No fault was found in the answers that it gave.", *limits[2:]]
    return [f"{record.subject.backend.name} is right on {_scope(record)}{_proviso(record)}."]


def _scope(record: Record) -> str:
    if record.own:
        return "your batch" if len(record.own) == 1 else f"your {len(record.own)} cases"
    if any(outcome.probe.again for outcome in record.outcomes):
        return "the inputs that it failed on before"
    if all(outcome.role is Role.BASIC for outcome in record.outcomes):
        return "a few small test inputs"
    return "every input of a quick check" if record.quick else "every valid test input"


def _proviso(record: Record) -> str:
    """A kernel that departs from the documented call without an error is right only if its callers know that."""
    misread = record.discovery.misread if record.discovery else ()
    provisos = [f"if it is given {joined(misread)}"] if misread else []
    provisos += ["as a log-probability, since it returns minus the loss"] * is_negated(record)
    return f", but only {' and '.join(provisos)}" if provisos else ", up to rounding"


def counting_findings(record: Record) -> list[Finding]:
    """The faults that decide the verdict: no conventions, and hazards only under `strict`."""
    return [finding for finding in record.findings if finding._outcomes and (record.strict or not finding.hazard)]


def leading_finding(record: Record) -> Finding | None:
    """The fault that the headline is about."""
    return _leading(record)[1] if record.verdict is CheckVerdict.FAILED else None


def _leading(record: Record) -> tuple[Outcome, Finding | None]:
    """The failure on the user's own batch, or on its twin, or else the first; and the finding to lead with."""
    failed, findings = failures(record.outcomes, record.strict), counting_findings(record)
    for role in (Role.OWN, Role.TWIN):
        for outcome in failed:
            if outcome.role is role:
                return outcome, next((each for each in findings if outcome in each._outcomes), None)
    return failed[0], next(iter(findings), None)


def _fault(record: Record) -> list[str]:
    """The leading fault, what the user's batch shows of it, and how many other faults there are."""
    outcome, finding = _leading(record)
    said = as_sentences(finding.summary) if finding else [f'The kernel fails on "{outcome.probe.name}".']
    if outcome.role is Role.OWN and outcome.result and outcome.result.status is Status.REFUSED_DECLARED:
        said.append(f"It refuses {own_name(record, outcome)} for that reason.")
    elif outcome.role is Role.OWN:
        changed = f" with {changes(outcome)}" if outcome.dropped else ""
        said.append(f"On {own_name(record, outcome)}{changed}, {first_line(outcome.detail)}.")
    elif outcome.role is Role.TWIN:
        said.append(f"That shows only on {easier_batch(record, outcome)}.")
    elif finding is None or finding.cause is Cause.UNEXPLAINED:
        said.append(f"For example, {first_line((finding._trial if finding else outcome).detail)}.")
    if finding and finding._trial.only_in_training:
        said.append("That happens only when its input requires a gradient.")
    if others := sum(each is not finding for each in counting_findings(record)):
        said.append("The check found one more fault." if others == 1 else f"The check found {others} more faults.")
    return said


def _why_unjudged(record: Record) -> str:
    """Why nothing was learnt from the user's batch, or else from any probe."""
    outcome = min(unjudged(record.outcomes), key=lambda each: each.role is not Role.OWN).final
    detail = first_line(outcome.detail)
    if lacking := lacking_tensor(record):
        return lacking
    if outcome.role is Role.BASIC:
        return f'Not even a small test input ("{outcome.probe.name}") could be judged: {detail}.'
    batch = own_name(record, outcome)
    if outcome.obstacle is Obstacle.RUN_OUT:
        return f"On {batch}, {detail}. There, rounding and a fault cannot be told apart."
    if outcome.obstacle is Obstacle.REFUSED:
        return f"The kernel refuses {batch}: {detail}."
    return f"Nothing could be learnt from {batch}: {detail}."
