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
    """Half of the experts, or all but one."""
    experts = np.arange(case.gating.shape[1])
    halves = [experts[: len(experts) // 2], experts[len(experts) // 2 :]]
    for kept in halves + [np.delete(experts, one) for one in experts[:16]]:
        if len(kept) >= 2:
            yield case.changed(gating=case.gating[:, kept], k=min(case.k, len(kept)))


def simplify_values(case: Case) -> Iterator[Case]:
    """The scores' ranks, then scores of fewer digits."""
    x = case.gating.astype(float)
    if x.shape[1] <= 64:
        ranks = 1 + (x[:, :, None] > x[:, None, :]).sum(2)
        yield case.with_values(np.where(np.isfinite(x), ranks, x))
    for decimals in (-2, -1, 0, 1, 2):
        yield case.with_values(np.round(x, decimals))


PASSES = (lower_k, drop_experts, simplify_values)
