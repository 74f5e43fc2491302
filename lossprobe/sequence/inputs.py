"""Random lengths and targets for the seeded generators."""

import numpy as np

from ..core.arrays import Array, integer, require_memory
from ..core.distributions import COMMON

DISTRIBUTIONS = COMMON | {"peaked": 5.0, "misaligned": 5.0}


def draw_lengths(rng: np.random.Generator, batch: int, frames: int, labels: int, ragged: bool) -> tuple[Array, Array]:
    """In any order, with one sample at full size. Labels shrink at least as much as frames, so none gets tighter."""
    share = rng.uniform(0.4, 1, batch) if ragged else np.ones(batch)
    label_share = share * rng.uniform(0.6, 1, batch) if ragged else share
    full = rng.integers(batch)
    share[full] = label_share[full] = 1
    labels = integer("target_length", labels, least=0)
    require_memory(64.0 * batch * labels, f"generating targets of shape {[batch, labels]}")
    return np.ceil(frames * share).astype(int), np.maximum(labels * label_share, min(labels, 1)).astype(int)


def draw_targets(rng: np.random.Generator, labels: Array, classes: int, blank: int, repeats: int | None) -> Array:
    """Padded with 0. A sample that is long enough has exactly `repeats` adjacent repeats; None leaves it to chance."""
    if not 0 <= blank < classes:
        raise ValueError(f"blank is {blank}, but there are {classes} classes")
    if classes < 2 and labels.any():
        raise ValueError("labels need at least 2 classes, since one is the blank")
    targets = np.zeros((len(labels), labels.max()), int)
    for sample, length in enumerate(labels):
        steps = rng.integers(0, max(classes - 1, 1), length)
        if repeats is not None and length > 1:
            if classes < 3 and repeats < length - 1:
                raise ValueError(f"with 2 classes every label is a repeat, so repeats cannot be {repeats}")
            steps[1:] = rng.integers(1, max(classes - 1, 2), length - 1)
            steps[1 + rng.permutation(length - 1)[: integer("repeats", repeats, least=0)]] = 0
        chosen = np.cumsum(steps) % max(classes - 1, 1)
        targets[sample, :length] = chosen + (chosen >= blank)
    return targets
