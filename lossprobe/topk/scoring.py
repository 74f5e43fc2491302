"""From logits x [rows, experts] to the scores s that a router weighs by, and what rounding can do to those.

z is x after the soft cap and a bias on the logits. The errors are in arithmetic of roundoff u, and each
function's docstring derives its own.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.arrays import HALVES, Array, computable, own_roundoff, storage_error
from ..core.compiled import jit, largest, shifted_exp, threaded, total
from ..core.exact_rows import Rows
from .case import Case


class Rounded(NamedTuple):
    """Scores, with the error of each, and that of a factor which its whole row shares and a division removes."""

    value: Array
    own: Array
    shared: Array

    @property
    def error(self) -> Array:
        return self.own + self.shared


@dataclass(frozen=True, eq=False)
class Scores:
    """Of some rows of a case. Only the scores that are asked for are made. A row with none is NaN throughout."""

    case: Case
    x: Array
    z: Array
    top: Array  # [rows, 1]: the largest z
    log_sum: Array  # [rows, 1]: ln Σ exp(z - top)
    dtype: str  # if it is half, the errors allow for intermediates in it

    @staticmethod
    def of(case: Case) -> "Scores":
        z = computable(case.gating)
        if case.softcap:
            z = case.softcap * np.tanh(z.astype(np.float64) / case.softcap)
        if case.bias is not None and case.bias_on == "logits":
            with np.errstate(invalid="ignore"):
                z = z + case.bias.astype(np.float64)
        summaries = np.empty((2, len(z), 1))
        threaded(_summarise, len(z), z.size, z, summaries)
        return Scores(case, case.gating, z, summaries[0], summaries[1], case.dtype)

    def of_rows(self, rows: Rows) -> "Scores":
        return replace(self, x=self.x[rows], z=self.z[rows], top=self.top[rows], log_sum=self.log_sum[rows])

    @np.errstate(all="ignore")
    def at(self, ids: Array | None = None) -> Array:
        """s of these experts [rows, n], or of all, in float64."""
        z = pick(self.z, ids).astype(np.float64)
        if self.case.scoring == "softmax":
            return np.exp(z - self.top - self.log_sum)
        score = _FUNCTIONS[self.case.scoring]
        return np.where(np.isfinite(score(self.top)), score(z), np.nan)

    @np.errstate(all="ignore")
    def shares(self, ids: Array) -> Array:
        """s / Σs over these experts [rows, n]. Where even float64 underflows, s is a power of exp(z) to all digits."""
        s, z = self.at(ids), pick(self.z, ids).astype(np.float64)
        power = 0.5 if self.case.scoring == "sqrtsoftplus" else 1.0
        s = np.where(s.max(1, keepdims=True) < 1e-100, np.exp(power * (z - z.max(1, keepdims=True))), s)
        return s / s.sum(1, keepdims=True)

    @np.errstate(all="ignore")
    def rounded(self, ids: Array | None, unit: float) -> Rounded:
        """The same, with their errors."""
        case, s, z = self.case, self.at(ids), pick(self.z, ids).astype(np.float64)
        shift = self.logit_error(unit)
        if case.scoring == "softmax":
            own, shared = self._softmax_errors(z, s, unit)
            if shift is not None:  # each term grows by up to exp(δ), and their sum shrinks by as much
                own += s * np.expm1(pick(shift, ids))
                shared += (s + own) * (1 / (self.at() * np.exp(-shift)).sum(1, keepdims=True) - 1).clip(0)
            return Rounded(s, own, shared)
        own, score = _ERRORS[case.scoring](z, s, unit, self.dtype), _FUNCTIONS[case.scoring]
        if shift is not None:
            own += np.maximum(score(z + pick(shift, ids)) - s, s - score(z - pick(shift, ids)))
        return Rounded(s, own, np.zeros(s.shape))

    def logit_error(self, unit: float) -> Array | None:
        """δ, the error of each z; None if z is x.

        A cap c costs 4u·(|c·tanh| + c), since a tanh that is made of an exponential cancels near 0, and in half
        precision three roundings. A bias costs the rounding of itself and of the sum.
        """
        case, biased = self.case, self.case.bias is not None and self.case.bias_on == "logits"
        if not (case.softcap or biased):
            return None
        error = np.zeros(self.z.shape)
        if case.softcap:
            capped = case.softcap * np.abs(np.tanh(self.x.astype(np.float64) / case.softcap))
            error += 4 * unit * (capped + case.softcap) + 3 * half_roundoff(self.dtype) * capped
        if biased:
            error += sum_error(self, self.z, case.bias, unit)
        return error

    def _softmax_errors(self, z: Array, p: Array, unit: float) -> tuple[Array, Array]:
        """In the kernel's arithmetic, u·p·(16 + 3d + E + 2·|max|) with d = max - z, plus the smallest normal number.

        With half input of roundoff h, each step of the softmax may be half as well: d, its exp, ln p and p itself are
        rounded, h·p·(d + |ln p| + 2), and so are the sum's terms, the sum and its logarithm, h·p·(H + 2), where H is
        the row's entropy.
        """
        dtype, below = self.dtype, np.where(p > 0, self.top - z, 0)
        own = np.where(p > 0, unit * p * (3 * below + (16 + self.case.experts + 2 * np.abs(self.top))), 0)
        own += smallest_of(unit)
        if dtype not in HALVES:
            return own, np.zeros(p.shape)
        h, surprise = own_roundoff(dtype), np.where(p > 0, -np.log(p), 0)
        own += p * np.expm1(h * (below + surprise)) + storage_error(p, dtype, roundings=2)
        return own, h * p * (self._entropy + 2)

    @cached_property
    def _entropy(self) -> Array:
        """Of each row, [rows, 1]."""
        p = self.at()
        return -np.where(p > 0, p * np.log(p), 0).sum(1, keepdims=True)


def pick(array: Array, columns: Array | None) -> Array:
    """`take_along_axis` on the rows of a matrix, in a fraction of its time. None picks all."""
    return array if columns is None else array.take(columns + np.arange(0, array.size, array.shape[1])[:, None])


def half_roundoff(*dtypes: str) -> float:
    """h of the coarsest half dtype among these, or 0 if there is none."""
    return max((own_roundoff(dtype) for dtype in dtypes if dtype in HALVES), default=0.0)


def smallest_of(unit: float) -> float:
    """Below this, arithmetic of that roundoff may flush to zero."""
    return 2.0**-1020 if unit < 2.0**-24 else 2.0**-126


def sum_roundoff(scores: Scores, unit: float) -> float:
    """Of arithmetic on biased scores. It may be half only if the bias is half too, or there is none."""
    dtypes = scores.dtype, scores.case.dtypes.get("bias", scores.dtype)
    return unit + (half_roundoff(*dtypes) if set(dtypes) <= set(HALVES) else 0)


def sum_error(scores: Scores, biased: Array, bias: Array | None, unit: float) -> Array:
    """Of adding the bias: the sum is rounded, and so may a float64 bias be, to the arithmetic of the logits."""
    assert bias is not None
    error = sum_roundoff(scores, unit) * np.abs(biased) + unit * np.abs(bias.astype(np.float64))
    return np.nan_to_num(error, posinf=0)


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def sqrtsoftplus(z: Array) -> Array:
    return np.sqrt(np.logaddexp(0, z))


def sigmoid_error(z: Array, s: Array, unit: float, dtype: str) -> Array:
    """u·s·(16 + 3·|z|·(1 - s)) as 1 / (1 + exp(-z)), and 2u more as (tanh(z/2) + 1) / 2, whose sum cancels.

    With half input, the exponential, the sum and the quotient may be half.
    """
    error = unit * (s * (16 + 3 * np.abs(np.nan_to_num(z, posinf=0, neginf=0)) * (1 - s)) + 2)
    return error + storage_error(s, dtype, roundings=3) if dtype in HALVES else error


def sqrtsoftplus_error(z: Array, s: Array, unit: float, dtype: str) -> Array:
    """The softplus y = s² is off by e = u·(16y + 2), since 1 + exp(z) is rounded, and above 20 it may be taken for z.

    With half input, the exponential, y and s may be half.
    """
    y = s**2
    e = unit * (16 * y + 2) + np.where(z > 20, np.exp(-np.abs(z)), 0)
    if dtype in HALVES:
        e = e + storage_error(y, dtype, roundings=2)
    error = np.maximum(np.sqrt(y + e) - s, s - np.sqrt(np.maximum(y - e, 0)))
    return error + storage_error(s, dtype) if dtype in HALVES else error


_FUNCTIONS = {"sigmoid": sigmoid, "sqrtsoftplus": sqrtsoftplus}
_ERRORS = {"sigmoid": sigmoid_error, "sqrtsoftplus": sqrtsoftplus_error}


@jit
def _summarise(start: int, stop: int, z: Array, out: Array) -> None:
    spare = np.empty(z.shape[1])
    for row in range(start, stop):
        out[0, row, 0] = top = largest(z[row])
        shifted_exp(z[row], top, spare)
        out[1, row, 0] = math.log(total(spare)) if abs(top) < np.inf else np.nan
