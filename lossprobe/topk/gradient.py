"""A router's gradient with respect to its logits, and its budget. The choice of experts is held constant."""

import numpy as np

from ..core.arrays import HALVES, Array, smallest_normal
from .scoring import Rounded, Scores, half_roundoff, pick, sigmoid, sigmoid_error, smallest_of

EPSILON = 1e-6  # the most that a router may add to the sum that it divides by


def factors(rows: Array, ids: Array) -> Array:
    """The upstream gradient that `weighted_sum` gives, for rows [R] and ids [R, k]. It is exact in half precision."""
    return ((3 * rows[:, None] + 5 * ids) % 7 - 2.5) / 4


@np.errstate(all="ignore")
def gradient(scores: Scores, ids: Array, upstream: Array, unit: float, returned: str) -> tuple[Array, Array]:
    """Of Σ upstream·w, for the weights w [rows, k] of these ids; and its budget, for an upstream of at most 1.

    With D the sum of the chosen scores, the gradient of a chosen score is h = γ·a, or renormalised γ·(a - Σa·s/D)/D.
    Its two terms are at most H = γ, or 2γ/D. D enters three times, each with the relative error ρ of its terms and of
    an epsilon, and there are k + 8 roundings r: h is off by H·(3ρ + r·(k + 8)). The rest is the product rule.
    In half precision the intermediate terms may be half too, which adds 16 half roundoffs times H.
    """
    case, chosen = scores.case, scores.rounded(ids, unit)
    rounding = unit * (case.k + 8) + 8 * half_roundoff(case.dtype, returned)
    h, bound, doubt = case.scale * upstream, np.full((len(ids), 1), case.scale), np.zeros((len(ids), 1))
    if case.renormalize:
        total = chosen.value.sum(1, keepdims=True)
        h = (h - (h * chosen.value).sum(1, keepdims=True) / total) / total
        bound, doubt = 2 * bound / total, _doubt_of_sum(chosen)
    h_error = bound * (3 * doubt + 2 * rounding)

    if case.scoring == "softmax":
        grad, budget = _through_softmax(scores, ids, h, bound, h_error, unit)
    else:
        slope, slope_error = _slope(scores, ids, chosen, unit)
        grad = spread(h * slope, ids, case.experts)
        budget = spread(h_error * slope + (bound + h_error) * slope_error, ids, case.experts)
    if case.softcap:
        tanh, shift = np.tanh(scores.x.astype(np.float64) / case.softcap), scores.logit_error(unit)
        assert shift is not None
        slope_error = 2 * np.abs(tanh) * shift / case.softcap + rounding
        grad, budget = grad * (1 - tanh**2), budget * (1 - tanh**2) + (np.abs(grad) + budget) * slope_error
    flushed = max([smallest_of(unit), *(smallest_normal(each) for each in (case.dtype, returned) if each in HALVES)])
    return np.nan_to_num(grad), np.nan_to_num(budget + 4 * flushed * (1 + case.softcap), posinf=0)


@np.errstate(all="ignore")
def has_gradient(scores: Scores, unit: float) -> Array:
    """The rows [rows, 1] whose gradient is judged: those that have scores, but for the root of a softplus.

    That has an infinite slope at 0. So torch's own gradient is NaN in a row where any expert's softplus rounds to 0.
    """
    judged = ~np.isnan(scores.at(np.zeros((len(scores.z), 1), int)))
    if scores.case.scoring == "sqrtsoftplus":
        lowest = scores.rounded(scores.z.argmin(1, keepdims=True), unit)
        judged &= lowest.value > 2 * lowest.error
    return judged


@np.errstate(all="ignore")
def is_bounded(scores: Scores, ids: Array, unit: float) -> Array:
    """The rows [rows, 1] that do not divide by a sum which may have become 0. The others need only be finite."""
    if not scores.case.renormalize:
        return np.ones((len(ids), 1), bool)
    return _doubt_of_sum(scores.rounded(ids, unit)) < 0.2


def _doubt_of_sum(chosen: Rounded) -> Array:
    """ρ."""
    return (chosen.error.sum(1, keepdims=True) + EPSILON) / chosen.value.sum(1, keepdims=True)


def _through_softmax(
    scores: Scores, ids: Array, h: Array, bound: Array, h_error: Array, unit: float
) -> tuple[Array, Array]:
    """s·(h - Σh·s), for every expert."""
    every = scores.rounded(None, unit)
    s, error = every.value, every.error
    own, own_error = pick(s, ids), pick(error, ids)
    mass, mass_error = own.sum(1, keepdims=True), own_error.sum(1, keepdims=True)
    grad = s * -(h * own).sum(1, keepdims=True)
    budget = error * (bound * mass) + s * (h_error * mass + bound * mass_error)
    rows = np.arange(len(ids))[:, None]
    grad[rows, ids] += h * own
    budget[rows, ids] += bound * own_error + h_error * own
    return grad, budget


def _slope(scores: Scores, ids: Array, chosen: Rounded, unit: float) -> tuple[Array, Array]:
    """ds/dz at these ids, and its error: s·(1 - s) for a sigmoid, and sigmoid(z) / 2s for the root of a softplus."""
    s, error = chosen.value, chosen.error
    if scores.case.scoring == "sigmoid":
        return s * (1 - s), error
    z, shift = pick(scores.z, ids).astype(np.float64), scores.logit_error(unit)
    rise = sigmoid(z)
    rise_error = sigmoid_error(z, rise, unit, scores.case.dtype) + np.where(z > 20, np.exp(-np.abs(z)), 0)
    if shift is not None:
        rise_error += rise * np.expm1(pick(shift, ids))
    return rise / (2 * s), (rise + rise_error) / (2 * (s - error)) - rise / (2 * s)


def spread(values: Array, ids: Array, experts: int) -> Array:
    """[rows, experts], with 0 for those that were not chosen."""
    dense = np.zeros((len(ids), experts))
    np.put_along_axis(dense, ids, values, 1)
    return dense
