"""From logits x [rows, experts] to the scores that a router ranks, and the rounding error of those that are no softmax.

The errors are in arithmetic of roundoff u. docs/error-budget.md derives them.
"""

import numpy as np

from ..core.arrays import HALVES, Array, log_softmax, storage_error


def scores(x: Array, scoring: str) -> Array:
    """In float64. A row is NaN throughout if any of its scores is undefined."""
    with np.errstate(all="ignore"):
        if scoring == "softmax":
            return np.exp(log_softmax(x))
        s = np.exp(-np.logaddexp(0, -x)) if scoring == "sigmoid" else np.sqrt(np.logaddexp(0, x))
    return np.where(np.isfinite(s).all(1, keepdims=True), s, np.nan)


def sigmoid_error(x: Array, s: Array, unit: float, dtype: str) -> Array:
    """u·s·(16 + 3·|x|·(1 - s)) as 1 / (1 + exp(-x)), and 2u more as (tanh(x/2) + 1) / 2, whose sum cancels.

    With half input, the exponential, the sum and the quotient may be half.
    """
    error = unit * (s * (16 + 3 * np.abs(np.nan_to_num(x, posinf=0, neginf=0)) * (1 - s)) + 2)
    return error + storage_error(s, dtype, roundings=3) if dtype in HALVES else error


def sqrtsoftplus_error(x: Array, s: Array, unit: float, dtype: str) -> Array:
    """The softplus y = s² is off by e = u·(16y + 2), since 1 + exp(x) is rounded, and above 20 it may be taken for x.

    With half input, the exponential, y and s may be half.
    """
    y = s**2
    e = unit * (16 * y + 2) + np.where(x > 20, np.exp(-np.abs(x)), 0)
    if dtype in HALVES:
        e = e + storage_error(y, dtype, roundings=2)
    error = np.maximum(np.sqrt(y + e) - s, s - np.sqrt(np.maximum(y - e, 0)))
    return error + storage_error(s, dtype) if dtype in HALVES else error


ERRORS = {"sigmoid": sigmoid_error, "sqrtsoftplus": sqrtsoftplus_error}
IN_TORCH = {"softmax": "{}.softmax(1)", "sigmoid": "{}.sigmoid()", "sqrtsoftplus": "torch.nn.Softplus()({}).sqrt()"}
