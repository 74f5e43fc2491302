"""Small pieces of a report's sentences."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..checking.outcome import Outcome
from ..checking.own import diagnose
from ..checking.record import Finding, Record
from ..core.case import Case, Field, Kind
from ..core.supports import Supports
from ..core.verdict import Symptom, Verdict
from ..core.words import counted, joined

_MOST_SHOWN = 16  # samples, whose lengths or targets are spelt out
_OUTCOMES = {
    Verdict.MATCH: "right",
    Verdict.CONVENTION: "right",
    Verdict.INCONCLUSIVE: "not judged",
    Verdict.NOT_RUN: "not run",
    Verdict.REFUSED: "refused",
    Verdict.WRONG: "wrong",
    Verdict.CRASH: "crashed",
}


def tally(outcomes: Iterable[Outcome]) -> str:
    """As in "40 right, 2 wrong"."""
    counts = collections.Counter(_OUTCOMES[outcome.verdict] for outcome in outcomes)
    return ", ".join(f"{counts[word]} {word}" for word in dict.fromkeys(_OUTCOMES.values()) if counts[word])


def setting_words(name: str, values: Sequence[Any], setting: Field | None) -> str:
    """As in "8 experts", "k = 1 to 8" or "the last class as the blank". `setting` is None for a size."""
    if len(values) == 1 and setting is None:
        return counted(values[0], name)
    if len(values) == 1 and setting and setting.kind is not Kind.SETTING:
        return f"a {name}" if values[0] else f"no {name}"
    if len(values) == 1 and values[0] is None:
        return f"no {name}"
    spelt = {value: word for word, value in setting.spellings.items()} if setting else {}
    if len(values) == 1 and values[0] in spelt:
        return f"the {spelt[values[0]]} class as the {name}"
    if isinstance(values, range) and len(values) > 2:
        return f"{name} = {values[0]:,} to {values[-1]:,}" + (f" in steps of {values.step}" if values.step > 1 else "")
    return f"{name} = {' or '.join(map(str, values))}"


def supports_line(record: Record, changes: Supports, gradient: bool = True) -> str:
    """The `supports` of this check with these changes, as it is typed in Python."""
    merged = record.declared | changes
    return (merged if gradient else replace(merged, gradient=False)).as_supports


def advice(record: Record) -> Iterator[str]:
    """What is amiss with the user's own cases."""
    settings = {each.name: each for each in record.subject.op.case.declared()}
    if not (record.own or record.is_shared):
        yield from (text for case in record.cases for text in diagnose(case))
    for own in record.own:
        for name, value in own.built_in.items():
            theirs, mine = setting_words(name, [value], settings[name]), getattr(own.case, name)
            yield (
                f"The kernel always uses {theirs}, but {own_name(record, own.outcome)} has {name} = {mine}. For "
                f"this check, the batch was changed to match. Mend the kernel's setting, or load the batch with its "
                f"true {name}."
            )
        batch = own_name(record, own.outcome).capitalize()
        if strays := record.declared.strays(own.ran):
            fixed = record.declared.fixed
            how = ", ".join(f"{name}={fixed[name]!r}" for name in strays if name in fixed and name in own.ran.settings)
            remedy = f" If that is not meant, load it with {how}." if how else ""
            yield f"{batch} is outside `supports` in its {joined(strays)}.{remedy}"
        yield from (each.text for each in own.advice if each.amiss)


def explanation(finding: Finding) -> dict[str, str]:
    """What was observed against what was expected, the likely cause, and what to do, each under its label."""
    cause = finding.cause
    if finding.verdict is Verdict.CONVENTION:
        return {}
    meaning, remedy = cause.meaning.removesuffix("."), cause.advice
    if finding._trial.failure.symptom is Symptom.REFUSAL:
        meaning = "The kernel is not built for everything that `supports` lists"
        remedy = "Make the kernel accept that input, or take the value out of `supports`."
    return {
        "Observed": f"{finding.evidence[0]} {_smallest_input(finding)}",
        "Likely cause": f"{meaning} (`{cause}`).",
        "What to do": remedy,
    }


def _smallest_input(finding: Finding) -> str:
    """The sentence that gives its sizes."""
    said, trial = joined(counted(size, axis) for axis, size in finding.case.sizes.items()), finding._trial
    case, axes = finding.case, f"[{', '.join(finding.case.axes)}]"
    if case.ragged and not case.given.private:
        said += f" ({', '.join(per_sample(case))})"
    if case.trim() is not case:
        said += f", and is padded further; the scores have the shape {axes} = {list(case.values.shape)}"
    if trial.call.copies > 1:
        said += f", repeated {trial.call.copies:,} times"
        if trial.parts:
            said += f"; the indices count from the start of copy {trial.result.copy + 1:,}"
    if trial.failure.in_gradient and axes not in said:
        said += f". The gradient's axes are {axes}"
    return f"That input has {said}."


def per_sample(case: Case) -> Iterator[str]:
    """Each argument that has one number for each sample, such as the lengths: in full, or else its range."""
    for name in (each.name for each in case.declared() if each.axes == (case.batch_name,)):
        value = getattr(case, name)
        yield (
            f"{name} = {value.tolist()}" if len(value) <= _MOST_SHOWN else f"{name} from {value.min()} to {value.max()}"
        )


def own_name(record: Record, outcome: Outcome) -> str:
    """What the user would call one of their cases."""
    name = outcome.probe.name
    return name.replace("case 0", "your batch") if len(record.own) == 1 else f"your {name}"


def easier_batch(record: Record, outcome: Outcome) -> str:
    """The twin of one of the user's cases, in words."""
    return f"a copy of {own_name(record, outcome)} whose scores were changed to give a low loss"


def changes(outcome: Outcome) -> str:
    """What a second try had in place of what was refused."""
    return joined(trait.absent for trait in outcome.dropped)
