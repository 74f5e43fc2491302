"""Scores that follow an alignment of the target, as a trained model's do.

The rounding budget grows with the loss. On random scores a long input would hide an error of several percent, so
probes keep their losses low.
"""

import numpy as np

from ..core.arrays import Array
from ..core.distributions import noise
from .case import SequenceCase

_DOUBTFUL_STEPS = 6


def label_times(
    rng: np.random.Generator,
    kind: type[SequenceCase],
    frames: Array,
    labels: Array,
    repeated: Array,
    off_centre: bool = False,
) -> Array:
    """The frame in which each label is spoken, [N, U]. It is past the sample's end for one that is padding.

    off_centre: squeeze the labels into the start of some samples and the end of the others.
    """
    positions = np.arange(repeated.shape[1])
    moments = (positions + rng.random(repeated.shape)) / np.maximum(labels, 1)[:, None]
    moments = np.maximum.accumulate(moments * (rng.random(repeated.shape) < 0.6), 1)  # some follow without a pause
    if off_centre:
        moments = 0.05 * moments + 0.95 * ((np.arange(len(labels))[:, None] + rng.integers(2)) % 2)
    if kind.has_columns:
        times = moments * frames[:, None]
    else:
        silence = np.maximum(frames - labels - repeated.sum(1), 0)
        times = positions + repeated.cumsum(1) + moments * (silence[:, None] + 1)
    return np.where(positions < labels[:, None], times.astype(int), frames[:, None])


def follow(
    rng: np.random.Generator, scores: Array, times: Array, targets: Array, frames: Array, blank: int, rivalry: float = 1
) -> None:
    """Raise batch-first standard normal scores along each sample's alignment, in place.

    A perfect fit has no gradient. So at the last label, the last frame and a few other steps, a rival is raised
    `rivalry` times as high.
    """
    has_columns, classes, spoken = scores.ndim == 4, scores.shape[-1], times < frames[:, None]
    sample, position = np.nonzero(spoken)
    emitted = np.zeros(scores.shape[:2], int)
    np.add.at(emitted, (sample, times[spoken]), 1)
    silent = (np.arange(scores.shape[1]) < frames[:, None]) & (has_columns | (emitted == 0))
    silent_sample, silent_frame = np.nonzero(silent)

    where = [np.concatenate([sample, silent_sample]), np.concatenate([times[spoken], silent_frame])]
    if has_columns:
        where.append(np.concatenate([position, emitted.cumsum(1)[silent]]))
    between = np.full(emitted.shape, blank)
    if not has_columns:  # some labels last for two frames, where that leaves a blank before the next
        between[sample, times[spoken]] = np.where(rng.random(len(sample)) < 0.5, targets[spoken], blank)
        held = np.pad(between, ((0, 0), (1, 0)), constant_values=blank)[:, :-1]
        between = np.where(np.roll(emitted, -1, 1), blank, held)
    chosen = np.concatenate([targets[spoken], between[silent]])
    last = np.concatenate([position == spoken.sum(1)[sample] - 1, silent_frame == frames[silent_sample] - 1])
    steps = scores.shape[1] + times.shape[1] if has_columns else scores.shape[1]
    doubtful = last | (rng.random(len(chosen)) < _DOUBTFUL_STEPS / max(steps, 4 * _DOUBTFUL_STEPS))
    rivals = (chosen + rng.integers(1, classes, len(chosen))) % classes

    scores[(*where, chosen)] = peak = 1.5 + np.log(steps * classes)
    scores[(*(axis[doubtful] for axis in where), rivals[doubtful])] = rivalry * peak


def twin(case: SequenceCase) -> SequenceCase:
    """The same shapes, lengths and targets, with scores that give each feasible sample a low loss."""
    rng, targets = np.random.default_rng(0), case.targets
    repeated = (np.diff(targets, prepend=-1) == 0) & case.labelled
    times = label_times(rng, type(case), case.frames, case.target_lengths, repeated)
    scores = noise(rng, case.scores.shape)
    follow(rng, scores, times, targets, case.frames, case.blank)
    return case.edit(scores, renormalise=case.takes_log_probs)
