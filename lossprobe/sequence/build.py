"""Batches of frames and labels, built from a recipe. Each sample has lengths and a pattern of its own."""

from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.distributions import noise
from ..core.supports import Supports
from ..core.traits import SPARE, Recipe
from . import traits
from .alignments import follow, label_times
from .case import SequenceCase


def fit(kind: type[SequenceCase], recipe: Recipe, supports: Supports) -> Recipe:
    """Give a recipe enough classes for its blank, and for CTC enough frames for its labels, or else fewer labels."""
    blank, labels = recipe.settings["blank"], recipe.sizes["labels"]
    classes = supports.nearest("classes", recipe.sizes["classes"], least=max(2, blank + 1, -blank))
    frames = supports.nearest("frames", recipe.sizes["frames"], least=1)
    if labels > _most_labels(kind, frames, classes):
        frames = supports.nearest("frames", labels + 1 + (labels if classes == 2 else min(labels, 16)))
        labels = supports.nearest("labels", labels, most=_most_labels(kind, frames, classes))
    batch = supports.nearest("batch", recipe.batch, least=1)
    return recipe.at({"batch": batch, "classes": classes, "labels": labels, "frames": frames})


def _most_labels(kind: type[SequenceCase], frames: Any, classes: int) -> Any:
    """With two classes every label is a repeat, and CTC needs a blank between repeats."""
    return 2**30 if kind.has_columns else frames if classes > 2 else (frames + 1) // 2


def build(kind: type[SequenceCase], recipe: Recipe, supports: Supports) -> SequenceCase:
    """The case for a recipe, in float32. Unless a trait says otherwise its losses are low, so small errors show."""
    rng, sizes = np.random.default_rng(recipe.seed), recipe.sizes
    classes, blank = sizes["classes"], recipe.settings["blank"] % sizes["classes"]
    frames, labels, repeated = _lengths(rng, kind, recipe, supports)
    targets = _targets(rng, repeated, labels, classes, blank)

    has_room = all(supports.allows(axis, sizes[axis] + 2) for axis in ("frames", "labels"))
    spare = 2 if SPARE in recipe and has_room else 0
    width = sizes["labels"] + spare
    scores = noise(rng, (recipe.batch, sizes["frames"] + spare, *[width + 1] * kind.has_columns, classes))
    followed = frames.copy()  # how many frames of each sample fit its target
    if traits.UNTRAINED in recipe:
        followed[::-2] = 0
    times = label_times(rng, kind, frames, labels, repeated, off_centre=traits.OFF_CENTRE in recipe)
    follow(rng, scores, times, targets, followed, blank, rivalry=3 if traits.SHARP_AND_WRONG in recipe else 1)
    if traits.SHARP in recipe or traits.SHARP_AND_WRONG in recipe:
        scores *= 12
    if traits.SORTED in recipe:  # as a data loader pads
        scores[np.arange(scores.shape[1]) >= frames[:, None]] = 0
    if not recipe.settings.get("fused_log_softmax", kind.holds_logits):
        if traits.SHARP in recipe or traits.SHARP_AND_WRONG in recipe:
            scores -= scores.max(-1, keepdims=True)
        scores -= np.log(np.einsum("...c->...", np.exp(scores)))[..., None]

    padded = np.pad(targets, ((0, 0), (0, spare)))[:, :width]
    filler = 0 if traits.SORTED in recipe else rng.integers(0, classes, padded.shape)
    padded = np.where(np.arange(width) < labels[:, None], padded, filler)
    values = np.moveaxis(scores, 0, kind.declared()[0].axes.index("batch"))
    return kind(values, padded, frames, labels, **{**recipe.settings, "blank": blank})  # type: ignore[call-arg, arg-type]


def _lengths(
    rng: np.random.Generator, kind: type[SequenceCase], recipe: Recipe, supports: Supports
) -> tuple[Array, Array, Array]:
    """Frames [N], labels [N], and which labels repeat the one before [N, max(U, 1)]. One sample has the full size.

    The last sample and every third are the edge cases, which a trait makes empty or short. A step of three reaches
    every lane of a power of two.
    """
    batch, most_frames, most_labels = recipe.batch, recipe.sizes["frames"], recipe.sizes["labels"]
    edge = np.arange(batch) % 3 == recipe.seed % 3
    edge[-1] = True
    full = 0 if traits.SORTED in recipe or edge.all() else np.flatnonzero(~edge)[-(recipe.seed % 2)]
    edge[full] = False

    share, label_share = np.ones(batch), np.ones(batch)
    if any(trait in recipe for trait in traits.UNEVEN):
        share = np.linspace(0.9, 0.5, batch) if traits.SORTED in recipe else rng.uniform(0.5, 0.95, batch)
        label_share = rng.uniform(0.35, 1, batch)
        share[-1], label_share[-1] = 0.5, 0.3
        share[full] = label_share[full] = 1
    frames = np.maximum(most_frames * share, max(min(most_frames, 2), supports.shortest("frames"))).astype(int)
    room = np.minimum(_most_labels(kind, frames, recipe.sizes["classes"]), most_labels)
    labels = np.minimum(np.ceil(most_labels * label_share), frames - 1 if most_frames > most_labels else room)
    labels = labels.clip(max=room).astype(int)
    if traits.EMPTY in recipe:
        labels[edge] = 0
    if traits.INFEASIBLE in recipe or traits.FEW_FRAMES in recipe:
        labels[edge] = labels[edge].clip(min(most_labels, 2))
    if traits.ONE_FRAME in recipe:
        labels[edge] = min(most_labels, 1)
    labels = labels.clip(supports.shortest("labels"))

    repeats = np.minimum(labels // 2, labels if kind.has_columns else frames - labels - 1) * (traits.REPEATS in recipe)
    repeated = _repeated(labels, labels if recipe.sizes["classes"] == 2 else repeats, max(most_labels, 1))
    needed = np.ones(batch, int) if kind.has_columns else labels + repeated.sum(1)
    frames = np.maximum(frames, needed)
    if traits.TIGHT in recipe or traits.ONE_FRAME in recipe:
        frames[edge] = needed[edge]
    if traits.INFEASIBLE in recipe:
        frames[edge] = needed[edge] - 1
    if traits.FEW_FRAMES in recipe:
        frames[edge] = np.minimum(labels[edge] // 2, frames[edge])
    frames = frames.clip(1)
    if traits.NO_FRAMES in recipe:
        frames[edge] = 0
    return frames.clip(supports.shortest("frames")), labels, repeated


def _repeated(labels: Array, counts: Array, width: int) -> Array:
    """Even samples repeat at even positions and odd ones at odd positions; first at the end, then at tile edges."""
    positions = np.arange(width)
    shifted = positions + np.arange(len(labels))[:, None] % 2
    at_the_end = (positions >= labels[:, None] - 2) & (shifted % 2 == 0)
    priority = np.where(at_the_end, 2 * width, shifted & -shifted)
    priority *= (positions > 0) & (positions < labels[:, None])
    return (np.argsort(np.argsort(-priority, 1, kind="stable"), 1) < counts[:, None]) & (priority > 0)


def _targets(rng: np.random.Generator, repeated: Array, labels: Array, classes: int, blank: int) -> Array:
    """Random labels in the shape of `repeated`. Every other sample ends on the highest label."""
    steps = np.where(repeated, 0, rng.integers(1, max(classes - 1, 2), repeated.shape)).cumsum(1)
    last = np.take_along_axis(steps, np.maximum(labels - 1, 0)[:, None], 1)
    steps[::-2] -= last[::-2] + 1
    chosen = steps % (classes - 1)
    return chosen + (chosen >= blank)
