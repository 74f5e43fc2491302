"""From one failure to its cause. A cause is claimed only where an experiment supports it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..operation import Call, Feature, batch_size, is_seeded
from ..trial import Trial
from ..verdict import Cause
from . import models
from .lab import NOT_NUMERICAL, Lab, went_wrong
from .shrink import shrink
from .sizes import find_boundary

_STRIDES = Feature(
    Cause.STRIDES,
    "input that is not contiguous",
    "a contiguous copy",
    lambda call: None if call.layout == "contiguous" else replace(call, layout="contiguous"),
)
_PERVASIVE = (Cause.PRUNING, Cause.LOW_PRECISION)  # they come and go with almost any feature
# Memory that is never written on such input varies between calls too, but the input is the better name.
_NAMED_DESPITE_NOISE = (Cause.EMPTY_TARGET, Cause.SHORT_INPUT, Cause.INFEASIBLE, Cause.STRIDES, Cause.NON_FINITE_INPUT)


def _never(call: Call) -> bool:
    return False


@dataclass(frozen=True, eq=False)
class Diagnosis:
    cause: Cause
    trial: Trial
    explain: Callable[[Trial], str]  # repeats the experiment on a smaller case: the evidence there, or ""
    summary: str
    covers: Callable[[Call], bool] = _never  # further failures on such a call are this fault again
    ruled_out: tuple[Cause, ...] = ()
    axis: str = ""  # of a size threshold

    def same_fault(self, other: "Diagnosis") -> bool:
        """One limit on a product shows on several axes, and one overrun in several ways, but seldom both at once."""
        alike = self.axis == other.axis or self.trial.judgement.symptom == other.trial.judgement.symptom
        return self.cause is other.cause and alike


def features(lab: Lab) -> tuple[Feature, ...]:
    return (_STRIDES, *lab.op.features)


def diagnose(lab: Lab, trial: Trial) -> Diagnosis:
    if trial.call.label is not None:
        accepted = (
            "The kernel crashes on an invalid label" if trial.verdict == "crash" else "An invalid label is accepted"
        )
        return _settled(Cause.INVALID_LABELS, trial, f"{accepted}; only a refusal is right.")
    if trial.judgement.symptom == "input":
        return _settled(Cause.MUTATES_INPUT, trial, f"The kernel overwrites its argument {trial.result.mutated}.")
    failed, count, varies = models.failure_rate(lab, trial)
    noisy = f"{went_wrong(trial)} in {failed} of {count} further identical calls, and its output varies between them."
    if varies and failed < 0.75 * count and not trial.call.hazard:
        return _settled(Cause.NON_DETERMINISTIC, _repeated(trial), noisy, lambda call: True)
    if not (varies or trial.result.fatal or trial.call.hazard) and lab.right_when_fresh(trial):
        stateful = f"{went_wrong(trial)} after earlier calls, and right as the first call of a fresh process."
        return Diagnosis(Cause.NON_DETERMINISTIC, trial, lambda each: "", stateful, lambda call: True)  # not shrunk
    trial = _repeated(trial) if varies else replace(trial, call=replace(trial.call, repeats=1))
    large = is_seeded(trial.call.case) or max(trial.call.case.sizes.values()) > 16
    if large and (found := _size(lab, trial)):
        return found
    trial = _strip(lab, trial)
    by_feature = [(feature.cause, _comes_and_goes(lab, feature)) for feature in features(lab) if feature.decisive]
    if varies:
        named = _first(trial, [each for each in by_feature if each[0] in _NAMED_DESPITE_NOISE])
        return named or _settled(Cause.NON_DETERMINISTIC, trial, noisy, lambda call: True)

    own: list[tuple[Cause, Callable[[Trial], str]]] = [
        (cause, partial(explain, lab)) for cause, explain in lab.op.explanations.items()
    ]
    early = [each for each in own if each[0] in _PERVASIVE] + by_feature
    early += [each for each in own if each[0] not in (*_PERVASIVE, Cause.GRADIENT_SCALE)]
    early += [(Cause.ROW_DUPLICATION, partial(models.row_duplication, lab))]
    # A gradient of 0 beyond some size fits one factor too, so sizes go before these.
    late = [each for each in own if each[0] is Cause.GRADIENT_SCALE]
    late += [
        (Cause.BATCH_DEPENDENCE, partial(models.batch_dependence, lab)),
        (Cause.LOW_PRECISION, partial(models.low_precision, lab)),
    ]
    if found := _first(trial, early) or (None if large else _size(lab, trial)) or _first(trial, late):
        return found
    if trial.judgement.symptom in NOT_NUMERICAL and lab.persists(trial, lab.run(lab.plain())):
        return _settled(Cause.UNEXPLAINED, trial, f"{went_wrong(trial)}, even on the plainest input.")
    tried = (Cause.NON_DETERMINISTIC, Cause.SIZE_THRESHOLD, *(cause for cause, _ in early + late))
    ending = "time ran out before the experiments did" if lab.out_of_time else "no experiment explains it"
    unexplained = _settled(Cause.UNEXPLAINED, trial, f"{went_wrong(trial)}, and {ending}.")
    return replace(unexplained, ruled_out=() if lab.out_of_time else tuple(dict.fromkeys(tried)))


def _settled(cause: Cause, trial: Trial, summary: str, covers: Callable[[Call], bool] = _never) -> Diagnosis:
    """A diagnosis whose evidence need not be taken again on a smaller case."""
    return Diagnosis(cause, trial, lambda each: summary, summary, covers)


def _repeated(trial: Trial) -> Trial:
    return replace(trial, call=replace(trial.call, repeats=4 if trial.result.fatal else 2 * models.REPEATS))


def _first(trial: Trial, experiments: list[tuple[Cause, Callable[[Trial], str]]]) -> Diagnosis | None:
    for cause, explain in experiments:
        if summary := explain(trial):
            if cause in _PERVASIVE:  # these were shown on other inputs, and hold for all
                return _settled(cause, trial, summary, lambda call: True)
            shared = cause in (Cause.ROW_DUPLICATION, Cause.BATCH_DEPENDENCE)
            return Diagnosis(
                cause, trial, explain, summary, (lambda call: batch_size(call.case) > 1) if shared else _never
            )
    return None


def _size(lab: Lab, trial: Trial) -> Diagnosis | None:
    if trial.call.hazard or not (edge := find_boundary(lab, trial)):
        return None
    if duplicated := _first(edge.trial, [(Cause.ROW_DUPLICATION, partial(models.row_duplication, lab))]):
        return duplicated

    def explain(each: Trial) -> str:
        return edge.sentence if each.call.case.sizes[edge.axis] == edge.bad else ""

    def covers(call: Call) -> bool:
        return edge.bad < edge.good or edge.bad < 10 or call.case.sizes[edge.axis] >= edge.bad

    return Diagnosis(Cause.SIZE_THRESHOLD, edge.trial, explain, edge.sentence, covers, axis=edge.axis)


def _comes_and_goes(lab: Lab, feature: Feature) -> Callable[[Trial], str]:
    def explain(trial: Trial) -> str:
        if feature.cause is Cause.REPEATED_LABELS and batch_size(trial.call.case) > 1:
            return ""  # a transition between two labels has no business with another sample
        if (without := feature.without(trial.call)) is None or not lab.cures(trial, without):
            return ""
        present = trial.call.layout if feature is _STRIDES else feature.present
        right = "runs correctly" if trial.judgement.symptom in NOT_NUMERICAL else "right"
        return f"{went_wrong(trial)} with {present}, and {right} with {feature.absent}."

    return explain


def also_needed(lab: Lab, diagnosis: Diagnosis) -> list[str]:
    """The other features without which a failure that is named for one feature goes away."""
    if not any(each.cause is diagnosis.cause for each in features(lab)) or diagnosis.trial.result.fatal:
        return []
    others = [each for each in features(lab) if each.cause is not diagnosis.cause]
    return [each.present for each in others if _comes_and_goes(lab, each)(diagnosis.trial)]


def _strip(lab: Lab, trial: Trial) -> Trial:
    """Take out every sample and every feature that the failure does not need."""

    def persists(other: Trial) -> bool:
        return lab.persists(trial, other) and other.ratio >= min(trial.ratio, 10) / 2

    for _ in range(2):
        before = trial = shrink(lab, trial, persists, samples_only=True)
        for feature in features(lab):
            if (without := feature.without(trial.call)) is not None and persists(other := lab.run(without)):
                trial = other
        if trial is before:
            break
    return trial


def _has_infinite_answer(trial: Trial) -> bool:
    return any(np.isinf(part.expected).any() for part in list(trial.parts.values())[:1])


def minimise(lab: Lab, diagnosis: Diagnosis, others: set[Cause]) -> Diagnosis:
    """Shrink, without slipping into another failure: same symptom, same evidence, no new hazard or suspect feature."""
    start = diagnosis.trial
    if start.call.label is not None:  # already tiny, and each further try would cost a process
        return diagnosis
    suspects = others | {Cause.INFEASIBLE, Cause.EMPTY_TARGET, Cause.TIES, Cause.PADDING}
    absent = [each for each in features(lab) if each.cause in suspects and not each.shows_in(start.call)]

    def holds(other: Trial) -> bool:
        same = (other.verdict, other.judgement.symptom) == (start.verdict, start.judgement.symptom)
        if not same or other.call.hazard not in ("", start.call.hazard) or other.ratio < min(start.ratio, 30):
            return False
        if _has_infinite_answer(other) > _has_infinite_answer(start):
            return False
        return not any(each.shows_in(other.call) for each in absent) and bool(diagnosis.explain(other))

    smallest = shrink(lab, start, holds)
    lab.allow(10)
    return replace(diagnosis, trial=smallest, summary=diagnosis.explain(smallest) or diagnosis.summary)
