"""Which experts win, and which others a kernel may choose for rounding alone.

They are ranked by c, which is the score plus any selection bias. A group's score is the sum of its best few c.
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.compiled import jit, threaded
from .case import Groups
from .scoring import Scores, pick, smallest_of, sum_error, sum_roundoff


def winners(scores: Scores, kept: Array | None = None) -> Array:
    """The ids [rows, k], best first and lowest id first among equals, from the best groups or those `kept` [rows, G].

    Without a bias they are ranked by their logits, which still differ where the scores round to the same number.
    """
    case, groups = scores.case, scores.case.grouping
    order = scores.z if case.selection_bias is None else merit(scores)
    if groups.exclude_some:
        if kept is None:
            kept = best_groups(merit(scores) if case.selection_bias is None else order, groups)
        order = np.where(kept.repeat(case.experts // groups.count, 1), order, np.nan)
    return _best(order, case.k)


def merit(scores: Scores, ids: Array | None = None) -> Array:
    """c of these experts, or of all."""
    bias = scores.case.selection_bias
    if bias is None:
        return scores.at(ids)
    return scores.at(ids) + (bias if ids is None else bias[ids])


def merit_error(scores: Scores, ids: Array | None, unit: float) -> Array:
    """The error of c."""
    case, s = scores.case, scores.rounded(ids, unit)
    error = s.own
    if (bias := case.selection_bias) is not None:  # beside it, a factor that the scores share does change their order
        error = error + s.shared + sum_error(scores, merit(scores, ids), bias if ids is None else bias[ids], unit)
    return error


def group_scores(c: Array, groups: Groups) -> Array:
    """[rows, G]."""
    members = c.reshape(len(c), groups.count, -1)
    return members.max(2) if groups.top == 1 else np.sort(members)[..., -groups.top :].sum(2)


def best_groups(c: Array, groups: Groups) -> Array:
    """A mask [rows, G]."""
    return _mask(_best(group_scores(c, groups), groups.kept), groups.count)


def shortfall_budget(best: Array, best_error: Array, chosen_error: Array) -> Array:
    """How far the j-th best c that a kernel chose may lie below the true j-th best, each [rows, k].

    If it is lower, it has beaten one of the true best j. That one's c, less its error, is within this one's reach.
    """
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(best - np.minimum.accumulate(best - best_error, axis=1) + chosen_error, posinf=0)


@dataclass(frozen=True, eq=False)
class GroupContest:
    """For a kernel's ids, the groups that it may have kept, each [rows, G] or [rows, k]."""

    kept: Array  # groups that explain the ids, if there are any; otherwise the best
    stray: Array  # the ids outside those
    doubt: Array  # the error of each group's score

    @staticmethod
    @np.errstate(invalid="ignore")
    def of(scores: Scores, ids: Array, unit: float, counted: Array | bool = True) -> "GroupContest":
        """A near-tie of groups changes several ids at once, so any groups that are best within rounding will do.

        A group's score has the errors of its terms, plus one rounding for each addition.
        Only the ids that are `counted` have to lie in those groups.
        """
        case, groups = scores.case, scores.case.grouping
        c, error = merit(scores), merit_error(scores, None, unit)
        rounding = sum_roundoff(scores, unit) * (groups.top - 1)
        low, high = group_scores(c - error, groups), group_scores(c + error, groups)
        summing = rounding * group_scores(np.abs(np.nan_to_num(c, neginf=0)), groups)
        low, high = low - summing, high + summing

        homes = ids // (case.experts // groups.count)
        matters = np.ones(ids.shape, bool)
        if case.selection_bias is None:  # a score that may have become 0 ties with those that were masked with 0
            matters = (pick(c, ids) > pick(error, ids)) & counted
        used = _mask(np.where(matters, homes, groups.count), groups.count + 1)[:, :-1]
        passed_over = (c - error > pick(c + error, ids).min(1, keepdims=True)) & ~_mask(ids, case.experts)
        would_have_won = passed_over.reshape(len(c), groups.count, -1).any(2) & ~used

        kept = best_groups(c, groups)
        for barred in (np.zeros_like(used), would_have_won):  # the stricter last, so that it stands where it can
            kept = _explaining(low, high, used, barred, groups.kept, otherwise=kept)
        return GroupContest(kept, matters & ~pick(kept, homes), np.nan_to_num(high - low) / 2)


def without_masked(scores: Scores, ids: Array, weights: Array, unit: float) -> Array:
    """The ids [rows, k], with each masked expert replaced by one whose true score underflows.

    A router with no bias may mask the losing groups with 0, as DeepSeek-V2's does. Where fewer than k of the kept
    scores are above 0, masked experts then tie with those, and may be chosen with a weight of 0.
    """
    case, rows = scores.case, np.flatnonzero((weights == 0).any(1))
    if not (case.grouping.exclude_some and case.selection_bias is None and len(rows)):
        return ids
    scores, chosen, weighted, ids = scores.of_rows(rows), ids[rows], weights[rows] != 0, ids.copy()
    lowest = scores.z.argmin(1, keepdims=True)
    strays = GroupContest.of(scores, chosen, unit).stray.any(1, keepdims=True)
    kept = pick(GroupContest.of(scores, chosen, unit, weighted).kept, chosen // (case.experts // case.groups))
    ids[rows] = np.where(strays & ~kept & ~weighted & (scores.at(lowest) < smallest_of(unit)), lowest, chosen)
    return ids


def _explaining(low: Array, high: Array, used: Array, barred: Array, count: int, otherwise: Array) -> Array:
    """So many groups, with all that are `used` and none that is `barred`, whose scores may all be above the others'.

    Then there is a cut between the two, and it can be put at the lowest possible score of some group.
    """
    kept = otherwise.copy()
    for cut in low.T[..., None]:
        must, may = used | (low > cut), (high >= cut) & ~barred
        works = (may | ~must).all(1) & (must.sum(1) <= count) & (count <= may.sum(1))
        spare = may & ~must
        kept[works] = (must | (spare & (spare.cumsum(1) <= count - must.sum(1, keepdims=True))))[works]
    return kept


def _mask(ids: Array, width: int) -> Array:
    mask = np.zeros((len(ids), width), bool)
    np.put_along_axis(mask, ids, True, 1)
    return mask


def _best(values: Array, count: int) -> Array:
    ids = np.empty((len(values), count), np.int64)
    threaded(_rank, len(values), values.size, values, ids)
    return ids


@jit
def _rank(start: int, stop: int, values: Array, ids: Array) -> None:
    """By insertion. A NaN is never chosen before a number."""
    k = ids.shape[1]
    for row in range(start, stop):
        line, best = values[row], ids[row]
        for expert in range(len(line)):
            place, value = min(expert, k), line[expert]
            while place and value == value and not line[best[place - 1]] >= value:
                place -= 1
                if place + 1 < k:
                    best[place + 1] = best[place]
            if place < k:
                best[place] = expert
