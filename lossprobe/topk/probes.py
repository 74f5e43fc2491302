"""The designed inputs for top-k softmax: plain ones, single features, sizes and mixes, then extremes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy import inf, nan

from ..core.call import Call
from ..core.checks import Probe, Role
from ..core.layouts import Layout
from ..core.mixes import USAGE_TRAITS, Mix
from ..core.operation import Operation
from ..core.probing import (
    best_first,
    combination_probes,
    group,
    hazards,
    mix_probe,
    model_probes,
    size_probe,
    sizes_to_probe,
)
from ..core.usage import Usage
from .case import Case
from .inputs import generate
from .mixes import LAYOUTS, NEGATIVE, RENORMALISED, make

_LIMITS = {"rows": 65537, "experts": 4097, "k": 65}
_MODELS = {
    "Mixtral": {"rows": 512, "k": 2, "experts": 8},
    "Qwen1.5-MoE": {"rows": 300, "k": 4, "experts": 60},
    "DeepSeek-V2": {"rows": 256, "k": 6, "experts": 160},
    "Qwen3-MoE": {"rows": 1100, "k": 8, "experts": 128},
    "DeepSeek-V3": {"rows": 256, "k": 8, "experts": 256},
    "Kimi K2": {"rows": 100, "k": 8, "experts": 384},
    "Qwen3-Next": {"rows": 100, "k": 10, "experts": 512},
}
_REAL_SIZE = {"rows": 65600, "k": 8, "experts": 256}


def probes(seed: int) -> Iterator[Probe]:
    """All of them, from one random stream."""
    op, draw = Case.operation, _Draw(np.random.default_rng(seed))
    yield from _plain(draw)
    yield from _signs_and_ties(draw)
    yield from _layouts_and_range(draw)
    yield from _combined(draw)
    yield from _random_combinations(draw)
    yield from best_first(
        combination_probes(op, seed),
        (size_probe(op, seed, axis, size) for axis, size in sizes_to_probe(op, _LIMITS)),
        model_probes(op, seed, _MODELS),
        _while_serving(op, seed),
        [mix_probe(op, "batches of real size", Mix(_REAL_SIZE, (RENORMALISED, NEGATIVE), seed))],
    )
    yield from _extremes(draw)


@dataclass(frozen=True)
class _Draw:
    rng: np.random.Generator

    def __call__(
        self, rows: int = 2, experts: int = 8, k: int = 3, scale: float = 1, shift: float = 0, renormalize: bool = False
    ) -> Case:
        """Distinct, positive scores, before they are scaled and shifted."""
        ranks = self.rng.permuted(np.tile(np.arange(experts), (rows, 1)), axis=1)
        jitter = self.rng.uniform(0, 0.5, (rows, experts))
        return Case((0.5 + 3 * (ranks + jitter) / experts) * scale + shift, k, renormalize)

    def around(self, row: list[float], renormalize: bool = False) -> Case:
        """This row of 8 scores, between two plain ones."""
        return Case(np.vstack([self(1).gating, row, self(1).gating]), 3, renormalize)

    def spaced(self, step: int) -> Case:
        """The winners all in one lane of a kernel that strides over the experts."""
        experts = 9 * step + 1
        return Case(self(2, experts).gating + 4 * (np.arange(experts) % step == 0), 8)


def _plain(draw: _Draw) -> Iterator[Probe]:
    basic = {"one row": draw(1, 8, 2), "two rows": draw(2, 8, 1), "eight rows": draw(8, 16, 4)}
    yield from group("basic", basic, Role.BASIC)
    odd = {
        "3 rows, 5 experts": draw(3, 5, 2),
        "5 rows, 7 experts": draw(5, 7, 3),
        "k equals the experts": draw(2, 4, 4),
        "two experts": draw(2, 2, 1),
        "one expert": draw(2, 1, 1),
    }
    yield from group("odd sizes", odd, about=("experts",))
    yield from group("repeated calls", {"32 times, on dirty memory": Call(draw(4), repeats=32)})
    renormalised = {f"k = {k}": draw(k=k, renormalize=True) for k in (2, 1, 5, 8)}
    yield from group("renormalization", renormalised, about=("renormalize",))


def _signs_and_ties(draw: _Draw) -> Iterator[Probe]:
    negative = {
        "all below zero": draw(shift=-5),
        "most below zero": draw(k=5, shift=-2.5),
        "a score of exactly zero": Case(np.array([[1.0, 0, -1, -2, -3, -2.5, -1.5, -0.5]]), 3),
    }
    yield from group("negative scores", negative)
    tied = {
        "all equal": Case(np.ones((2, 8)), 3),
        "at the top": draw.around([3, 1, 3, 2, 0.5, 3, 1.5, 0.7]),
        "at the cut": draw.around([1, 2, 1, 3, 0.5, 1, 1, 0.7]),
        "all zero": Case(np.zeros((1, 16)), 4, True),
        "among 64 experts": Case(draw.rng.integers(1, 4, (4, 64)), 8),
        "close, but not tied": draw(scale=0.01, shift=1),
        "near zero, where half precision still tells them apart": generate(64, 64, 4, "randn:0.002", dtype="float64"),
    }
    yield from group("ties", tied)


def _layouts_and_range(draw: _Draw) -> Iterator[Probe]:
    yield from group("strides", {layout.value: Call(draw(4), layout) for layout in LAYOUTS})
    wide = {
        **{f"shifted by {shift}": draw(shift=shift) for shift in (20, 100, 300)},
        **{f"scaled by {scale}": draw(k=4, scale=scale) for scale in (5, 25, 100)},
        "one expert far ahead": draw.around([1, 2, 300, 3, 0.5, 2.5, 1.5, 0.7]),
        "scaled, renormalised": draw(scale=60, renormalize=True),
    }
    yield from group("range", wide)
    yield from group("negative scores", {f"shifted by {shift}": draw(shift=shift) for shift in (-30, -120, -300)})


def _combined(draw: _Draw) -> Iterator[Probe]:
    inputs: dict[str, Case | Call] = {
        "negative ties, renormalised": Case(-draw.rng.integers(1, 4, (5, 12)), 5, True),
        "wide, negative, transposed": Call(draw(7, 11, 4, 20, -100, renormalize=True), Layout.TRANSPOSED),
        "far below zero, 13 experts": draw(3, 13, 3, shift=-200),
        "far below zero, 70 experts, renormalised": draw(3, 70, 5, shift=-200, renormalize=True),
        "scaled, 300 experts": draw(3, 300, 8, scale=80),
        "nearly flat, 4,096 experts, renormalised": draw(2, 4096, 1, scale=0.1, renormalize=True),
        "closely spaced, 200 experts": draw(4, 200, 8, scale=0.003, shift=4),
        "all equal, 300 experts": Case(np.ones((2, 300)), 12),
        **{f"the winners {step} apart": draw.spaced(step) for step in (4, 32, 64)},
        "the winners side by side": Case(np.sort(draw(2, 256).gating), 8),
    }
    return group("combined", inputs)


def _random_combinations(draw: _Draw) -> Iterator[Probe]:
    rng = draw.rng
    for number in range(1, 25):
        experts = int(rng.choice([3, 6, 12, 20, 40, 72, 130, 260]) + rng.integers(3))
        scale, shift = rng.choice([0.1, 1, 1, 20]), rng.choice([0, 0, -3, -150, 150])
        rows, k = rng.integers(1, [10, min(experts, 16) + 1]).tolist()
        scores = draw(rows, experts, k, scale, shift).gating
        if number % 4 == 0:
            scores = scores.round()
        yield from group("random combinations", {f"number {number}": Case(scores, k, bool(rng.integers(2)))})


def _while_serving(op: Operation, seed: int) -> Iterator[Probe]:
    """A race may need a full grid, and a stale buffer an earlier batch."""
    for rows, experts in (37, 60), (4100, 64):
        mix = Mix({"rows": rows, "k": 8, "experts": experts}, (RENORMALISED,), seed)
        after_another = replace(mix, traits=(USAGE_TRAITS[Usage.AFTER_ANOTHER],))
        yield mix_probe(op, "repeated calls", after_another)
        probe = mix_probe(op, "repeated calls", mix)
        yield replace(probe, name=f"{mix}; 32 times", make=partial(_repeated, mix), mix=None)


def _repeated(mix: Mix) -> Call:
    return replace(make(mix), repeats=32)


def _extremes(draw: _Draw) -> Iterator[Probe]:
    """torch is right on all of these. Only a linear layer in front of it, in which -inf meets 0, spoils the masks."""
    masks = {
        "-inf masks": draw.around([1, -inf, 2, -inf, 3, 0.5, -inf, 1.5]),
        "fewer than k experts left": draw.around([-inf, 1, -inf, -inf, 2, -inf, -inf, -inf]),
        "a row of -inf": draw.around([-inf] * 8),
    }
    yield from hazards("non-finite input", masks, only_for="hidden states")
    not_finite = {
        "a row of NaN": draw.around([nan] * 8),
        "one NaN": draw.around([1, 2, nan, 3, 0.5, 2.5, 1.5, 0.7], renormalize=True),
        "padding rows of NaN": Case(np.vstack([draw(3, 64).gating, np.full((13, 64), nan)]), 6, True),
    }
    yield from group("non-finite input", not_finite)
    huge = {"up": draw(scale=1.5e4), "down": draw(scale=100, shift=-6e4)}
    yield from group("magnitudes", huge)
