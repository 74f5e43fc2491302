"""What can be taken out of a top-k call, the wrong models that it may match, and simpler cases."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import HALVES, Array, rounded
from ..operation import Call, Feature, with_values
from ..verdict import Cause
from .case import Case


def _of_scores(remove: Callable[[Array], Array | None]) -> Callable[[Call], Call | None]:
    def without(call: Call) -> Call | None:
        scores = remove(call.case.gating.astype(float))
        return None if scores is None else replace(call, case=with_values(call.case, scores))

    return without


def _finite(x: Array) -> Array | None:
    lowest = x[np.isfinite(x)].min(initial=1)
    return None if np.isfinite(x).all() else np.where(np.isfinite(x), x, lowest * np.linspace(0.2, 0.9, x.shape[1]))


def _untied(x: Array) -> Array | None:
    if not (np.diff(np.sort(np.where(np.isfinite(x), x, np.nan))) == 0).any():
        return None
    return x + x.argsort(kind="stable").argsort() / x.shape[1] * 0.9


def _positive(x: Array) -> Array | None:
    """Shifted up to the same magnitude, so that a fault of range is not cured too."""
    finite = x[np.isfinite(x)]
    return x - finite.min() + max(-finite.max(), 0.5) if (finite <= 0).any() else None


def _moderate(x: Array) -> Array | None:
    if np.abs(x[np.isfinite(x)]).max(initial=0) <= 8:
        return None
    below = x - np.where(np.isfinite(x), x, -1e300).max(1, keepdims=True)
    return 4 + below * min(1, 3.5 / np.abs(below[np.isfinite(below)]).max(initial=1))


FEATURES = (
    Feature(Cause.NON_FINITE_INPUT, "-inf or NaN in a row", "finite values in its place", _of_scores(_finite)),
    Feature(
        Cause.RENORMALIZATION,
        "renormalize=True",
        "renormalize=False",
        lambda call: replace(call, case=replace(call.case, renormalize=False)) if call.case.renormalize else None,
    ),
    Feature(Cause.TIES, "equal scores", "the scores made distinct", _of_scores(_untied)),
    Feature(Cause.NEGATIVE_SCORES, "scores at or below zero", "the rows shifted above zero", _of_scores(_positive)),
    Feature(Cause.RANGE, "scores of large magnitude", "the scores rescaled to within 8 of zero", _of_scores(_moderate)),
)


def always_renormalises(lab: Any, trial: Any) -> str:
    case = trial.call.case
    if case.renormalize or trial.judgement.symptom != "weight":
        return ""
    other = Call(replace(case, renormalize=True))
    if lab.rejudge(trial, other).verdict != "match":
        return ""
    return "With renormalize=False the weights of each row sum to 1, as if it were True."


def ranks_rounded_scores(lab: Any, trial: Any) -> str:
    """The ids are right for the scores in a coarser dtype: here, and on close scores with nothing else odd."""
    if trial.judgement.symptom != "id":
        return ""
    close = 4 + np.random.default_rng(0).permuted(np.tile(np.arange(16), (32, 1)), axis=1) * 2.0**-10
    control = lab.run(Call(Case(close, 3)))
    for dtype in HALVES if control.judgement.symptom == "id" else ():
        judged = [
            lab.rejudge(each, Call(with_values(each.call.case, rounded(each.call.case.gating, dtype))))
            for each in (trial, control)
        ]
        if not any(each.parts["id"].outside for each in judged):
            return f"The ids are wrong for close scores, and are the right ones for the scores rounded to {dtype}."
    return ""


def drop_experts(case: Case) -> Iterator[Case]:
    experts = np.arange(case.gating.shape[1])
    halves = [experts[: len(experts) // 2], experts[len(experts) // 2 :]]
    for kept in halves + [np.delete(experts, one) for one in experts[:16]]:
        if len(kept) >= 2:
            yield replace(case, gating=case.gating[:, kept], k=min(case.k, len(kept)))


def lower_k(case: Case) -> Iterator[Case]:
    return (replace(case, k=k) for k in sorted({1, 2, case.k // 2, case.k - 1}) if 0 < k < case.k)


def simplify_values(case: Case) -> Iterator[Case]:
    x = case.gating.astype(float)
    ranks = 1 + (x[:, :, None] > x[:, None, :]).sum(2) if x.shape[1] <= 64 else x
    for simpler in (np.where(np.isfinite(x), ranks, x), *(np.round(x, decimals) for decimals in (-2, -1, 0, 1, 2))):
        yield with_values(case, simpler)


EXPLANATIONS = {Cause.RENORMALIZATION: always_renormalises, Cause.LOW_PRECISION: ranks_rounded_scores}
PASSES = (lower_k, drop_experts, simplify_values)
