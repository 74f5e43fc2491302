"""Experiments for causes that are more than one feature. Each returns its evidence, or "" if it does not hold."""

from typing import cast

import numpy as np

from ..core.call import Call
from ..core.checks import Experimenter, Explanation, Rank, Reach
from ..core.measure import measure
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import SequenceCase
from .exact import LossComparison
from .features import BLANK_NOT_LAST, UNEQUAL_LENGTHS


def gradient_scale(experiments: Experimenter, trial: Trial) -> str:
    """One factor, fitted by least squares, brings the whole gradient inside twice its budget."""
    if not trial.failure.in_gradient:
        return ""
    part = trial.parts["grad"]
    if not np.isfinite(part.observed).all():
        return ""
    counted = np.broadcast_to(~np.isnan(part.scale), part.observed.shape)
    for reading in trial.exact.readings(trial.unit):
        for compute in reading.forms.values():
            exact, budget = compute().whole
            expected, observed = (exact * part.scale)[counted], part.observed[counted]
            if np.count_nonzero(np.abs(expected) > 1e-3) < 2:
                continue
            factor = (expected * observed).sum() / (expected**2).sum()
            stands_out = abs(factor - 1) * np.abs(expected).max() > 4 * np.abs(observed - factor * expected).max()
            if stands_out and not measure(part.observed, exact, 2 * budget, part.spacing, part.scale * factor).outside:
                size = f"{factor:.6g} times the true one" if factor else "zero"
                return f"The whole gradient is {size}; the loss is right."
    return ""


def loss_reduced_alone(experiments: Experimenter, trial: Trial) -> str:
    """The gradient is that of the true loss, and the loss is divided. A ragged batch tells by what."""
    comparison = trial.judgement.comparison
    if not (isinstance(comparison, LossComparison) and comparison.reduced_alone()):
        return ""
    ragged = cast(SequenceCase, trial.call.case.operation.generate(3, 11, 6, 4, "peaked:3", repeats=0))
    control = experiments.run(Call(ragged.resize([11, 7, 9], [4, 2, 1]))).judgement.comparison
    if not (isinstance(control, LossComparison) and (losses := control.reduced_alone())):
        return ""
    return f"T{control.conventions[Cause.REDUCTION][1:]} ({losses}), and the gradient is not."


def blank_is_last(experiments: Experimenter, trial: Trial) -> str:
    """The kernel takes the last class for the blank, whatever it is told."""
    moved = BLANK_NOT_LAST.without(trial.call)
    if moved is None or not experiments.cures(trial, moved):
        return ""
    blank = cast(SequenceCase, trial.call.case).blank
    return f"It is wrong with blank {blank}, and right with the classes rotated so that the blank is the last."


def no_columns(experiments: Experimenter, trial: Trial) -> str:
    """An empty target is right as long as the tensor of targets is not empty too."""
    case = cast(SequenceCase, trial.call.case)
    if case.targets.shape[1] or not experiments.cures(trial, trial.call.on(case.padded(0, 1))):
        return ""
    wrong, right = trial.failure.complaint, trial.failure.relief
    return f"{wrong} when every target is empty and their tensor has width 0, and {right} with a column of padding."


def non_finite_padding(experiments: Experimenter, trial: Trial) -> str:
    """All that is not finite lies in the padding."""
    case = cast(SequenceCase, trial.call.case)
    spoilt = ~np.isfinite(case.scores)
    if not spoilt.any() or spoilt[case.live].any():
        return ""
    if not experiments.cures(trial, trial.call.on(case.edit(np.where(spoilt, 0, case.scores)))):
        return ""
    return f"{trial.failure.complaint} with -inf or NaN in the padding, and {trial.failure.relief} with zeros there."


def padding(experiments: Experimenter, trial: Trial) -> str:
    """Only the gradient in the padding is wrong, or the output follows the padding in either order of the batch."""
    case, even = cast(SequenceCase, trial.call.case), UNEQUAL_LENGTHS.without(trial.call)
    if even is None or not experiments.cures(trial, even):
        return ""
    if trial.failure.in_gradient:
        wrong = np.moveaxis(trial.parts["grad"].ratios > 1, case.batch_axis, 0)
        if not wrong[case.live].any():
            return "The gradient is not zero in the padding of a shorter sample; everything else is right."
    for ordered in (case, case.take(reversed(range(case.batch_size)))):
        before, after = experiments.run(Call(ordered)), experiments.run(Call(_with_other_padding(ordered)))
        if not before.differs_from(after):
            return ""
    return "The output changes when only the padding of a shorter sample does; with equal lengths it is right."


def _with_other_padding(case: SequenceCase) -> SequenceCase:
    noise = np.random.default_rng(0).standard_normal(case.scores.shape) * ~case.live[..., None]
    first, second = (case.blank + 1) % case.classes, (case.blank + 2) % case.classes
    filler = np.where(case.targets == first, second, first)
    return case.edit(case.scores + noise, targets=np.where(case.labelled, case.targets, filler))


def pruning(experiments: Experimenter, trial: Trial) -> str:
    """Paths are missing: too high a loss, more so on longer input, unless one path dominates or there are few."""
    case = trial.call.case
    if not trial.parts or trial.call.risky or case.batch_size > 1:
        return ""
    loss = trial.parts["loss"]
    if not trial.conventions and (loss.observed < trial.exact.loss - loss.budgets).any():
        return ""
    gaps = _gaps(experiments, trial, "softmax:2")
    if gaps is not None and len(gaps) < 2:  # a wide beam loses little, which only a low loss leaves room to see
        gaps = _gaps(experiments, trial, "peaked:8")
    if gaps is None or len(gaps) < 2 or gaps[max(gaps)] < 1.5 * gaps[min(gaps)]:
        return ""
    sharp = cast(SequenceCase, case.operation.plain_case({"batch": 1, "classes": 12, "labels": 60, "frames": 300}))
    control = experiments.run(Call(sharp.edit(sharp.scores * 3, renormalise=sharp.takes_log_probs)))
    if "loss" not in control.parts or control.parts["loss"].outside:
        return ""
    measured = ", ".join(f"{gap:.2g} at {frames} frames" for frames, gap in gaps.items())
    return f"The loss is never too low, and too high by {measured}; it is right when one path dominates."


def _gaps(experiments: Experimenter, trial: Trial, distribution: str) -> dict[int, float] | None:
    """By frames, how much too high the loss is where it fails. None if anything speaks against pruning."""
    generate, gaps = trial.call.case.operation.generate, {}
    for frames, kind in ((3, "uniform"), (30, distribution), (100, distribution), (300, distribution)):
        runs = [experiments.run(Call(generate(1, frames, 12, max(frames // 5, 1), kind, seed))) for seed in range(4)]
        if not all("loss" in run.parts for run in runs):
            return None
        losses = [run.parts["loss"] for run in runs]
        gap = np.array([(loss.observed - loss.expected).item() for loss in losses])
        budget = np.array([loss.budgets.item() for loss in losses])
        failed = any(run.failed for run in runs)
        if not np.isfinite(gap).all() or (gap < -budget).any() or (frames == 3 and failed):
            return None
        if failed and gap.mean() > budget.mean() / 4:
            gaps[frames] = gap.mean()
    return gaps


EXPLANATIONS = (
    Explanation(Cause.GRADIENT_SCALE, loss_reduced_alone, Rank.BEFORE_FEATURES, Reach.ALWAYS),
    Explanation(Cause.PRUNING, pruning, Rank.BEFORE_FEATURES, Reach.ANY_INPUT),
    Explanation(Cause.EMPTY_TARGET, no_columns, Rank.BEFORE_FEATURES),
    Explanation(Cause.NON_FINITE_INPUT, non_finite_padding, Rank.BEFORE_FEATURES),
    Explanation(Cause.PADDING, padding),
    Explanation(Cause.BLANK_INDEX, blank_is_last),
    # A gradient of 0 beyond some size fits one factor too.
    Explanation(Cause.GRADIENT_SCALE, gradient_scale, Rank.AFTER_SIZES, Reach.ALWAYS),
)
