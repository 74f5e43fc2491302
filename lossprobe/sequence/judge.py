"""Judging a loss and its gradient, under every legitimate convention."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..operation import Call
from ..running.invoke import Result
from ..verdict import Cause, Judgement, Part, Verdict, describe, measure, output_spacing
from .case import unpack

SENTINEL = 1e4
FLOOR = 1e-4  # an occupancy below this is held to the absolute error of one this large


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to take the input: its losses, their budgets, and each form of the gradient with its budget."""

    loss: Array
    budget: Array
    forms: Mapping[str, Callable[[], tuple[Array, Array]]]
    convention: Cause | None = None


@dataclass(frozen=True, eq=False)
class _Fit:
    reading: Reading
    loss: Part
    scale: Array  # of each sample's gradient; NaN where any gradient will do
    notes: dict[Cause, str]


def gradient_terms(budget: Array, steps: Array) -> Array:
    """For each sample: the relative error of an occupancy, and its absolute error. See docs/error-budget.md.

    An error of B in a log-probability multiplies the probability by up to exp(B). And a backward pass that takes one
    branch's share as 1 minus the other's, as k2's does, leaks the error of a single step into unlikely branches.
    """
    return np.array([np.expm1(np.minimum(budget, 100)), 2 * budget / (steps + 4)])


def _reductions(call: Call, exact: Any, scalar: bool, asked: str | None) -> Iterator[tuple[Array, str]]:
    """Weights of the samples' losses, each with the convention that it stands for ("" if it was asked for)."""
    _, _, frames, labels = unpack(call.case)
    batch, ones = len(frames), np.ones(len(frames))
    if scalar == (asked in ("sum", "mean")):
        yield exact.mean_weights if asked == "mean" else ones, ""
    if asked not in (None, "mean"):
        return
    lengths = {"target length": np.maximum(labels, 1), "number of frames": np.maximum(frames, 1)}
    lengths |= {"target length, even if that is 0": labels, "target length plus one": labels + 1}
    if scalar:
        yield ones, "summed over the batch"
    yield ones / batch, "divided by the batch size"
    for name, length in lengths.items():
        yield 1 / length, f"divided by the {name}"
        if scalar:
            yield 1 / length / batch, f"divided by the {name}, then averaged"
            yield ones / max(length.sum(), 1), f"divided by the total {name}"


def _fit_loss(
    observed: Array, reading: Reading, weights: Array, void: Array, spacing: tuple[float, float], zeroed: bool
) -> _Fit:
    """Infeasible samples are expected to hold whichever legitimate value the output shows."""
    infeasible = (reading.loss == np.inf) & ~void
    expected, budget = reading.loss * weights, np.where(infeasible | void, 0, reading.budget * weights)
    scale = np.where(infeasible | void | np.isinf(weights), np.nan, weights)
    counted = np.where(void, np.nan, 1.0)
    if observed.ndim:
        zero = infeasible & ((observed == 0) | zeroed)
        large = infeasible & ~zero & np.isfinite(observed) & (observed > SENTINEL * weights)
        expected = np.where(zero, 0, np.where(large, observed, expected))
    else:
        feasible_sum = expected[~infeasible].sum()
        budget = budget.sum() + budget.max() * len(budget)  # the sum is rounded too
        large = infeasible & np.isfinite(observed) & (observed - feasible_sum > SENTINEL * weights.min()) & (not zeroed)
        zero = infeasible & ~large & (np.isfinite(observed) | zeroed)
        expected = observed if large.any() else feasible_sum if zero.any() else expected.sum()
        counted = counted.sum() / len(counted)
    if spacing[0] == 2.0**-10:  # float16 cannot hold a larger loss
        expected = np.where((expected > 65504) & (observed == np.inf), np.inf, expected)
    counted = np.where(np.isnan(expected), np.nan, counted)
    budget = np.nan_to_num(budget, posinf=0)
    notes = {reading.convention: "it applies a softmax to its input"} if reading.convention else {}
    if zero.any() and not zeroed:
        notes[Cause.ZERO_INFINITY] = "an infeasible sample gets a loss of 0 and no gradient"
    if large.any():
        notes[Cause.SENTINEL] = f"an infeasible sample gets a finite loss, {np.max(observed * large):.6g}, for inf"
    part = measure(observed, np.asarray(expected, float), np.asarray(budget, float), spacing, counted)
    return _Fit(reading, part, np.where(zero, 0, scale), notes)


def _fit_losses(call: Call, exact: Any, result: Result, options: Mapping[str, Any], unit: float) -> Iterator[_Fit]:
    """Every reading and reduction that explains the loss, plainest first; failing that, the nearest one."""
    observed = result.outputs[0].astype(np.float64)
    spacing = output_spacing(observed, result.dtypes[0], call.case.dtype)
    misses, found = [], False
    for weights, reduction in _reductions(call, exact, not observed.ndim, options.get("reduction")):
        for reading in exact.readings(unit):
            fit = _fit_loss(observed, reading, weights, exact.void, spacing, bool(options.get("zero_infinity")))
            if reduction:
                fit.notes[Cause.REDUCTION] = f"the loss is {reduction}"
            if fit.loss.outside:
                misses.append(fit)
            else:
                found = True
                yield fit
    if misses and not found:
        # A convention is the nearest only if it explains more samples, or comes a hundred times closer.
        yield min(misses, key=lambda fit: (fit.loss.outside, fit.loss.error * 100 ** len(fit.notes)))


def _fit_gradient(call: Call, result: Result, fit: _Fit) -> Iterator[tuple[str, Part]]:
    observed, case = result.outputs[1], call.case
    scale = fit.scale * (1 if result.weights is None else np.array(result.weights))
    scale = scale.reshape([-1 if axis == case.batch_axis else 1 for axis in range(observed.ndim)])
    spacing = output_spacing(observed, result.dtypes[1], case.dtype)
    for form, compute in fit.reading.forms.items():
        yield form, measure(observed, *compute(), spacing, scale)


def _shape_problem(call: Call, result: Result, asked: str | None) -> str:
    shape, (loss, *rest) = call.case.values.shape, result.outputs
    batch = shape[call.case.batch_axis]
    allowed: list[tuple[int, ...]] = [()] if asked in ("sum", "mean") else [(batch,)] if asked else [(batch,), ()]
    if loss.shape not in allowed:
        return f"the loss has shape {list(loss.shape)}, expected {list(allowed[0])}"
    if rest and rest[0].shape != shape:
        return f"the gradient has shape {list(rest[0].shape)}, expected {list(shape)}"
    return f"it returned {len(result.outputs)} values, expected a loss or (loss, grad)" if rest[1:] else ""


def _best_fit(call: Call, result: Result, fits: Iterator[_Fit]) -> tuple[_Fit, str, Part | None]:
    """The first that holds. One that only just holds may do so by luck, so then the next reading is tried too."""
    misses = []
    close: list[tuple[float, _Fit, str, Part | None]] = []
    for fit in fits:
        if close and len(fit.notes) > len(close[0][1].notes):
            break
        for form, part in _fit_gradient(call, result, fit) if result.outputs[1:] else [("", None)]:
            if part and part.outside:
                misses.append((fit, form, part))
                continue
            ratio = np.fmax(fit.loss.ratio, part.ratio if part else 0)
            if not ratio > 0.5:
                return fit, form, part
            close.append((ratio, fit, form, part))
            break
    if close:
        return min(close, key=lambda each: each[0])[1:]
    return min(misses, key=lambda miss: (len(miss[0].notes), miss[2].outside, miss[2].mean_error))


def judge(call: Call, exact: Any, result: Result, options: Mapping[str, Any], unit: float) -> Judgement:
    if problem := _shape_problem(call, result, options.get("reduction")):
        return Judgement(Verdict.WRONG, problem, symptom="shape")
    with np.errstate(all="ignore"):
        fit, form, gradient = _best_fit(call, result, _fit_losses(call, exact, result, options, unit))
    parts = {"loss": fit.loss} | ({"grad": gradient} if gradient else {})
    for name, part in parts.items():
        if part.outside:
            axis = call.case.batch_axis if name == "grad" else 0
            wrong = np.moveaxis(np.atleast_1d(part.ratios > 1), axis, 0)
            samples = tuple(np.flatnonzero(wrong.reshape(len(wrong), -1).any(1)).tolist())
            return Judgement(Verdict.WRONG, describe(name, part), parts, fit.notes, form, samples, name)
    verdict, notes = Verdict.CONVENTION if fit.notes else Verdict.MATCH, list(fit.notes.values())
    if (exact.void | np.isinf(exact.loss)).all():
        verdict = Verdict.INCONCLUSIVE
        notes.insert(0, "no sample has a defined, finite loss" if exact.void.any() else "every sample is infeasible")
    elif gradient and gradient.coarse:
        verdict = Verdict.INCONCLUSIVE
        precision = "float64" if call.case.dtype == "float64" else "float32"
        notes.insert(0, f"{precision} has run out: the gradient is off by {gradient.error:.2g}, yet inside its budget")
    if not gradient:
        notes.append("forward only: the loss has no gradient")
    return Judgement(verdict, "; ".join(notes), parts, fit.notes, form)
