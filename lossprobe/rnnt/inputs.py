"""Seeded inputs for the transducer loss."""

from typing import Any

import numpy as np

from ..arrays import integer
from ..distributions import COMMON, draw, generator, parse, start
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
) -> Case:
    """A case that depends only on these parameters. `classes` is the vocabulary, and the lattice has U+1 columns.

    distribution: "randn", "softmax" (its log-softmax), "dirichlet", "uniform", "peaked" (on an alignment of the
        target) or "misaligned" (on one of another target). Scale, alpha or peak height follows a colon.
    """
    name, parameter = parse(distribution, DISTRIBUTIONS)
    columns = integer("target_length", target_length, least=0) + 1
    rng = start(seed, batch=batch, frames=frames, columns=columns, classes=classes)
    logit_lengths, target_lengths = draw_lengths(rng, batch, frames, target_length, ragged)
    targets = draw_targets(rng, target_lengths, classes, blank, repeats)
    shape = batch, frames, columns, classes
    if name in COMMON:
        values = draw(rng, name, parameter, shape)
    else:
        spoken = targets if name == "peaked" else draw_targets(rng, target_lengths, classes, blank, None)
        values = rng.standard_normal(shape)
        for sample, (length, count) in enumerate(zip(logit_lengths, target_lengths)):
            times, steps = np.sort(rng.integers(0, length, count)), np.arange(length)
            values[sample, times, np.arange(count), spoken[sample, :count]] += parameter
            values[sample, steps, np.searchsorted(times, steps, "right"), blank] += parameter
    return Case(values, targets, logit_lengths, target_lengths, blank, dtype=dtype)


def seeded(batch: int, classes: int, labels: int, frames: int, seed: int) -> tuple[Any, ...]:
    rng = np.random.RandomState(seed)  # one alignment is raised, and it ends on the last class
    steps = rng.randint(1, max(classes - 1, 2), (batch, labels)).cumsum(1)
    targets = classes - 1 - (steps - steps[:, -1:]) % (classes - 1)
    x, peak = rng.randn(batch, frames, labels + 1, classes), 1 + np.log((frames + labels) * classes)
    times = np.arange(1, labels + 1) * (frames - 1) // labels
    x[np.arange(batch)[:, None], times, np.arange(labels), targets] += peak
    x[:, np.arange(frames), np.searchsorted(times, np.arange(frames), "right"), 0] += peak
    return x, targets, np.full(batch, frames), np.full(batch, labels), 0


def fit(sizes: dict[str, int]) -> dict[str, int]:
    return {name: max(size, 3 if name == "classes" else 1) for name, size in sizes.items()}
