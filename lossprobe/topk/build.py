"""Router scores, built from a recipe. From row to row, each pattern moves on through the experts."""

import math
from typing import Any

import numpy as np

from ..core.arrays import Array, rounded
from ..core.distributions import noise
from ..core.supports import Outside, Supports
from ..core.traits import Recipe
from . import traits
from .case import Case, Groups

_LANES = 32, 4, 64, 8, 16, 128, 256  # the strides at which a thread may walk over the experts
_UNGROUPED: dict[str, Any] = {"bias": False, "groups": 1, "top_groups": 1, "group_top": None}


def fit(recipe: Recipe, supports: Supports) -> Recipe:
    """Give a recipe whole groups and enough experts for its k, or else a smaller k."""
    settings = _UNGROUPED | dict(recipe.settings)
    if min(settings["groups"], settings["top_groups"]) < 1:
        raise Outside("groups and top_groups must be at least 1")
    if "groups" in supports:
        count = supports.nearest("groups", settings["groups"], least=supports.nearest("top_groups", 1))
        recipe = recipe.at(
            {"groups": count, "top_groups": supports.nearest("top_groups", settings["top_groups"], 1, count)}
        )
    groups, k = Groups.of(settings | dict(recipe.settings)), supports.nearest("k", recipe.sizes["k"], least=1)
    wanted = recipe.sizes["experts"]
    if wanted < groups.fewest_experts(k):
        wanted = groups.fewest_experts(2 * k)  # so that there is a choice to get wrong
    fewest = groups.fewest_experts(supports.nearest("k", 1))
    experts = _in_whole_groups(supports, groups.count).nearest("experts", wanted, least=fewest)
    k = supports.nearest("k", k, least=1, most=experts // groups.count * groups.kept)
    return recipe.at({"rows": supports.nearest("rows", recipe.batch, least=1), "k": k, "experts": experts})


def _in_whole_groups(supports: Supports, count: int) -> Supports:
    allowed = supports.allowed.get("experts", range(2**31))
    if isinstance(allowed, range):
        first = next((at for at, size in enumerate(allowed[:count]) if size % count == 0), len(allowed))
        return Supports({"experts": allowed[first :: count // math.gcd(count, allowed.step)]})
    return Supports({"experts": tuple(size for size in allowed if size % count == 0)})


def build(recipe: Recipe, supports: Supports) -> Case:
    """The case for a recipe, in float32. Without traits, the scores are from 0.5 to 4, and the winners stand clear."""
    rng, rows, k = np.random.default_rng(recipe.seed), recipe.batch, recipe.sizes["k"]
    scale = 120 if traits.WIDE in recipe else 1
    x = noise(rng, (rows, recipe.sizes["experts"]), uniform=True)
    x *= 1.5 * scale  # in place, as below, since a batch may be large
    x += 0.5 * scale
    row = np.arange(rows)[:, None]
    turn = rows - 1 - row + recipe.seed  # counted from the last row, which a wrong loop bound reaches first

    ranks = rng.permuted(np.tile(np.arange(k + 1), (rows, 1)), axis=1)  # of the winners and the runner-up
    ranks[-1] = np.roll(ranks[-1], -ranks[-1].argmin())  # the last expert of the last row wins
    if traits.TIES in recipe:  # by turns at the cut, in pairs, all through, and as half precision leaves them
        ranks = np.choose(turn % 4, [ranks.clip(max=k - 1), ranks // 2, 0 * ranks, ranks])
    places = _places(rng, recipe, turn)
    close = (traits.CLOSE in recipe) & ((scale == 1) | (turn % 2 == 0))
    best_first = scale * (4 - 0.1 * rng.random((rows, 1))) - ranks * np.where(close, 2**-10, 1.8 * scale / k)
    x[row, places] = best_first[:, : places.shape[1]]

    if traits.TIES in recipe:
        x = rounded(x, "bfloat16")
    if traits.NEGATIVE in recipe:  # by turns all of a row, all but its best, and all with the best at 0
        x -= x.max(1, keepdims=True) * np.array([1.25, 0.9999, 1], np.float32)[turn % 3]
    if traits.FAR in recipe:
        x += -120 if traits.NEGATIVE in recipe else 120
    settings = dict(recipe.settings)
    case = Case(x, k, settings.pop("renormalize"))  # type: ignore[arg-type]
    return case.with_settings(settings) if settings else case


def _places(rng: np.random.Generator, recipe: Recipe, turn: Array) -> Array:
    """Distinct experts for the winners and a runner-up, [rows, k + 1]. They end on each expert in turn."""
    experts = recipe.sizes["experts"]
    count = min(recipe.sizes["k"] + 1, experts)
    steps = np.arange(count)
    if traits.CLUSTERED in recipe:
        offsets = steps
    elif traits.IN_ONE_LANE in recipe:  # where one lane has too few, the next is filled
        lane = np.take([each for each in _LANES if 2 * each <= experts] or [1], turn, mode="wrap")
        offsets = steps % (experts // lane) * lane + steps // (experts // lane)
        offsets = np.where(count <= experts // lane * lane, offsets, steps)
    else:
        edges = np.arange(count + 1) * experts // count
        offsets = rng.integers(edges[:-1], edges[1:], (len(turn), count)) * (steps > 0)
    from_the_end = turn - recipe.seed
    return (experts - 1 - from_the_end - (from_the_end > 0) * (recipe.seed % 3 * 7) - offsets) % experts


def twin(case: Case) -> Case:
    """The same shape and settings, with moderate scores whose k winners stand clear of the rest.

    Beside a bias, every other row is low, where the scores and their rounding are small and the bias decides.
    """
    x = build(Recipe(case.sizes, settings={"renormalize": False}), Supports()).gating.copy()
    if case.selection_bias is not None:
        x[::2] -= 7
    return case.with_values(x)
