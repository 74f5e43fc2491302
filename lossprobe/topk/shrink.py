"""Simpler top-k cases. Each pass yields candidates, boldest first."""

from collections.abc import Iterator

import numpy as np

from .case import Case


def lower_k(case: Case) -> Iterator[Case]:
    """Fewer winners."""
    for k in sorted({1, 2, case.k // 2, case.k - 1}):
        if 0 < k < case.k:
            yield case.changed(k=k)


def drop_experts(case: Case) -> Iterator[Case]:
    """Of each group, half of the experts, or all but one."""
    experts = np.arange(case.experts).reshape(case.groups, -1)
    size = experts.shape[1]
    halves = [experts[:, : size // 2], experts[:, size // 2 :]]
    for kept in halves + [np.delete(experts, one, 1) for one in range(min(size, 16))]:
        if kept.size >= 2 and kept.shape[1] >= (case.group_top or case.grouping.top):
            yield case.of_experts(kept.ravel(), k=min(case.k, kept.shape[1] * case.top_groups))


def simplify_values(case: Case) -> Iterator[Case]:
    """The scores' ranks, then scores of fewer digits."""
    x = case.gating.astype(float)
    if x.shape[1] <= 64:
        ranks = 1 + (x[:, :, None] > x[:, None, :]).sum(2)
        yield case.with_values(np.where(np.isfinite(x), ranks, x))
    for decimals in (-2, -1, 0, 1, 2):
        yield case.with_values(np.round(x, decimals))


PASSES = (lower_k, drop_experts, simplify_values)
