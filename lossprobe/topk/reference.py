"""The exact top-k softmax in float64, and its rounding budget."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..core.arrays import HALVES, Array, own_roundoff, require_memory, roundoff, storage_error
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
    probs: Array = field(repr=False)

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
        gating, dtype, p = self.case.gating, self.case.dtype, np.take_along_axis(self.probs, ids, 1)
        if error := ERRORS.get(self.case.scoring):
            return p, error(np.take_along_axis(gating, ids, 1).astype(np.float64), p, unit, dtype), np.zeros(p.shape)
        top = gating.max(1, keepdims=True).astype(np.float64)
        below = np.where(p > 0, top - np.take_along_axis(gating, ids, 1), 0)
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
        best_first = np.argsort(-np.take_along_axis(self.probs, ids, 1), axis=1, kind="stable")
        weights = np.take_along_axis(weights.astype(np.float64), best_first, 1)
        ids = np.take_along_axis(ids, best_first, 1)

        void, invalid = np.isnan(self.probs).any(1, keepdims=True), valid[:, None] < case.k
        spacing = Spacing.of(result.dtypes[0], case.dtype)
        expected, budget = np.nan_to_num(self.at(ids, case.renormalize, unit, result.dtypes[0]))
        with np.errstate(all="ignore"):
            best, slack, _ = np.nan_to_num(self._errors(self.ids, unit))
        chosen = np.where(invalid, np.nan, np.take_along_axis(self.probs, ids, 1))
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


def reference(case: Case) -> ExactRouting:
    """p = softmax(gating) over the experts, or the case's other scoring, and the ids of each row's k largest."""
    require_memory(case.memory, f"the reference for gating of shape {list(case.gating.shape)}")
    logits = case.gating.astype(np.float64)
    ids = np.argsort(-logits, axis=1, kind="stable")[:, : case.k].copy()
    return ExactRouting(case, ids, scores(logits, case.scoring))
