"""Batches of frames and labels that are made to order. They are dense: each sample has a pattern of its own."""

from collections.abc import Callable
from typing import cast

import numpy as np

from ..core.arrays import Array
from ..core.call import Call
from ..core.case import Held
from ..core.distributions import noise
from ..core.layouts import VIEWS
from ..core.mixes import USAGES, Factor, Mix, Trait, views
from ..core.verdict import Cause
from .case import SequenceCase

_DOUBTFUL_STEPS = 6


def _if(holds: Callable[[SequenceCase], object]) -> Callable[[Call], bool]:
    return lambda call: bool(np.any(holds(cast(SequenceCase, call.case))))  # type: ignore[call-overload]


def _odd_sample(words: str, cause: Cause, holds: Callable[[SequenceCase], object], *milder: Trait) -> Trait:
    return Trait(words, cause, _if(holds), samples=2, milder=(RAGGED, *milder))


RAGGED = Trait("samples of unequal length", Cause.PADDING, _if(lambda case: case.ragged), samples=2)
SORTED = Trait("samples of unequal length, longest first", Cause.PADDING, samples=2, milder=(RAGGED,))
SPARE = Trait("spare padding", Cause.PADDING, _if(lambda case: case.trim() is not case))
NEGATIVE_FILLER = Trait(
    "targets padded with -1", Cause.PADDING, _if(lambda case: case.targets < 0), rare=True, milder=(SPARE,)
)
BLANK_INSIDE = Trait("a blank amid the classes", Cause.BLANK_INDEX, _if(lambda case: case.blank))
BLANK_LAST = Trait("the blank last", Cause.BLANK_INDEX, _if(lambda case: case.blank == case.classes - 1))
WEIGHTED = Trait("an incoming gradient other than 1", Cause.UPSTREAM_GRADIENT, lambda call: call.weights is not None)
REPEATS = Trait("a label that repeats the one before", Cause.REPEATED_LABELS, _if(lambda case: case.repeats))
EMPTY = _odd_sample("an empty target", Cause.EMPTY_TARGET, lambda case: case.target_lengths == 0)
TIGHT = _odd_sample(
    "a sample with no frame to spare", Cause.SHORT_INPUT, lambda case: case.frames == case.frames_needed
)
INFEASIBLE = _odd_sample("a sample with no alignment", Cause.INFEASIBLE, lambda case: case.frames < case.frames_needed)
FEW_FRAMES = _odd_sample(
    "fewer frames than labels", Cause.SHORT_INPUT, lambda case: case.frames < case.target_lengths, TIGHT
)
OFF_CENTRE = Trait("speech that starts late or ends early")
UNTRAINED = Trait("the high loss of an untrained model")
SHARP = Trait("scores of large magnitude", Cause.RANGE, _if(lambda case: np.abs(case.scores[case.live]) > 30))
SHARP_AND_WRONG = Trait("large scores with a few confident mistakes", Cause.RANGE, rare=True, milder=(SHARP,))
FAR = Trait("logits far above or below zero", Cause.RANGE, rare=True)


def factors(too_short: Trait, *of_scores: Trait) -> tuple[Factor, ...]:
    """`too_short` is what the operation makes of a sample with fewer frames than labels."""
    return (
        views(*VIEWS),
        Factor("an incoming gradient of 1", (WEIGHTED,)),
        Factor("no sample that is empty or short", (too_short, EMPTY, TIGHT)),
        Factor("no repeated label", (REPEATS,)),
        Factor("the blank first", (BLANK_LAST, BLANK_INSIDE), setting="blank"),
        Factor("no spare padding", (NEGATIVE_FILLER, SPARE)),
        Factor("every sample at full length", (RAGGED, SORTED)),
        Factor(
            "moderate scores that follow the target evenly", (OFF_CENTRE, UNTRAINED, SHARP, SHARP_AND_WRONG, *of_scores)
        ),
        USAGES,
    )


def make(kind: type[SequenceCase], mix: Mix) -> Call:
    """The call for a mix, in float32. Unless a trait says otherwise its losses are low, so that small errors show."""
    rng, batch, classes = np.random.default_rng(mix.seed), mix.sizes["batch"], mix.sizes["classes"]
    blank = classes - 1 if BLANK_LAST in mix else classes // 2 if BLANK_INSIDE in mix else 0
    frames, labels, repeated = _lengths(rng, kind, mix)
    targets = _targets(rng, repeated, labels, classes, blank)

    spare = 2 if SPARE in mix or NEGATIVE_FILLER in mix else 0
    columns = [mix.sizes["labels"] + 1 + spare] if kind.has_columns else []
    scores = noise(rng, (batch, mix.sizes["frames"] + spare, *columns, classes))
    followed = frames.copy()  # how many frames of each sample fit its target
    if UNTRAINED in mix:
        followed[::-2] = 0
    times = _label_times(rng, kind, mix, frames, labels, repeated)
    _follow(rng, scores, times, targets, followed, blank, rivalry=3 if SHARP_AND_WRONG in mix else 1)
    if SHARP in mix or SHARP_AND_WRONG in mix:
        scores = 12 * (scores if kind.holds_logits else scores - scores.max(-1, keepdims=True))
    if FAR in mix:  # by turns, frame by frame
        np.moveaxis(scores, 1, -1)[...] += np.resize([-150, 150], scores.shape[1])
    if SORTED in mix:  # as a data loader pads
        scores[np.arange(scores.shape[1]) >= frames[:, None]] = 0
    if not kind.holds_logits:
        scores -= np.log(np.einsum("...c->...", np.exp(scores)))[..., None]

    padded = np.pad(targets, ((0, 0), (0, spare)))
    filler = -1 if NEGATIVE_FILLER in mix else 0 if SORTED in mix else rng.integers(0, classes, padded.shape)
    padded = np.where(np.arange(padded.shape[1]) < labels[:, None], padded, filler)
    values = np.moveaxis(scores, 0, kind.declared()[0].axes.index("batch"))
    names = [declared.name for declared in kind.declared()]
    case = kind(**dict(zip(names, (values, padded, frames, labels, blank)))).held_as(Held())  # type: ignore[arg-type]
    weights = np.resize([2, -1, 0.5, 0, 1.5], batch)[::-1] * (1 + np.arange(batch) / 64)
    return Call(case, mix.layout, tuple(weights.tolist()) if WEIGHTED in mix else None, usage=mix.usage)


def _lengths(rng: np.random.Generator, kind: type[SequenceCase], mix: Mix) -> tuple[Array, Array, Array]:
    """Frames [N], labels [N], and which labels repeat the one before [N, U]. One sample has the full size."""
    batch, most_frames, most_labels = (mix.sizes[axis] for axis in ("batch", "frames", "labels"))
    # Every third sample is an odd one, which reaches every lane of a power of two. The seed says where they start.
    odd = (batch - 1 - np.arange(batch)) % 3 == mix.seed % np.clip(batch - 1, 1, 3)
    full = 0 if SORTED in mix or batch == 1 else np.flatnonzero(~odd)[-(mix.seed % 2)]
    odd[full] = False

    share, label_share = np.ones(batch), np.ones(batch)
    if RAGGED in mix or SORTED in mix:
        share = np.linspace(0.9, 0.3, batch) if SORTED in mix else rng.uniform(0.35, 0.95, batch)
        label_share = rng.uniform(0.35, 1, batch)
        share[-1] = label_share[-1] = 0.3
        share[full] = label_share[full] = 1
    frames = np.maximum(most_frames * share, min(most_frames, 2)).astype(int)
    room = frames - 1 if most_frames > most_labels else most_labels  # a transducer may have more labels than frames
    labels = np.minimum(np.ceil(most_labels * label_share), room).astype(int)
    if EMPTY in mix:
        labels[odd] = 0
    if INFEASIBLE in mix or FEW_FRAMES in mix:
        labels[odd] = labels[odd].clip(min(most_labels, 2))

    repeats = np.minimum(labels // 2, labels if kind.has_columns else frames - labels - 1).clip(0)
    repeated = _repeated(labels, repeats, most_labels) if REPEATS in mix else np.zeros((batch, most_labels), bool)
    needed = np.ones(batch, int) if kind.has_columns else labels + repeated.sum(1)
    if TIGHT in mix:
        frames[odd] = needed[odd]
    if INFEASIBLE in mix:
        frames[odd] = np.maximum(needed[odd] - 1, 1)
    if FEW_FRAMES in mix:
        frames[odd] = np.clip(labels[odd] // 2, 1, frames[odd])
    return frames, labels, repeated


def _repeated(labels: Array, counts: Array, width: int) -> Array:
    """Even samples repeat at even positions and odd ones at odd positions; first at the end, then at tile edges."""
    positions = np.arange(width)
    shifted = positions + np.arange(len(labels))[:, None] % 2
    at_the_end = (positions >= labels[:, None] - 2) & (shifted % 2 == 0)
    priority = np.where(at_the_end, 2 * width, shifted & -shifted)
    priority *= (positions > 0) & (positions < labels[:, None])
    return (np.argsort(np.argsort(-priority, 1, kind="stable"), 1) < counts[:, None]) & (priority > 0)


def _targets(rng: np.random.Generator, repeated: Array, labels: Array, classes: int, blank: int) -> Array:
    """Every other sample ends on the highest label."""
    steps = np.where(repeated, 0, rng.integers(1, max(classes - 1, 2), repeated.shape)).cumsum(1)
    last = np.take_along_axis(steps, np.maximum(labels - 1, 0)[:, None], 1)
    steps[::-2] -= last[::-2] + 1
    chosen = steps % (classes - 1)
    return chosen + (chosen >= blank)


def _label_times(
    rng: np.random.Generator, kind: type[SequenceCase], mix: Mix, frames: Array, labels: Array, repeated: Array
) -> Array:
    """The frame in which each label is spoken, [N, U]. It is past the sample's end for one that is not."""
    positions = np.arange(repeated.shape[1])
    moments = (positions + rng.random(repeated.shape)) / np.maximum(labels, 1)[:, None]
    moments = np.maximum.accumulate(moments * (rng.random(repeated.shape) < 0.6), 1)  # some follow without a pause
    if OFF_CENTRE in mix:
        moments = 0.05 * moments + 0.95 * ((np.arange(len(labels))[::-1, None] + mix.seed) % 2 == 0)
    if kind.has_columns:
        times = moments * frames[:, None]
    else:
        silence = np.maximum(frames - labels - repeated.sum(1), 0)
        times = positions + repeated.cumsum(1) + moments * (silence[:, None] + 1)
    return np.where(positions < labels[:, None], times.astype(int), frames[:, None])


def _follow(
    rng: np.random.Generator, scores: Array, times: Array, targets: Array, frames: Array, blank: int, rivalry: float
) -> None:
    """Raise the scores along each sample's alignment, in place.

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
