"""The exact router in float64, and its rounding budget."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import HALVES, Array, require_memory, roundoff, storage_error
from ..core.exact_rows import ExactRows, Rows, row_numbers
from ..core.expectation import FLOAT32_MAX
from ..core.judge import Comparison, Exact, Terms
from ..core.measure import Part, Spacing, measure, measure_against
from ..core.result import Result
from ..core.verdict import Cause
from .case import Case
from .comparison import RoutingComparison, check_shapes, count_valid
from .gradient import EPSILON, factors, gradient, has_gradient, is_bounded
from .scoring import Scores, pick
from .selection import GroupContest, merit, merit_error, shortfall_budget, winners, without_masked


@dataclass(frozen=True, eq=False)
class ExactRouting(Exact):
    """`weights` and `ids` [rows, k], best first and lowest id first among equals; the scores `probs` [rows, experts].

    A row with NaN has no scores, nor a softmax's with +inf or nothing but -inf, and its weights are NaN.
    """

    case: Case = field(repr=False)
    ids: Array
    scores: Scores = field(repr=False)
    choosing: str = "float32"  # the coarsest dtype that the experts may be chosen in, whatever that of the logits

    @cached_property
    def probs(self) -> Array:
        return self.scores.at()

    @property
    def weights(self) -> Array:
        return self.at(self.ids, self.case.renormalize)[0]

    @property
    def weight_budget(self) -> Array:
        return self.at(self.ids, self.case.renormalize)[1]

    def gradient(self, upstream: Array) -> Array:
        """Of the logits [rows, experts], from that of every expert's weight, in the same shape."""
        chosen = pick(np.broadcast_to(np.asarray(upstream, float), self.case.gating.shape), self.ids)
        return gradient(self.scores, self.ids, chosen, roundoff(self.case.dtype), "")[0]

    @np.errstate(all="ignore")
    def at(self, ids: Array, renormalize: bool, unit: float | None = None, returned: str = "") -> tuple[Array, Array]:
        """The true weights of these experts [rows, k], and their budgets. `returned` is the weights' dtype.

        Renormalised, w = s / S has the errors b of s and of the terms of S, and k roundings: (b + w·Σb)/S + u·k·w.
        A scale is rounded and so is its product, and a half weight may be rounded before it as well as after.
        """
        case, unit = self.case, unit or roundoff(self.case.dtype)
        s = self.scores.rounded(ids, unit)
        weights, budget = s.value, s.error
        if renormalize:
            own = s.own
            if returned in HALVES and case.dtype not in HALVES:  # it may have been rounded before the division
                own = own + storage_error(s.value, returned)
            total = s.value.sum(1, keepdims=True)
            weights = self.scores.shares(ids)
            budget = (own + weights * own.sum(1, keepdims=True)) / total + unit * weights * ids.shape[1]
        if case.scale == 1:
            return weights, budget
        for half in {case.dtype, returned} & set(HALVES):
            budget = budget + storage_error(weights, half)
        return case.scale * weights, case.scale * (budget + 2 * unit * weights)

    def compare(self, result: Result, unit: float, terms: Terms) -> Comparison:
        """Ids are judged by their true scores, so ties may break either way and any order will do."""
        case = self.case
        check_shapes(case, result)
        (weights, given), returned = result.outputs, result.dtypes[0]
        valid = count_valid(given, case.experts)
        ranked = replace(self.scores, dtype=self.choosing)
        ids = without_masked(ranked, np.clip(given, 0, case.experts - 1).astype(np.int64), weights, unit)
        merits = merit(self.scores, ids)
        best_first = np.argsort(-merits, axis=1, kind="stable")
        weights, ids, merits = (pick(each, best_first) for each in (weights.astype(np.float64), ids, merits))

        void, invalid = np.isnan(merits[:, :1]), valid[:, None] < case.k
        best, stray, doubt = self._nearest_winners(ranked, ids, ~void[:, 0], unit)
        wanted = merit(self.scores, best)
        slack = shortfall_budget(wanted, *(merit_error(ranked, each, unit) for each in (best, ids)))
        chosen = np.where(invalid | stray, np.nan, merits)
        weight, conventions = self._weights(weights, ids, void, unit, returned)
        parts = {
            "weight": weight,
            "id": measure(chosen, np.where(void, 0, wanted), slack, Spacing(), np.where(void & ~invalid, np.nan, 1.0)),
        }
        if result.gradient:
            parts["grad"] = self._gradient(result, ids, invalid, unit)
        undefined = "no row has a softmax" if void.all() else ""
        found: dict[str, Any] = {"given": given, "valid": valid, "best": best, "stray": stray, "group_doubt": doubt}
        return RoutingComparison(parts, conventions, "", undefined, exact=self, ordered=ids, **found)

    def _nearest_winners(self, ranked: Scores, ids: Array, scored: Array, unit: float) -> tuple[Array, Array, Array]:
        """The winners within the groups that best explain these ids; the ids outside them; a group score's error."""
        best, stray, doubt = self.ids, np.zeros(ids.shape, bool), np.zeros(len(ids))
        if not self.case.grouping.exclude_some:
            return best, stray, doubt
        rows = np.flatnonzero(scored & (np.sort(ids) != np.sort(best)).any(1))
        if len(rows):
            scores, best = ranked.of_rows(rows), best.copy()
            contest = GroupContest.of(scores, ids[rows], unit)
            best[rows], stray[rows], doubt[rows] = winners(scores, contest.kept), contest.stray, contest.doubt.max(1)
        return best, stray, doubt

    @np.errstate(all="ignore")
    def _weights(
        self, observed: Array, ids: Array, void: Array, unit: float, returned: str
    ) -> tuple[Part, dict[Cause, str]]:
        """The chosen scores can all be tiny, so routers guard their sum S with an epsilon.

        That multiplies a row by a factor from S / (S + EPSILON) to 1, with S as low as its error allows. Tiny scores
        have large errors, but those only move weight from one expert to another. So no weight gets a budget above the
        sum of its row, and a row whose sum is off by over a quarter gets only a quarter of each weight.
        """
        case, spacing = self.case, Spacing.of(returned, self.case.dtype)
        expected, budget = self.at(ids, case.renormalize, unit, returned)
        expected, budget = np.nan_to_num(expected), np.nan_to_num(budget, nan=case.scale)  # 0 / 0, where S underflows
        counted = np.where(void, np.nan, 1.0)
        if not case.renormalize:
            return measure(observed, expected, budget, spacing, counted), {}
        shares = observed.sum(1, keepdims=True) / case.scale

        def judged(factor: Array | float) -> Part:
            most = np.where(np.abs(shares - factor) <= 0.25, case.scale, expected / 4)
            return measure(observed, expected * factor, np.minimum(budget, most), spacing, counted)

        if not (plain := judged(1.0)).outside:
            return plain, {}
        s = self.scores.rounded(ids, unit)
        lowest = (s.value - s.error).clip(0).sum(1, keepdims=True)
        factor = np.nan_to_num(np.nan_to_num(shares, nan=1).clip(lowest / (lowest + EPSILON), 1))
        guarded = judged(factor)
        if guarded.outside:  # a report should not show an epsilon in the expected value, unless that matters
            return (guarded if (expected * (1 - factor) > np.minimum(budget, expected / 4)).any() else plain), {}
        said = f"it adds an epsilon of up to {EPSILON:g} to the sum that it divides by"
        return guarded, {Cause.RENORMALIZATION: said}

    def _gradient(self, result: Result, ids: Array, invalid: Array, unit: float) -> Part:
        """At the kernel's own ids. Its budget follows the weights', so it never runs out before those do."""
        assert result.gradient
        (observed, dtype), returned = result.gradient, result.dtypes[0]

        bounded = is_bounded(self.scores, ids, unit)

        def exact(rows: Rows) -> tuple[Array, Array]:
            upstream = factors(row_numbers(rows, len(ids)), ids[rows])
            grad, budget = gradient(self.scores.of_rows(rows), ids[rows], upstream, unit, returned)
            return grad, np.where(bounded[rows], budget, FLOAT32_MAX)

        scale = np.where(has_gradient(self.scores, unit) & ~invalid, 1.0, np.nan)
        if result.weights:
            scale = scale * np.array(result.weights)[:, None]
        part = measure_against(observed, ExactRows(observed.shape, exact), Spacing.of(dtype, self.case.dtype), scale)
        return replace(part, coarse=False)


def reference(case: Case) -> ExactRouting:
    """Cap the logits, score them, add the bias, keep the best groups, take the k best, renormalise and scale."""
    require_memory(case.memory, f"the reference for gating of shape {list(case.gating.shape)}")
    scores = Scores.of(case)
    return ExactRouting(case, winners(scores), scores)
