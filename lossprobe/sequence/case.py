"""Validating, reading and editing a case of frames and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, floats, frozen, integer, integers, log_softmax
from ..distributions import Params
from ..operation import NO_FRAMES, Case, assign

HUGE = 1e4


def validate(case: Case) -> None:
    """Replace the fields of a new case by checked, read-only copies."""
    (values_name, values), (_, targets), (frames_name, frames), (_, labels), (_, blank) = case.arguments.items()
    values, dtype = floats(values_name, values, case.axes, case.dtype)
    batch, most_frames, *columns, classes = np.moveaxis(values, case.batch_axis, 0).shape
    if 0 in (batch, classes, *columns):
        raise ValueError(f"{values_name} of shape {list(values.shape)} is empty; its axes are {', '.join(case.axes)}")
    blank = integer("blank", blank)
    if not -classes * bool(columns) <= blank < classes:  # transducer libraries count a negative blank from the end
        raise ValueError(f"blank is {blank}, but there are {classes} classes")
    frames = _lengths(frames_name, frames, batch, case.axes)
    labels = _lengths("target_lengths", labels, batch, case.axes)
    targets = _padded(targets, labels)
    _at_most(frames_name, frames, most_frames, f"{values_name} has only {most_frames} frames")
    _at_most("target_lengths", labels, targets.shape[1], f"targets has only {targets.shape[1]} columns")
    for count in columns:
        _at_most("target_lengths", labels, count - 1, f"{values_name} has {count} columns, for {count - 1} labels")
    used = np.arange(targets.shape[1]) < labels[:, None]
    for bad, problem in (
        ((targets < 0) | (targets >= classes), f"is out of range for {classes} classes"),
        (targets == blank % classes, "equals the blank"),
    ):
        for sample, position in np.argwhere(bad & used)[:1]:
            raise ValueError(
                f"label {targets[sample, position]} of sample {sample}, position {position}, {problem}: "
                "the call is at fault, not the kernel. Check the targets, their lengths and `blank`"
            )
    checked = values, frozen(targets), frozen(frames), frozen(labels), blank % classes
    assign(case, **dict(zip(case.arguments, checked)), dtype=dtype, params=Params(case.params))


def _lengths(name: str, data: Any, batch: int, axes: tuple[str, ...]) -> Array:
    lengths = np.atleast_1d(integers(name, data))
    if lengths.shape != (batch,):
        raise ValueError(
            f"{name} has shape {list(lengths.shape)}, but the batch has {batch} samples (axes: {', '.join(axes)})"
        )
    for sample in np.flatnonzero(lengths < 0)[:1]:
        raise ValueError(f"{name} of sample {sample} is negative: {lengths[sample]}")
    return lengths


def _at_most(name: str, lengths: Array, limit: int, reason: str) -> None:
    for sample in np.flatnonzero(lengths > limit)[:1]:
        raise ValueError(f"{name} of sample {sample} is {lengths[sample]}, but {reason}")


def is_nested(targets: Any) -> bool:
    return isinstance(targets, list | tuple) and any(np.ndim(row) for row in targets[:1])


def _padded(targets: Any, labels: Array) -> Array:
    if is_nested(targets):
        rows = [integers("targets", row).ravel() for row in targets]
        for sample, (row, length) in enumerate(zip(rows, labels)):
            if len(row) < length:
                raise ValueError(f"target_lengths of sample {sample} is {length}, but its target has {len(row)} labels")
        targets = pad(rows)
    targets = integers("targets", targets)
    if targets.ndim == 1:
        if len(targets) != labels.sum():
            raise ValueError(f"concatenated targets hold {len(targets)} labels; target_lengths sum to {labels.sum()}")
        targets = pad(np.split(targets, np.cumsum(labels)[:-1]))
    if targets.ndim != 2 or len(targets) != len(labels):
        raise ValueError(f"targets must be concatenated or [{len(labels)}, labels], not {list(targets.shape)}")
    return targets


def pad(rows: Sequence[Any]) -> Array:
    out = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for sample, row in enumerate(rows):
        out[sample, : len(row)] = row
    return out


def unpack(case: Case) -> tuple[Array, Array, Array, Array]:
    """Batch-first values, targets, frames per sample and labels per sample."""
    values, targets, frames, labels, _ = case.arguments.values()
    return np.moveaxis(values, case.batch_axis, 0), targets, frames, labels


def edit(case: Case, renormalise: bool = False, **changes: Any) -> Case:
    """A case with other `values` (batch first), `targets`, `frames`, `labels` or `blank`."""
    fields = dict(zip(("values", "targets", "frames", "labels"), unpack(case)), blank=case.blank) | changes
    values: Any = fields.pop("values")
    if renormalise:
        values = np.where(np.isfinite(normalised := log_softmax(values)), normalised, values)
    return type(case)(np.moveaxis(values, 0, case.batch_axis), *fields.values(), dtype=case.dtype)


def take(case: Case, samples: Sequence[int]) -> Case:
    values, targets, frames, labels = (array[list(samples)] for array in unpack(case))
    return edit(case, values=values, targets=targets, frames=frames, labels=labels)


def live(case: Case) -> Array:
    """Which rows of the batch-first values are not padding."""
    values, _, frames, labels = unpack(case)
    mask = np.arange(values.shape[1]) < frames[:, None]
    return mask if values.ndim == 3 else mask[..., None] & (np.arange(values.shape[2]) <= labels[:, None, None])


def repeats(case: Case) -> Array:
    """How many labels of each sample equal the one before."""
    _, targets, _, labels = unpack(case)
    return ((targets[:, 1:] == targets[:, :-1]) & (np.arange(1, targets.shape[1]) < labels[:, None])).sum(1)


def resize(case: Case, frames: Any, labels: Any) -> Case:
    """A case of these lengths with no spare padding. A sample that grows cycles through what it had."""
    values, targets, old_frames, old_labels = unpack(case)
    frames, labels = np.broadcast_to(frames, len(values)), np.broadcast_to(labels, len(values))
    samples = np.arange(len(values))[:, None]

    def positions(old: Array, new: Array, available: int, least: int) -> Array:
        steps = np.arange(max(new.max(), least))
        return np.where(steps < new[:, None], steps % np.maximum(old, 1)[:, None], steps % max(available, 1))

    if not values.shape[1]:
        values = np.zeros((len(values), 1, *values.shape[2:]))
    values = values[samples, positions(old_frames, frames, values.shape[1], 1)]
    if values.ndim == 4:
        columns = positions(old_labels + 1, labels + 1, values.shape[2], 1)
        values = np.take_along_axis(values, columns[:, None, :, None], 2)
    targets = np.pad(targets, ((0, 0), (0, 1)))[samples, positions(old_labels, labels, targets.shape[1], 0)]
    fresh = (old_labels == 0)[:, None] & (np.arange(targets.shape[1]) < labels[:, None])
    targets = np.where(fresh, (case.blank + 1) % values.shape[-1], targets)
    return edit(case, values=values, targets=targets, frames=frames, labels=labels)


def trim(case: Case) -> Case:
    """The case without the padding that no sample needs; the very same object if it has none."""
    values, targets, frames, labels = unpack(case)
    needed = (max(frames.max(), 1), labels.max() + 1)[: values.ndim - 2]
    return case if values.shape[1:-1] == needed and targets.shape[1] == labels.max() else resize(case, frames, labels)


def sizes(case: Case) -> dict[str, int]:
    values, _, frames, labels = unpack(case)
    return {"batch": len(values), "classes": values.shape[-1], "labels": int(labels.max()), "frames": int(frames.max())}


def hazard(case: Case, ceiling: float = HUGE) -> str:
    values, _, frames, _ = unpack(case)
    if not frames.all():
        return NO_FRAMES
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        return "values that are not finite"
    if low < -HUGE or high > ceiling:
        scores = values[live(case)]
        if scores.min() < -HUGE or scores.max() > ceiling:
            return "very large magnitudes"
    return ""
