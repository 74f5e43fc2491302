"""The designed inputs for top-k softmax: plain ones, one feature at a time, sizes, then hazards."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..operation import Call, Operation, Probe
from ..probing import group, size_probes
from ..running.invoke import LAYOUTS
from .case import Case

_LIMITS = {"rows": 65537, "experts": 4097, "k": 65}
_MODELS = (  # rows, k, experts
    ("Mixtral", 512, 2, 8),
    ("Qwen1.5-MoE", 300, 4, 60),
    ("DeepSeek-V2", 256, 6, 160),
    ("Qwen3-MoE", 1100, 8, 128),
    ("DeepSeek-V3", 256, 8, 256),
    ("Kimi K2", 100, 8, 384),
    ("Qwen3-Next", 100, 10, 512),
)


def probes(op: Operation, seed: int) -> Iterator[Probe]:
    rng = np.random.default_rng(seed)

    def draw(rows: int = 2, experts: int = 8, k: int = 3, scale: float = 1, shift: float = 0, **more: Any) -> Case:
        """Distinct, positive scores, before they are scaled and shifted."""
        ranks = rng.permuted(np.tile(np.arange(experts), (rows, 1)), axis=1) + rng.uniform(0, 0.5, (rows, experts))
        return Case((0.5 + 3 * ranks / experts) * scale + shift, k, **more)

    def with_row(row: list[float], k: int = 3, **more: Any) -> Case:
        return Case(np.vstack([draw(1).gating, row, draw(1).gating]), k, **more)

    def spaced(step: int) -> Case:
        """All in one lane of a kernel that strides over the experts."""
        return Case(draw(2, 9 * step + 1).gating + 4 * (np.arange(9 * step + 1) % step == 0), 8)

    inf, nan = np.inf, np.nan
    yield from group("basic", {"one row": draw(1, 8, 2), "two rows": draw(2, 8, 1), "eight rows": draw(8, 16, 4)})
    yield from group("odd sizes", {
        "3 rows, 5 experts": draw(3, 5, 2),
        "5 rows, 7 experts": draw(5, 7, 3),
        "k equals the experts": draw(2, 4, 4),
        "two experts": draw(2, 2, 1),
        "one expert": draw(2, 1, 1),
    })  # fmt: skip
    yield from group("repeated calls", {"32 times, on dirty memory": Call(draw(4), repeats=32)})
    yield from group("renormalization", {f"k = {k}": draw(k=k, renormalize=True) for k in (2, 1, 5, 8)})
    yield from group("negative scores", {
        "all below zero": draw(shift=-5),
        "most below zero": draw(k=5, shift=-2.5),
        "a score of exactly zero": Case(np.array([[1.0, 0, -1, -2, -3, -2.5, -1.5, -0.5]]), 3),
    })  # fmt: skip
    yield from group("ties", {
        "all equal": Case(np.ones((2, 8)), 3),
        "at the top": with_row([3, 1, 3, 2, 0.5, 3, 1.5, 0.7]),
        "at the cut": with_row([1, 2, 1, 3, 0.5, 1, 1, 0.7]),
        "all zero": Case(np.zeros((1, 16)), 4, True),
        "among 64 experts": Case(rng.integers(1, 4, (4, 64)), 8),
        "close, but not tied": draw(scale=0.01, shift=1),
    })  # fmt: skip
    yield from group("strides", {layout: Call(draw(4), layout) for layout, (which, _) in LAYOUTS.items() if which == 0})
    yield from group("range", {
        **{f"shifted by {shift}": draw(shift=shift) for shift in (20, 100, 300)},
        **{f"scaled by {scale}": draw(k=4, scale=scale) for scale in (5, 25, 100)},
        "one expert far ahead": with_row([1, 2, 300, 3, 0.5, 2.5, 1.5, 0.7]),
        "scaled, renormalised": draw(scale=60, renormalize=True),
    })  # fmt: skip
    yield from group("negative scores", {f"shifted by {shift}": draw(shift=shift) for shift in (-30, -120, -300)})
    yield from group("combined", {
        "negative ties, renormalised": Case(-rng.integers(1, 4, (5, 12)), 5, True),
        "wide, negative, transposed": Call(draw(7, 11, 4, 20, -100, renormalize=True), next(iter(LAYOUTS))),
        "far below zero, 13 experts": draw(3, 13, 3, shift=-200),
        "far below zero, 70 experts, renormalised": draw(3, 70, 5, shift=-200, renormalize=True),
        "scaled, 300 experts": draw(3, 300, 8, scale=80),
        "nearly flat, 4,096 experts, renormalised": draw(2, 4096, 1, scale=0.1, renormalize=True),
        "closely spaced, 200 experts": draw(4, 200, 8, scale=0.003, shift=4),
        "all equal, 300 experts": Case(np.ones((2, 300)), 12),
        **{f"the winners {step} apart": spaced(step) for step in (4, 32, 64)},
        "the winners side by side": Case(np.sort(draw(2, 256).gating), 8),
    })  # fmt: skip
    for number in range(1, 25):
        experts = int(rng.choice([3, 6, 12, 20, 40, 72, 130, 260]) + rng.integers(3))
        scale, shift = rng.choice([0.1, 1, 1, 20]), rng.choice([0, 0, -3, -150, 150])
        rows, k = rng.integers(1, [10, min(experts, 16) + 1]).tolist()
        mixed = draw(rows, experts, k, scale, shift)
        scores = mixed.gating.round() if number % 4 == 0 else mixed.gating
        yield from group("random combinations", {f"number {number}": Case(scores, k, bool(rng.integers(2)))})
    yield from size_probes(op, seed, _LIMITS, _MODELS)
    for name, rows, k, experts in _MODELS[::2]:
        case = partial(op.generate, rows // 4, experts, k, "randn:2", seed, renormalize=True, dtype="float64")
        yield Probe("combined", f"{name}, renormalised", partial(lambda make: Call(make()), case), large=True)
    yield from group("repeated calls", {"a larger batch, 16 times": Call(draw(64, 64, 8), repeats=16)}, large=True)
    yield from group("hazard: non-finite input", {
        "-inf masks": with_row([1, -inf, 2, -inf, 3, 0.5, -inf, 1.5]),
        "fewer than k experts left": with_row([-inf, 1, -inf, -inf, 2, -inf, -inf, -inf]),
        "a row of NaN": with_row([nan] * 8),
        "one NaN": with_row([1, 2, nan, 3, 0.5, 2.5, 1.5, 0.7], renormalize=True),
        "a row of -inf": with_row([-inf] * 8),
    })  # fmt: skip
    yield from group("hazard: magnitudes", {"up": draw(scale=1.5e4), "down": draw(scale=100, shift=-6e4)})
