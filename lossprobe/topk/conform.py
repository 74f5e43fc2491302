"""Moving a top-k call to the experts and the k that a kernel supports, keeping its features."""

from typing import cast

import numpy as np

from ..core.arrays import Array
from ..core.call import Call
from ..core.domain import Domain, may_grow
from .case import Case


def conform(call: Call, domain: Domain) -> Call:
    """Where k had experts to spare, it keeps one."""
    case = cast(Case, call.case)
    had = case.gating.shape[1]
    k = domain.nearest("k", case.k, least=1)
    experts = domain.nearest("experts", max(had, k + (case.k < had)), least=domain.nearest("k", 1, least=1))
    k = domain.nearest("k", k, least=1, most=experts)
    if (experts, k) == (had, case.k):
        return call
    may_grow(case, experts / had)
    gating = _widened(case.gating.astype(float), experts) if experts > had else case.gating[:, _spread(experts, had)]
    return call.on(case.changed(gating=gating, k=k))


def _spread(count: int, among: int) -> Array:
    """So many places, evenly from the first to the last."""
    return np.linspace(0, among - 1, count).round().astype(int)


def _widened(x: Array, experts: int) -> Array:
    """The new experts score a little below each row's lowest, with the same sign, so that the winners stay."""
    lowest = np.where(np.isfinite(x), x, np.inf).min(1, keepdims=True)
    lowest = np.where(np.isfinite(lowest), lowest, x[:, :1])  # a row with nothing finite stays one
    room = np.where(lowest == 0, 1, np.fmin(np.abs(lowest), 1))
    wide = lowest - room * np.random.default_rng(0).uniform(0.05, 0.9, (len(x), experts))
    wide[:, _spread(x.shape[1], experts)] = x
    return wide
