"""Small pieces of a report's sentences."""

import collections
from collections.abc import Iterable

from ..checking.findings import Finding
from ..checking.outcome import Outcome
from ..checking.record import Record
from ..core.verdict import Verdict


def first_line(detail: str) -> str:
    """As much of a kernel's message as fits into a sentence."""
    return detail.partition("\n")[0][:200].rstrip(". ")


def tally(outcomes: Iterable[Outcome]) -> str:
    """As in "40 match, 2 wrong"."""
    counts = collections.Counter(outcome.verdict for outcome in outcomes)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


def joined(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def cause_label(finding: Finding) -> str:
    """The cause, marked if only hazards showed it."""
    return f"{finding.cause} (hazard)" if finding.hazard else finding.cause


def smallest_case(finding: Finding) -> str:
    """The sentence that gives its sizes."""
    said, trial = ", ".join(f"{name} {size:,}" for name, size in finding.case.sizes.items()), finding._trial
    if trial.call.copies > 1:
        said += f", repeated {trial.call.copies:,} times"
        if trial.parts:
            said += f"; the indices count from the start of copy {trial.result.copy + 1:,}"
    return f"The smallest case: {said}."


def own_name(record: Record, outcome: Outcome) -> str:
    """What the user would call one of their cases."""
    return "your batch" if len(record.own) == 1 else f"your {outcome.probe.name}"


def changes(outcome: Outcome) -> str:
    """What a second try had in place of what was refused."""
    return joined(feature.absent for feature in outcome.dropped)
