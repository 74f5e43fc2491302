"""In words: the valid input that a kernel gave no answer to, and the `supports` that leaves it out."""

import linecache
from collections.abc import Iterator
from pathlib import Path

from ..checking.limits import Limit
from ..checking.outcome import Outcome, unanswered, walk
from ..checking.own import OWN_DTYPE
from ..checking.probes import Role
from ..checking.record import Record
from ..core.arrays import USUAL_DTYPE
from ..core.result import Result
from ..core.supports import Supports
from ..core.traits import OWN_STRIDES, Trait
from ..core.trial import first_line
from ..core.verdict import Cause, Obstacle
from ..core.words import joined, shortened
from .wording import changes, own_name, supports_line

_VERBS = {
    Obstacle.REFUSED: "refuses",
    Obstacle.OUT_OF_TIME: "ran out of time on",
    Obstacle.OUT_OF_MEMORY: "ran out of memory on",
}
_MOST_LIMITS = 3  # that are spelt out


def limit_sentences(record: Record) -> Iterator[str]:
    """Each limit with the kernel's own error and line, and then what to do."""
    for outcome in record.without_any_gradient[:1]:
        yield "The kernel gives no gradient."
        yield f"The reason is that {first_line(outcome.no_gradient)}."
        yield from _raised_at(outcome)
    narrowest = {tuple(each.within.allowed if each.within else ()) or each.what: each for each in record.limits}
    for limit in list(narrowest.values())[:_MOST_LIMITS]:
        yield from _limit(record, limit)
        yield from _raised_at(limit.outcome)
    if record.unanswered:
        yield _remedy(record)


def _limit(record: Record, limit: Limit) -> Iterator[str]:
    """Which input got no answer, and then the kernel's own error."""
    outcome, what = limit.outcome, limit.what
    if outcome.role is Role.OWN and not limit.within:
        what = own_name(record, outcome)
    if outcome.right:
        yield f"The kernel gives no gradient on {what}."
        yield f"The reason is that {first_line(outcome.no_gradient)}."
        return
    said = f"The kernel {_VERBS.get(outcome.obstacle, 'could not be judged on')} {what}"
    if outcome.role is Role.OWN and limit.within:
        said += f", and so {own_name(record, outcome)}"
    elif outcome.role is Role.OWN and outcome.final.right:
        said += f"; with {changes(outcome.final)}, it is right"
    yield f"{said}."
    opening = "It raises" if outcome.obstacle is Obstacle.REFUSED else "The reason given is:"
    yield f"{opening} {first_line(outcome.detail)}."


def raised_at(result: Result | None) -> str:
    """The kernel's line that raised, crashed or hung, or "". It is read here, where any cell's source is known."""
    if not (result and result.line):
        return ""
    file, number = result.line
    linecache.checkcache(file)
    code = linecache.getline(file, number).strip()
    return f"The kernel stops in {Path(file).name}, line {number}" + (f": `{shortened(code, 160)}`." if code else ".")


def _raised_at(outcome: Outcome) -> Iterator[str]:
    if said := raised_at(outcome.result):
        yield said
    elif outcome.result and outcome.result.error and outcome.no_gradient:
        yield "The error comes from its backward pass."


def _remedy(record: Record) -> str:
    limits = record.limits
    domain, unlocated = Supports(), [limit.outcome for limit in limits if not limit.within]
    for limit in limits:
        domain |= limit.within or Supports()
    if any(OWN_DTYPE in outcome.final.dropped for outcome in unlocated):
        return f'If it is not built for that dtype, check it with dtype="{USUAL_DTYPE}".'
    if not all(outcome.no_gradient for outcome in unlocated):
        return "Mend the kernel or wrap it, since no size or setting in `supports` would leave that input out."
    if any(domain.strays(own.ran) for own in record.own):
        return "Your batch lies beyond that limit."
    line = supports_line(record, domain, gradient=not (unlocated or record.without_any_gradient))
    slow = any(limit.outcome.obstacle is Obstacle.OUT_OF_TIME for limit in limits)
    return f"If that limit is meant, check it with {line}{'; or else raise `timeout`' if slow else ''}."


def refused_forms(record: Record) -> Iterator[str]:
    """What the kernel refuses and is free to, since it answered the same input in another form."""
    excused = [
        each
        for each in walk(record.outcomes)
        if each.second_try and each.role is not Role.HAZARD and each not in unanswered([each], False)
    ]
    told: set[Trait] = set()
    for outcome in excused:
        if outcome.role is Role.OWN:
            told.update(outcome.final.dropped)
            then = "it is right" if outcome.final.right else f"the verdict is {outcome.final.verdict}"
            refusal = f"The kernel refuses {own_name(record, outcome)} as given ({first_line(outcome.detail)})"
            yield f"{refusal}; with {changes(outcome.final)}, {then}."
    refused = [each for outcome in excused for each in outcome.final.dropped if each not in told]
    several_views = len({each for each in refused if each.cause is Cause.STRIDES}) > 1
    if forms := dict.fromkeys(
        (OWN_STRIDES if several_views and each.cause is Cause.STRIDES else each).present for each in refused
    ):
        yield f"It refuses {joined(forms)}, which a kernel is allowed to do."
