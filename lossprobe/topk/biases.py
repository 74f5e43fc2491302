"""Biases [experts] in float32, as models keep them whatever the dtype of the logits."""

import numpy as np

from ..core.arrays import Array

# name: (middle, half the spread), where None is about the spread of the scores themselves
BIASES = {
    "small": (0.0, None),
    "large": (0.0, 0.5),
    "offset": (6.94, 0.12),  # as in a released model, where bfloat16's step of 1/32 leaves eight distinct values
    "far offset": (300.0, 0.12),  # where float16's step is as coarse
    "negative": (-4.0, None),  # below any score, so that every sum is negative
    "straddling": (-0.75, 0.1),  # so that the best sigmoids come out on either side of 0
}


def draw_bias(rng: np.random.Generator, name: str, experts: int, scoring: str, bias_on: str) -> Array:
    """One of BIASES."""
    if name not in BIASES:
        raise ValueError(f"unknown bias {name!r}; choose True, or one of {', '.join(BIASES)}")
    middle, spread = BIASES[name]
    return (middle + (spread or _unit(experts, scoring, bias_on)) * rng.uniform(-1, 1, experts)).astype(np.float32)


def plain_bias(gating: Array, scoring: str, bias_on: str) -> Array:
    """Positive, exact in half precision, and just large enough to change some choices. It keeps any ties."""
    experts = gating.shape[1]
    steps = np.random.default_rng(experts).integers(1, 64, (experts,))
    steps[-1] = 64  # the last expert of a plain case stays a winner
    best = np.sort(gating[:3])[:, -8:]
    if (best[:, 1:] == best[:, :-1]).any():
        steps[:] = 64
    return (steps / 64 * _unit(experts, scoring, bias_on)).astype(np.float32)


def _unit(experts: int, scoring: str, bias_on: str) -> float:
    """A power of two near the gaps between a row's best scores."""
    if bias_on == "logits":
        return 1.0
    return {"softmax": 2.0 ** (2 - experts.bit_length()), "sigmoid": 1 / 16, "sqrtsoftplus": 1 / 4}[scoring]
