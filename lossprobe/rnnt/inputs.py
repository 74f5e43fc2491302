"""Seeded inputs for the transducer loss."""

from typing import Any

import numpy as np

from ..core.arrays import Array, integer
from ..core.distributions import COMMON, draw, generator, parse, start
from ..sequence.inputs import DISTRIBUTIONS, draw_lengths, draw_targets
from .case import Case


@generator
def generate(
    batch: int = 4,
    frames: int = 20,
    classes: int = 10,
    target_length: int = 5,
    distribution: str = "randn",
    seed: int = 0,
    *,
    ragged: bool = False,
    repeats: int | None = None,
    blank: int = 0,
    dtype: str = "float32",
    **variants: Any,
) -> Case:
    """A case of logits [batch, frames, target_length + 1, classes] that depends only on these parameters.

    distribution: "randn", "softmax" (its log-softmax), "dirichlet", "uniform", "peaked" (on an alignment of the
        target) or "misaligned" (on one of another target). Scale, alpha or peak height follows a colon.
    variants: the other keywords of a `Case`. They leave the values as they are.
    """
    name, parameter = parse(distribution, DISTRIBUTIONS)
    columns = integer("target_length", target_length, least=0) + 1
    rng = start(seed, batch=batch, frames=frames, columns=columns, classes=classes)
    logit_lengths, target_lengths = draw_lengths(rng, batch, frames, target_length, ragged)
    targets = draw_targets(rng, target_lengths, classes, blank, repeats)
    shape = batch, frames, columns, classes
    if name in COMMON:
        values = draw(rng, name, parameter, shape, dtype or "float64")
    else:
        spoken = targets if name == "peaked" else draw_targets(rng, target_lengths, classes, blank, None)
        values = rng.standard_normal(shape)
        for sample, (length, count) in enumerate(zip(logit_lengths, target_lengths)):
            values[sample][_alignment(rng, spoken[sample, :count], length, blank)] += parameter
    return Case(values, targets, logit_lengths, target_lengths, blank, dtype=dtype, **variants)


def _alignment(rng: np.random.Generator, target: Array, frames: int, blank: int) -> tuple[Array, Array, Array]:
    """A random path for `target`: the frame, the column and the class of each of its steps, in order."""
    times, steps = np.sort(rng.integers(0, frames, len(target))), np.arange(frames)
    frame = np.concatenate([times, steps])
    column = np.concatenate([np.arange(len(target)), np.searchsorted(times, steps, "right")])
    emitted = np.concatenate([target, np.full(frames, blank)])
    order = np.argsort(frame + column)
    return frame[order], column[order], emitted[order]
