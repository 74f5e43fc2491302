"""Moving a top-k call to the experts, the k and the variant that a kernel supports, keeping its features."""

from typing import Any, cast

import numpy as np

from ..core.arrays import Array
from ..core.call import Call
from ..core.domain import Domain, Outside, may_grow
from .case import Case, Groups


def conform(call: Call, domain: Domain) -> Call:
    """The sizes must suit the groups, so the settings are chosen first."""
    case = cast(Case, call.case)
    settings = _settings(case, domain)
    experts, k = _sizes(case, Groups.of(settings), domain)
    if (experts, k) != (case.experts, case.k):
        may_grow(case, experts / case.experts)
        case = _resized(case.changed(groups=1, top_groups=1, group_top=None), experts, k)
    changes = {name: value for name, value in settings.items() if value != case.settings[name] and name != "k"}
    try:
        return call.on(case.with_settings(changes) if changes else case)
    except ValueError as error:
        raise Outside(str(error)) from None


def _settings(case: Case, domain: Domain) -> dict[str, Any]:
    settings = {name: domain.setting(name, value) for name, value in case.settings.items()}
    if min(settings["groups"], settings["top_groups"]) < 1:
        raise Outside("groups and top_groups must be at least 1")
    if "groups" in domain:
        fewest = domain.nearest("top_groups", 1, least=1)
        settings["groups"] = domain.nearest("groups", settings["groups"], least=fewest)
        settings["top_groups"] = domain.nearest("top_groups", settings["top_groups"], 1, settings["groups"])
    return settings


def _sizes(case: Case, groups: Groups, domain: Domain) -> tuple[int, int]:
    """The experts and k. Where k had experts to spare, it keeps one."""
    k = domain.nearest("k", case.k, least=1)
    wanted = max(case.experts, groups.fewest_experts(k + (case.k < case.experts)))
    if k == case.k and case.experts >= groups.fewest_experts(k):
        wanted = case.experts
    fewest = groups.fewest_experts(domain.nearest("k", 1, least=1))
    experts = _in_whole_groups(domain, groups.count).nearest("experts", wanted, least=fewest)
    return experts, domain.nearest("k", k, least=1, most=experts // groups.count * groups.kept)


def _in_whole_groups(domain: Domain, count: int) -> Domain:
    allowed = domain.allowed.get("experts", range(2**31))
    if isinstance(allowed, range):
        first = next((at for at, size in enumerate(allowed[:count]) if size % count == 0), len(allowed))
        return Domain({"experts": allowed[first :: count // np.gcd(count, allowed.step)]})
    return Domain({"experts": tuple(size for size in allowed if size % count == 0)}, domain.turn)


def _resized(case: Case, experts: int, k: int) -> Case:
    if experts <= case.experts:
        return case.of_experts(_spread(experts, case.experts), k=k)
    places = _spread(case.experts, experts)
    bias = case.bias
    if bias is not None:
        bias = np.full(experts, bias.min())
        bias[places] = case.bias
    return case.changed(gating=_widened(case.gating.astype(float), experts, places), k=k, bias=bias)


def _spread(count: int, among: int) -> Array:
    """So many places, evenly from the first to the last."""
    return np.linspace(0, among - 1, count).round().astype(int)


def _widened(x: Array, experts: int, places: Array) -> Array:
    """The new experts score a little below each row's lowest, with the same sign, so that the winners stay."""
    lowest = np.where(np.isfinite(x), x, np.inf).min(1, keepdims=True)
    lowest = np.where(np.isfinite(lowest), lowest, x[:, :1])  # a row with nothing finite stays one
    room = np.where(lowest == 0, 1, np.fmin(np.abs(lowest), 1))
    wide = lowest - room * np.random.default_rng(0).uniform(0.05, 0.9, (len(x), experts))
    wide[:, places] = x
    return wide
