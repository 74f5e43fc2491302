"""The terms of a gradient's budget that both losses have. Each reference.py has its whole formulas.

With half logits, a loss also gets Σ γ·δ: every log-probability on a path may be rounded, at worst in one direction.
"""

import numpy as np

from ..core.arrays import Array, own_roundoff, storage_error

FLOOR = 1e-4  # an occupancy below this is held to the absolute error of one this large


def gradient_terms(budget: Array, steps: Array) -> Array:
    """[F, K], each [N]: the relative and the absolute error of an occupancy, from the loss budget B of n steps.

    F = expm1(B), since an error of B in a log-probability multiplies the probability by up to exp(B).
    K = 2B / (n + 4): a backward pass that takes one branch's share as 1 minus the other's, as k2's does, leaks the
    error of a single step into unlikely branches. Without K, such errors of about 1e-5 reach 90 times the budget.
    """
    return np.array([np.expm1(np.minimum(budget, 100)), 2 * budget / (steps + 4)])


def half_log_prob_error(log_probs: Array, dtype: str) -> Array:
    """δ = 2h·|ln p| + min(h, |ln p|): the error of a log-softmax that is taken in a half dtype of roundoff h.

    x - max and the logarithm of the sum, which add up to |ln p|, are rounded, and so is their difference. Rounding
    the sum itself, which is at least 1, moves its logarithm by at most h, and by no more than that logarithm.
    """
    size, h = np.minimum(np.abs(np.nan_to_num(log_probs)), 1e30), own_roundoff(dtype)
    return 2 * h * size + np.minimum(h, size)


def half_occupancy_error(occupancy: Array, errors: Array, dtype: str) -> Array:
    """The error of each occupancy γ of one sample, whose log-probabilities are off by up to `errors`.

    Different log-probabilities round independently, so the log-odds of passing through a place move by about
    Δ = sqrt(Σ γ·δ²), and by δ(ln γ) more for the detour that reaches it. That changes γ by γ·(1 - γ)·expm1(Δ).
    """
    with np.errstate(divide="ignore"):
        detour = half_log_prob_error(np.log(occupancy.clip(FLOOR, 1)), dtype)
    shift = np.sqrt((occupancy * errors**2).sum()) + detour
    return occupancy * np.abs(1 - occupancy) * np.expm1(np.minimum(shift, 100))


def half_term_error(term: Array, dtype: str) -> Array:
    """Each term of a gradient may be rounded twice before they are subtracted: as it is made, and as it is scaled.

    torchaudio's CUDA kernel rounds before it subtracts.
    """
    return storage_error(term, dtype, roundings=2)
