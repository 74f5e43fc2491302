"""Which probes a recheck runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..core.checks import Probe, Role
from ..core.verdict import Cause, Obstacle
from .outcome import failures, walk
from .record import Record


def probes_to_repeat(record: Record, whole: Sequence[Probe]) -> list[Probe]:
    """The basic probes, each finding's smallest case, and the very calls that failed or were left out for a crash.

    It is the `whole` check again if nothing failed, if it was partial or left an input unanswered, or if a failure
    may need the calls before it.
    """
    outcomes = [each for each in walk(record.outcomes) if each.failed or each.obstacle is Obstacle.SKIPPED]
    needs_history = any(each.cause is Cause.NON_DETERMINISTIC and not each.hazard for each in record.findings)
    if record.stop or needs_history or record.unanswered or not failures(record.outcomes, record.strict):
        return list(whole)
    failed = [
        replace(each.probe, again=True, make=partial(replace, each.call) if each.call else each.probe.make)
        for each in outcomes
        if each.role in (Role.ORDINARY, Role.HAZARD)
    ]
    basic = [probe for probe in whole if probe.role is Role.BASIC]
    return basic + sorted([*_smallest_cases(record), *failed], key=lambda probe: probe.role is Role.HAZARD)


def _smallest_cases(record: Record) -> Iterator[Probe]:
    for finding in record.findings:
        call, role = finding._trial.call, Role.HAZARD if finding.hazard else Role.ORDINARY
        if finding._outcomes and call.label is None:
            damaging = call.case.may_damage
            yield Probe("smallest cases", finding.cause, partial(replace, call), role, damaging=damaging, again=True)
