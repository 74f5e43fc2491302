"""Seeded and real inputs for CTC."""

from pathlib import Path

import numpy as np

from ..core.arrays import Array, log_softmax
from ..core.case import GivenForm
from ..core.distributions import COMMON, by_blocks, draw, generator, parse, set_aside, start
from ..sequence.inputs import DISTRIBUTIONS, draw_lengths, draw_targets
from .case import Case


@generator
def generate(
    batch: int = 4,
    frames: int = 50,
    classes: int = 10,
    target_length: int = 10,
    distribution: str = "softmax",
    seed: int = 0,
    *,
    ragged: bool = False,
    repeats: int | None = None,
    blank: int = 0,
    dtype: str = "float32",
) -> Case:
    """A case of log_probs [frames, batch, classes] that depends only on these parameters.

    distribution: "randn" (raw), "softmax" (its log-softmax), "dirichlet", "uniform", "peaked" (on an alignment of
        the target) or "misaligned" (on one of another target). Scale, alpha or peak height follows a colon.
    repeats: how many labels of each target equal the one before; None leaves it to chance.
    """
    name, parameter = parse(distribution, DISTRIBUTIONS)
    rng = start(seed, frames=frames, batch=batch, classes=classes)
    input_lengths, target_lengths = draw_lengths(rng, batch, frames, target_length, ragged)
    targets = draw_targets(rng, target_lengths, classes, blank, repeats)
    shape, dtype = (frames, batch, classes), dtype or "float64"
    if name in COMMON:
        values = draw(rng, name, parameter, shape, dtype)
    else:
        spoken = targets if name == "peaked" else draw_targets(rng, target_lengths, classes, blank, None)
        noise, path = set_aside(rng, rng.standard_normal, shape), np.full((frames, batch), -1)
        for sample, (length, count) in enumerate(zip(input_lengths, target_lengths)):
            path[:length, sample] = _alignment(rng, spoken[sample, :count], length, blank)

        def block(rows: slice, size: tuple[int, int]) -> Array:
            return log_softmax(
                noise.standard_normal(size) + parameter * (path.reshape(-1, 1)[rows] == np.arange(classes))
            )

        values = by_blocks(block, shape, dtype)
    return Case(values, targets, input_lengths, target_lengths, blank, dtype=dtype)


def _alignment(rng: np.random.Generator, target: Array, frames: int, blank: int) -> Array:
    """A random path for `target`, cut short if there are too few frames."""
    states = np.full(2 * len(target) + 1, blank)
    states[1::2] = target
    durations = np.zeros(len(states), int)
    durations[1::2] = 1
    durations[2:-1:2] = target[1:] == target[:-1]
    durations += rng.multinomial(max(frames - durations.sum(), 0), np.full(len(states), 1 / len(states)))
    return np.repeat(states, durations)[:frames]


def real_emissions() -> list[Case]:
    """One case per spoken sentence, from facebook/wav2vec2-base-960h. `params` holds transcript and origin."""
    with np.load(Path(__file__).with_name("emissions.npz")) as saved:
        values = np.split(saved["log_probs"], np.cumsum(saved["input_lengths"])[:-1])
        targets = np.split(saved["targets"], np.cumsum(saved["target_lengths"])[:-1])
        transcripts, origin = saved["transcripts"].tolist(), str(saved["origin"])
    cases = [
        Case(x[:, None], y, np.array([len(x)]), np.array([len(y)]), params={"transcript": text, "origin": origin})
        for x, y, text in zip(values, targets, transcripts)
    ]
    return [case.given_as(GivenForm()) for case in cases]
