"""The usual signatures of a router."""

import itertools
from collections.abc import Iterator

from ..core.choices import Choices
from ..core.result import Item
from ..core.signature import Buffer, Returns
from ..core.translations import dirty_ids, dirty_weights, from_dense, from_mask
from .case import Case


def _guess_returns(case: Case, items: tuple[Item, ...]) -> Iterator[tuple[str | None, ...]]:
    """By shape and type: weights are floats, and ids are not. A mask has a column for every expert."""
    tables = {position: item for position, item in enumerate(items) if len(item.shape) == 2}
    pairs = [(a, b) for a, b in itertools.permutations(tables, 2) if tables[a].is_float]
    dense = {position for position, item in tables.items() if item.shape == case.gating.shape}
    readings = {
        ("weights", "ids"): [(a, b) for a, b in pairs if tables[a].shape == tables[b].shape and not tables[b].is_float],
        ("weights", "mask"): [(a, b) for a, b in pairs if a in dense and b in dense],
        ("dense", "ids"): [(a, b) for a, b in pairs if a in dense and b not in dense and not tables[b].is_float],
    }
    for names, places in readings.items():
        for place in places:
            yield tuple(dict(zip(place, names)).get(position) for position in range(len(items)))


_SHAPE = "gating", "k"
CHOICES = Choices(
    returns=(
        Returns(("weights", "ids")),
        Returns(("weights", "mask"), from_mask, reads=("k",)),
        Returns(("dense", "ids"), from_dense),
    ),
    buffers=(
        Buffer("weights", dirty_weights, _SHAPE, named="weights|^(topk|out)(weight|val|prob|score)"),
        Buffer("ids", dirty_ids, _SHAPE, named="^(?!tokenexpert).*(ids|idx|ind[ei][cx])", holds_integers=True),
        Buffer(
            "token_expert_indices", dirty_ids, _SHAPE, "tokenexpert|sourcerow", holds_integers=True, is_output=False
        ),
    ),
    guess_returns=_guess_returns,
    built_in={"k": (2, 1, *range(3, 17)), "renormalize": (False, True)},
    attributes={"experts": ("num_experts", "num_local_experts", "n_routed_experts", "n_experts")},
    last_resorts=(
        {"renormalize": True},
        {"bias": True},
        *({"experts": experts, "k": 8} for experts in (256, 128, 64)),
        {"experts": 32, "k": 4},
        {"bias": True, "experts": 256, "k": 8},
    ),
)
