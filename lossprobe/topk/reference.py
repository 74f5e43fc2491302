"""The exact top-k softmax in float64, its rounding budget, and the judgement of a kernel's answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Array, log_softmax, require_memory, roundoff
from ..operation import Call
from ..running.invoke import Result
from ..verdict import Judgement, Verdict, describe, measure, output_spacing
from .case import Case


@dataclass(frozen=True, eq=False)
class Exact:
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

    def at(self, ids: Array, renormalize: bool, unit: float | None = None) -> tuple[Array, Array]:
        """The true weights of these experts, and their budgets."""
        unit = unit or roundoff(self.case.dtype)
        scores, p = np.take_along_axis(self.case.gating, ids, 1), np.take_along_axis(self.probs, ids, 1)
        top = self.case.gating.max(1, keepdims=True).astype(np.float64)
        with np.errstate(all="ignore"):
            growth = 16 + 3 * (top - scores) + self.probs.shape[1] + 2 * np.abs(top)
            budget = np.where(p > 0, unit * p * growth, 0) + 2.0 ** (-1020 if unit < 2.0**-24 else -126)
            if not renormalize:
                return p, budget
            chosen = p.sum(1, keepdims=True)  # w = p / sum: the errors of p, of the sum's terms, and of k operations
            weights = p / chosen
            return weights, (budget + weights * budget.sum(1, keepdims=True)) / chosen + unit * weights * ids.shape[1]


def reference(case: Case) -> Exact:
    require_memory(memory(case), f"the reference for gating of shape {list(case.gating.shape)}")
    scores = case.gating.astype(np.float64)
    return Exact(case, np.argsort(-scores, axis=1, kind="stable")[:, : case.k].copy(), np.exp(log_softmax(scores)))


def memory(case: Case) -> float:
    return 48.0 * case.gating.size


def _shape_problem(case: Case, result: Result) -> str:
    shapes, wanted = [list(output.shape) for output in result.outputs], [len(case.gating), case.k]
    if shapes != [wanted, wanted]:
        return f"it returned shapes {', '.join(map(str, shapes))}, expected (weights, ids), each {wanted}"
    if "int" in result.dtypes[0] and "float" in result.dtypes[1]:
        return "it returned (ids, weights), expected (weights, ids)"
    return "" if np.array_equal(result.outputs[1], np.rint(result.outputs[1])) else "its ids are not whole numbers"


def judge(call: Call, exact: Exact, result: Result, options: Mapping[str, Any], unit: float) -> Judgement:
    """Ids are judged by their true probabilities, so ties may break either way and any order will do."""
    case = call.case
    if problem := _shape_problem(case, result):
        return Judgement(Verdict.WRONG, problem, symptom="shape")
    weights, given = result.outputs[0].astype(np.float64), result.outputs[1]
    ids = np.clip(given, 0, case.gating.shape[1] - 1).astype(np.int64)
    invalid = (ids != given).any(1) | (np.diff(np.sort(ids), axis=1) == 0).any(1)
    void = np.isnan(exact.probs).any(1)
    counted = np.where(void & ~invalid, np.nan, 1.0)[:, None]
    step, floor = output_spacing(weights, result.dtypes[0], case.dtype)
    best, allowed = np.nan_to_num(exact.at(exact.ids, False, unit))
    chosen = np.where(invalid[:, None], np.nan, -np.sort(-exact.at(ids, False)[0]))
    expected, budget = np.nan_to_num(exact.at(ids, case.renormalize, unit))
    if case.renormalize:  # in half precision, the weights were rounded before the division too
        budget = budget + step * expected + floor / np.maximum(best.sum(1, keepdims=True), 1e-300)
    parts = {
        "weight": measure(weights, expected, budget, (step, floor), np.where(void, np.nan, 1.0)[:, None]),
        "id": measure(chosen, best, 2 * allowed, (2 * step, 2 * floor), counted),
    }
    for name in ("id", "weight"):
        if parts[name].outside:
            rows, row = np.flatnonzero((parts[name].ratios > 1).any(1)).tolist(), parts[name].worst()[0][0]
            detail = describe(name, parts[name])
            if name == "id":
                wanted = "distinct ids in range" if invalid[row] else exact.ids[row, :16].tolist()
                detail = f"row {row} has ids {given[row, :16].astype(int).tolist()}, expected {wanted}"
            return Judgement(Verdict.WRONG, detail, parts, samples=tuple(rows), symptom=name)
    if void.all():
        return Judgement(Verdict.INCONCLUSIVE, "no row has a softmax", parts)
    return Judgement(Verdict.MATCH, "", parts)
