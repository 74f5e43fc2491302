"""The rows of a sweep's table. docs/reference.md lists the columns."""

from collections.abc import Mapping

import numpy as np

from .backend.subject import Subject
from .core.measure import Part, Spacing, measure
from .core.operation import Operation
from .core.trial import Trial
from .core.verdict import Cause, Obstacle, Symptom, Verdict

Row = dict[str, object]
_MEASURES = ("error", "rel_error", "mean_error", "budget", "ratio")


def reference_row(subject: Subject, trial: Trial) -> Row:
    """One backend against the reference."""
    op = subject.op
    first = trial.parts.get(op.outputs[0].name)
    ignored = subject.ignored if trial.parts else []
    with np.errstate(invalid="ignore"):
        total = float(first.observed.sum()) if first else np.nan
    return {
        "backend": subject.backend.name,
        "against": "reference",
        "verdict": trial.verdict,
        "cause": _cause(trial),
        "detail": "; ".join(filter(None, [trial.detail, *(f"it has no {name}" for name in ignored), subject.notice])),
        "kernel": trial.result.route or (subject.backend.library if trial.parts else ""),
        "form": trial.form,
        "device": subject.device,
        "version": subject.version,
        f"{op.outputs[0].name}_sum": total,
        **_measures(op, trial.parts, _part_verdicts(op, trial)),
        "non_finite": sum(output.size - np.count_nonzero(np.isfinite(output)) for output in trial.outputs),
        "seconds": trial.result.seconds if trial.parts else np.nan,
        "obstacle": trial.obstacle,
        "ignored_options": " ".join(ignored),
    }


def pair_row(first: tuple[Subject, Trial], second: tuple[Subject, Trial]) -> Row:
    """Two outputs against each other, within the sum of their budgets. The verdict is the worse of their own."""
    (subject, mine), (other, theirs) = first, second
    parts = {}
    for name in mine.parts.keys() & theirs.parts.keys():
        if mine.parts[name].observed.shape == theirs.parts[name].observed.shape:
            alike = mine.conventions == theirs.conventions
            parts[name] = _gap(mine.parts[name], theirs.parts[name], alike)
    culprit, worse = max(first, second, key=lambda each: list(Verdict).index(each[1].verdict))
    return {
        "backend": subject.backend.name,
        "against": other.backend.name,
        "verdict": worse.verdict,
        "cause": _cause(worse),
        "detail": f"{culprit.backend.name}: {worse.detail}" if worse.detail else "",
        **dict.fromkeys(("kernel", "form", "device", "version"), ""),
        **_measures(subject.op, parts, {output.name: worse.verdict for output in subject.op.outputs}),
        "obstacle": worse.obstacle,
        "ignored_options": "",
    }


def _gap(mine: Part, theirs: Part, same_conventions: bool) -> Part:
    with np.errstate(invalid="ignore"):
        target = theirs.observed.astype(np.float64)
        if same_conventions:  # forms of the gradient and ties do not count
            target += np.nan_to_num(mine.expected - theirs.expected, posinf=0, neginf=0)
        budgets = np.asarray(mine.budgets + theirs.budgets)
    counted = np.where(np.isnan(mine.scale + theirs.scale), np.nan, 1.0)
    return measure(mine.observed, target, budgets, Spacing(), counted)


def _cause(trial: Trial) -> str:
    if not trial.failed:
        return next(iter(trial.conventions), "")
    # Naming any other cause takes the experiments of `check`.
    return Cause.MUTATES_INPUT if trial.failure.symptom is Symptom.MUTATION else Cause.UNEXPLAINED


def _part_verdicts(op: Operation, trial: Trial) -> dict[str, Verdict]:
    verdicts = {}
    for output in op.outputs:
        part = trial.parts.get(output.name)
        if part is None:
            verdicts[output.name] = Verdict.NOT_RUN if trial.parts else trial.verdict
        elif output.gradient and part.coarse and not part.outside:
            verdicts[output.name] = Obstacle.RUN_OUT.verdict
        elif part.verdict is Verdict.MATCH and trial.conventions:
            verdicts[output.name] = Verdict.CONVENTION
        else:
            verdicts[output.name] = part.verdict
    return verdicts


def _measures(op: Operation, parts: Mapping[str, Part], verdicts: Mapping[str, Verdict]) -> Row:
    row: Row = {}
    for name in (output.name for output in op.outputs):
        row[f"{name}_verdict"] = verdicts[name]
        row |= {f"{name}_{each}": getattr(parts.get(name), each, np.nan) for each in _MEASURES}
    return row
