"""Router scores that are made to order. They are dense: from row to row, each pattern moves through the experts."""

from collections.abc import Callable
from typing import cast

import numpy as np

from ..core.arrays import Array, rounded
from ..core.call import Call
from ..core.distributions import noise
from ..core.layouts import Layout
from ..core.mixes import USAGES, Factor, Mix, Mixer, Trait, views
from ..core.verdict import Cause
from .case import Case

LAYOUTS = Layout.TRANSPOSED, Layout.SLICED, Layout.OFFSET, Layout.SHIFTED, Layout.TRIMMED, Layout.TRIMMED_TRANSPOSED
_LANES = 32, 4, 64, 8, 16, 128, 256  # the strides at which a thread may walk over the experts


def _if(holds: Callable[[Array], Array]) -> Callable[[Call], bool]:
    return lambda call: bool(holds(call.case.values).any())


def _equals_the_next(x: Array) -> Array:
    ordered = np.sort(x)
    return np.asarray(ordered[:, 1:] == ordered[:, :-1]) & np.isfinite(ordered[:, 1:])


RENORMALISED = Trait("renormalize=True", Cause.RENORMALIZATION, lambda call: cast(Case, call.case).renormalize)
TIES = Trait("equal scores", Cause.TIES, _if(_equals_the_next))
CLOSE = Trait("scores that are close but not equal")
NEGATIVE = Trait("scores at or below zero", Cause.NEGATIVE_SCORES, _if(lambda x: x <= 0))
WIDE = Trait("scores that lie far apart", Cause.RANGE, _if(lambda x: np.ptp(x, axis=1) > 30))
FAR = Trait("scores of large magnitude", Cause.RANGE, _if(lambda x: np.abs(x) > 30))
CLUSTERED = Trait("winners side by side")
IN_ONE_LANE = Trait("winners a power of two apart")


def make(mix: Mix) -> Call:
    """The call for a mix, in float32. Without traits, the scores are between 0.5 and 4, and the winners stand clear."""
    rng, rows, k = np.random.default_rng(mix.seed), mix.sizes["rows"], mix.sizes["k"]
    x = noise(rng, (rows, mix.sizes["experts"]), uniform=True)
    x *= 1.5  # in place, as below, since a batch may be large
    x += 0.5
    row = np.arange(rows)[:, None]
    turn = rows - 1 - row + mix.seed  # counted from the last row, which a wrong loop bound reaches first

    ranks = rng.permuted(np.tile(np.arange(k + 1), (rows, 1)), axis=1)  # of the winners and the runner-up
    if TIES in mix:  # by turns at the cut, in pairs, all through, and as half precision leaves them
        ranks = np.choose(turn % 4, [ranks.clip(max=k - 1), ranks // 2, 0 * ranks, ranks])
    places = _places(rng, mix, turn)
    scale = 120 if WIDE in mix else 1
    x *= scale
    close = (CLOSE in mix) & ((WIDE not in mix) | (turn % 2 == mix.seed % 2))
    best_first = scale * (4 - 0.1 * rng.random((rows, 1))) - ranks * np.where(close, 2**-10, 1.8 * scale / k)
    x[row, places] = best_first[:, : places.shape[1]]
    if TIES in mix:
        x = rounded(x, "bfloat16")
    if NEGATIVE in mix:  # by turns all of a row, and all but its best
        x -= x.max(1, keepdims=True) * np.where(turn % 2, 0.9999, 1.25).astype(np.float32)
    if FAR in mix:
        x += -120 if NEGATIVE in mix else 120
    return Call(Case(x, k, RENORMALISED in mix), mix.layout, usage=mix.usage)


def _places(rng: np.random.Generator, mix: Mix, turn: Array) -> Array:
    """Distinct experts for the winners and a runner-up, [rows, k + 1]. They end on each expert in turn."""
    experts = mix.sizes["experts"]
    count = min(mix.sizes["k"] + 1, experts)
    steps = np.arange(count)
    if CLUSTERED in mix:
        offsets = steps
    elif IN_ONE_LANE in mix:  # where one lane has too few, the next is filled
        lane = np.take([each for each in _LANES if 2 * each <= experts] or [1], turn, mode="wrap")
        offsets = steps % (experts // lane) * lane + steps // (experts // lane)
        offsets = np.where(count <= experts // lane * lane, offsets, steps)
    else:
        edges = np.arange(count + 1) * experts // count
        offsets = rng.integers(edges[:-1], edges[1:], (len(turn), count)) * (steps > 0)
    return (experts - 1 - (turn - mix.seed + mix.seed % 3 * 7) - offsets) % experts


MIXER = Mixer(
    sizes={
        "rows": (1, 3, 16, 37, 260, 1029, 4100, 16390),
        "k": (1, 2, 3, 4, 6, 8, 10, 17, 33),
        "experts": (4, 8, 13, 32, 60, 64, 128, 160, 256, 257, 384, 512, 1024, 2050),
    },
    factors=(
        views(*LAYOUTS),
        Factor("renormalize=False", (RENORMALISED,), setting="renormalize"),
        Factor("the scores well apart", (TIES, CLOSE)),
        Factor("scores above zero", (NEGATIVE,)),
        Factor("moderate scores", (WIDE, FAR)),
        Factor("the winners scattered", (CLUSTERED, IN_ONE_LANE)),
        USAGES,
    ),
    make=make,
    most_work=1.2e6,
)
