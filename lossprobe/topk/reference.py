"""The exact top-k softmax in float64, and its rounding budget."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..core.arrays import HALVES, Array, computable, own_roundoff, require_memory, roundoff, storage_error
from ..core.compiled import jit, largest, shifted_exp, threaded, total
from ..core.judge import Comparison, Exact, Terms
from ..core.measure import Part, Spacing, measure
from ..core.result import Result
from ..core.verdict import Cause
from .case import Case
from .comparison import RoutingComparison, check_shapes, count_valid
from .scoring import ERRORS, scores

EPSILON = 1e-6  # the most that a router may add to the sum that it divides by


@dataclass(frozen=True, eq=False)
class ExactRouting(Exact):
    """`weights` and `ids` [rows, k], largest first and lowest id first among equals; `probs` [rows, experts].

    A row with NaN, +inf or nothing but -inf has no softmax, and its weights are NaN.
    """

    case: Case = field(repr=False)
    ids: Array
    _rows: Array = field(repr=False)  # [2, rows, 1]: the largest logit, and ln Σ exp(logit - largest)

    @cached_property
    def probs(self) -> Array:
        return scores(self.case.gating.astype(np.float64), self.case.scoring)

    def _probs_at(self, ids: Array) -> Array:
        if self.case.scoring != "softmax":
            return _pick(self.probs, ids)
        with np.errstate(all="ignore"):
            return np.exp(_pick(self.case.gating, ids) - self._rows[0] - self._rows[1])

    @property
    def weights(self) -> Array:
        return self.at(self.ids, self.case.renormalize)[0]

    @property
    def weight_budget(self) -> Array:
        return self.at(self.ids, self.case.renormalize)[1]

    def at(self, ids: Array, renormalize: bool, unit: float | None = None, returned: str = "") -> tuple[Array, Array]:
        """The true weights of these experts [rows, k], and their budgets. `returned` is the weights' dtype.

        Renormalised, w = p / S has the errors b of p and of the terms of S, and k roundings: (b + w·Σb)/S + u·k·w.
        """
        unit = unit or roundoff(self.case.dtype)
        with np.errstate(all="ignore"):
            p, own, shared = self._errors(ids, unit)
            if not renormalize:
                return p, own + shared
            if returned in HALVES and self.case.dtype not in HALVES:  # it may have been rounded before the division
                own = own + storage_error(p, returned)
            total = p.sum(1, keepdims=True)
            weights = p / total
            return weights, (own + weights * own.sum(1, keepdims=True)) / total + unit * weights * ids.shape[1]

    def _errors(self, ids: Array, unit: float) -> tuple[Array, Array, Array]:
        """p at these ids, its own error, and the error of a factor that the whole row shares and division removes.

        In the kernel's arithmetic, b = u·p·(16 + 3d + E + 2·|max|) with d = max - x, plus the smallest normal number.
        With half input of roundoff h, each step of the softmax may be half as well: d, its exp, ln p and p itself are
        rounded, h·p·(d + |ln p| + 2), and so are the sum's terms, the sum and its logarithm, h·p·(H + 2), where H is
        the row's entropy.
        """
        gating, dtype, p = self.case.gating, self.case.dtype, self._probs_at(ids)
        if error := ERRORS.get(self.case.scoring):
            return p, error(_pick(gating, ids).astype(np.float64), p, unit, dtype), np.zeros(p.shape)
        top = self._rows[0]
        below = np.where(p > 0, top - _pick(gating, ids), 0)
        smallest = 2.0**-1020 if unit < 2.0**-24 else 2.0**-126
        own = np.where(p > 0, unit * p * (16 + 3 * below + gating.shape[1] + 2 * np.abs(top)), 0) + smallest
        if dtype not in HALVES:
            return p, own, np.zeros(p.shape)
        h, surprise = own_roundoff(dtype), np.where(p > 0, -np.log(p), 0)
        own += p * np.expm1(h * (below + surprise)) + storage_error(p, dtype, roundings=2)
        return p, own, h * p * (self._entropy + 2)

    @cached_property
    def _entropy(self) -> Array:
        """Of each row, [rows, 1]."""
        return -np.where(self.probs > 0, self.probs * np.log(self.probs), 0).sum(1, keepdims=True)

    def compare(self, result: Result, unit: float, terms: Terms) -> Comparison:
        """Ids are judged by their true probabilities, so ties may break either way and any order will do."""
        case, experts = self.case, self.case.gating.shape[1]
        check_shapes(case, result)
        weights, given = result.outputs
        valid = count_valid(given, experts)
        ids = np.clip(given, 0, experts - 1).astype(np.int64)
        probs = self._probs_at(ids)
        best_first = np.argsort(-probs, axis=1, kind="stable")
        weights, ids, probs = (_pick(each, best_first) for each in (weights.astype(np.float64), ids, probs))

        void, invalid = np.isnan(probs[:, :1]), valid[:, None] < case.k
        spacing = Spacing.of(result.dtypes[0], case.dtype)
        expected, budget = map(_without_nan, self.at(ids, case.renormalize, unit, result.dtypes[0]))
        with np.errstate(all="ignore"):
            best, slack = map(_without_nan, self._errors(self.ids, unit)[:2])
        chosen = np.where(invalid, np.nan, probs)
        # Two experts can swap places if each is off by its own error, or if they round to the same weight.
        rounding = Spacing() if case.dtype in HALVES else spacing._replace(step=2 * spacing.step)
        parts = {
            "weight": measure(weights, expected, budget, spacing, np.where(void, np.nan, 1.0)),
            "id": measure(chosen, best, 2 * slack, rounding, np.where(void & ~invalid, np.nan, 1.0)),
        }
        conventions: dict[Cause, str] = {}
        if parts["weight"].outside and case.renormalize and case.scoring != "softmax":
            parts["weight"], conventions = self._allowing_for_small_sums(parts["weight"], ids, unit)
        undefined = "no row has a softmax" if void.all() else ""
        return RoutingComparison(parts, conventions, "", undefined, case=case, given=given, valid=valid, best=self.ids)

    def _allowing_for_small_sums(self, part: Part, ids: Array, unit: float) -> tuple[Part, dict[Cause, str]]:
        """Scores other than a softmax can all be tiny, so routers guard their sum S with an epsilon.

        That multiplies a row by a factor from S / (S + EPSILON) to 1. Where S is within its error of 0, any
        quotient is right.
        """
        with np.errstate(all="ignore"):
            total, error, _ = (each.sum(1, keepdims=True) for each in self._errors(ids, unit))
            scale = np.where(total > error, part.scale, np.nan)
            factor = np.nan_to_num(part.observed.sum(1, keepdims=True), nan=1).clip(total / (total + EPSILON), 1)
        plain = measure(part.observed, part.exact, part.allowed, part.spacing, scale)
        guarded = measure(part.observed, part.exact * factor, part.allowed, part.spacing, scale)
        if not plain.outside:
            return plain, {}
        return guarded, {
            Cause.RENORMALIZATION: f"it adds an epsilon of up to {EPSILON:g} to the sum that it divides by"
        }


def _pick(array: Array, columns: Array) -> Array:
    """`take_along_axis` on the rows of a matrix, in a fraction of its time."""
    return array.take(columns + np.arange(0, array.size, array.shape[1])[:, None])


def _without_nan(array: Array) -> Array:
    return array if np.isfinite(array).all() else np.nan_to_num(array)


@jit
def _rank(start: int, stop: int, x: Array, ids: Array, out: Array) -> None:
    """By insertion. A NaN is never chosen before a number."""
    k, spare = ids.shape[1], np.empty(x.shape[1])
    for row in range(start, stop):
        logits, best = x[row], ids[row]
        for expert in range(len(logits)):
            place, logit = min(expert, k), logits[expert]
            while place and logit == logit and not logits[best[place - 1]] >= logit:
                place -= 1
                if place + 1 < k:
                    best[place + 1] = best[place]
            if place < k:
                best[place] = expert
        out[0, row, 0] = top = largest(logits)
        shifted_exp(logits, top, spare)
        out[1, row, 0] = math.log(total(spare)) if abs(top) < np.inf else np.nan


def reference(case: Case) -> ExactRouting:
    """p = softmax(gating) over the experts, or the case's other scoring, and the ids of each row's k largest."""
    require_memory(case.memory, f"the reference for gating of shape {list(case.gating.shape)}")
    rows = len(case.gating)
    ids, summaries = np.empty((rows, case.k), np.int64), np.empty((2, rows, 1))
    threaded(_rank, rows, case.gating.size, computable(case.gating), ids, summaries)
    return ExactRouting(case, ids, summaries)
