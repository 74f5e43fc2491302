"""Seeded inputs for the transducer loss."""

from typing import Any

import numpy as np

from ..core.arrays import Array, integer
from ..core.case import Sizes
from ..core.distributions import COMMON, draw, generator, parse, start
from ..sequence.inputs import DISTRIBUTIONS, draw_lengths, draw_targets, follow_alignment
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
        values = draw(rng, name, parameter, shape)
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


def twin(case: Case, seed: int) -> Case:
    """The same shapes, lengths and targets, with logits that give each sample a low loss."""
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal(case.logits.shape, np.float32)
    for sample in np.flatnonzero(case.logit_lengths):
        target = case.targets[sample, : case.target_lengths[sample]]
        follow_alignment(rng, scores[sample], _alignment(rng, target, case.logit_lengths[sample], case.blank))
    return case.edit(scores, renormalise=case.takes_log_probs)


def plain(batch: int, classes: int, labels: int, frames: int, seed: int, blank: int = 0) -> tuple[object, ...]:
    """The arguments of a case whose loss is near 1. This function is pasted into reproducers."""
    rng = np.random.RandomState(seed)  # one alignment is raised, and it ends on the last class
    steps = rng.randint(1, max(classes - 1, 2), (batch, labels)).cumsum(1)
    targets = classes - 1 - (steps - steps[:, -1:]) % (classes - 1)
    x, peak = rng.randn(batch, frames, labels + 1, classes), 1 + np.log((frames + labels) * classes)
    times = np.arange(1, labels + 1) * (frames - 1) // labels
    x[np.arange(batch)[:, None], times, np.arange(labels), targets] += peak
    x[:, np.arange(frames), np.searchsorted(times, np.arange(frames), "right"), 0] += peak
    x = np.roll(x, blank, -1)
    return x, (targets + blank) % classes, np.full(batch, frames), np.full(batch, labels), blank % classes


def fit(sizes: Sizes) -> Sizes:
    """Enough of each size for `plain`."""
    return {name: max(size, 3 if name == "classes" else 1) for name, size in sizes.items()}
