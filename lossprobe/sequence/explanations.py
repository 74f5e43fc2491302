"""Experiments for causes that are more than one feature. Each returns its evidence, or "" if it does not hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import roundoff
from ..operation import Call, batch_size, seeded_case
from ..verdict import Cause, measure
from .case import edit, live, unpack
from .features import EVEN, move_blank


def gradient_scale(lab: Any, trial: Any) -> str:
    if trial.judgement.symptom != "grad" or not np.isfinite((part := trial.parts["grad"]).observed).all():
        return ""
    counted = np.broadcast_to(~np.isnan(part.scale), part.observed.shape)
    for reading in trial.exact.readings(roundoff(trial.call.case.dtype)):
        for form in reading.forms.values():
            exact, budget = form()
            expected, observed = (exact * part.scale)[counted], part.observed[counted]
            if np.count_nonzero(np.abs(expected) > 1e-3) < 2:
                continue
            factor = (expected * observed).sum() / (expected**2).sum()
            stands_out = abs(factor - 1) * np.abs(expected).max() > 4 * np.abs(observed - factor * expected).max()
            if stands_out and not measure(part.observed, exact, 2 * budget, part.spacing, part.scale * factor).outside:
                return f"The whole gradient is {factor:.6g} times the true one; the loss is right."
    return ""


def blank_is_last(lab: Any, trial: Any) -> str:
    case, last = trial.call.case, trial.call.case.values.shape[-1] - 1
    if (moved := move_blank(case, last)) is None or not lab.cures(trial, replace(trial.call, case=moved)):
        return ""
    return f"It is wrong with blank {case.blank}, and right with the classes rotated so that the blank is the last."


def padding(lab: Any, trial: Any) -> str:
    """Only the gradient in the padding is wrong, or the output follows the padding in either order of the batch."""
    case, mask = trial.call.case, live(trial.call.case)
    if (even := EVEN.without(trial.call)) is None or not lab.cures(trial, even):
        return ""
    wrong = trial.parts["grad"].ratios > 1 if trial.judgement.symptom == "grad" else None
    if wrong is not None and not np.moveaxis(wrong, case.batch_axis, 0)[mask].any():
        return "The gradient is not zero in the padding of a shorter sample; everything else is right."
    for ordered in (case, case.take(range(batch_size(case))[::-1])):
        values, targets, _, labels = unpack(ordered)
        noise = np.random.default_rng(0).standard_normal(values.shape) * ~live(ordered)[..., None]
        other = (case.blank + 1 + (targets == (case.blank + 1) % values.shape[-1])) % values.shape[-1]
        targets = np.where(np.arange(targets.shape[1]) < labels[:, None], targets, other)
        first, second = (
            lab.run(Call(each)) for each in (ordered, edit(ordered, values=values + noise, targets=targets))
        )
        if not lab.differ(first, second):
            return ""
    return "The output changes when only the padding of a shorter sample does; with equal lengths it is right."


def _gaps(lab: Any, distribution: str) -> dict[int, float] | None:
    """By frames, how much too high the loss is where it fails. None if anything speaks against pruning."""
    gaps = {}
    for frames, kind in ((3, "uniform"), (30, distribution), (100, distribution), (300, distribution)):
        runs = [lab.run(Call(lab.op.generate(1, frames, 12, max(frames // 5, 1), kind, seed))) for seed in range(4)]
        if not all("loss" in run.parts for run in runs):
            return None
        losses = [run.parts["loss"] for run in runs]
        gap, budget = np.array(
            [(np.ravel(loss.observed - loss.expected), np.ravel(loss.budgets)) for loss in losses]
        ).T[0]
        failed = any(run.failed for run in runs)
        if not np.isfinite(gap).all() or (gap < -budget).any() or (frames == 3 and failed):
            return None
        if failed and gap.mean() > budget.mean() / 4:
            gaps[frames] = gap.mean()
    return gaps


def pruning(lab: Any, trial: Any) -> str:
    """Paths are missing: too high a loss, more so on longer input, unless one path dominates or there are few."""
    if not trial.parts or trial.call.hazard or batch_size(trial.call.case) > 1:
        return ""
    if (
        not trial.judgement.conventions
        and (trial.parts["loss"].observed < trial.exact.loss - trial.parts["loss"].budgets).any()
    ):
        return ""
    gaps = _gaps(lab, "softmax:2")
    if gaps is not None and len(gaps) < 2:  # a wide beam loses little, which only a low loss leaves room to see
        gaps = _gaps(lab, "peaked:8")
    if gaps is None or len(gaps) < 2 or gaps[max(gaps)] < 1.5 * gaps[min(gaps)]:
        return ""
    sharp = seeded_case(lab.op.name, batch=1, classes=12, labels=60, frames=300)
    control = lab.run(Call(edit(sharp, sharp.values.ndim == 3, values=unpack(sharp)[0] * 3)))
    if "loss" not in control.parts or control.parts["loss"].outside:
        return ""
    measured = ", ".join(f"{gap:.2g} at {frames} frames" for frames, gap in gaps.items())
    return f"The loss is never too low, and too high by {measured}; it is right when one path dominates."


EXPLANATIONS = {
    Cause.PRUNING: pruning,
    Cause.PADDING: padding,
    Cause.BLANK_INDEX: blank_is_last,
    Cause.GRADIENT_SCALE: gradient_scale,
}
