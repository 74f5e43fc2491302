"""The arguments of a case, from the arrays that someone saved."""

from typing import Any

import numpy as np

from ..core.arrays import Array, as_array, integer, log_softmax, strides_of
from ..core.case import Field
from ..core.saved import Saved
from .fields import PADDING, as_rows, is_nested
from .lengths import as_counts, count_labels, frames_from_mask, from_mask, is_mask


def from_saved(declared: tuple[Field, ...], saved: Saved) -> tuple[dict[str, Any], tuple[int, ...]]:
    """The keywords of a case, and the strides of its scores. The layout and the lengths are worked out if missing."""
    (main, _, frames_field, *_), given = declared, saved.arguments
    for name in (main.name, "targets"):
        if name not in given:
            raise ValueError(saved.lacking(name))
    targets, blank = given["targets"], declared[4].read(given.get("blank", 0))
    frames, labels, layout = given.get(frames_field.name), given.get("target_lengths"), saved.layout
    if samples := _ragged_samples(main, given[main.name]):
        values, dtype, layout = _stacked([array for array, _ in samples]), samples[0][1], "batch-first"
        frames = [len(array) for array, _ in samples] if frames is None else frames
    else:
        values, dtype = as_array(main.name, given[main.name])
    if values.ndim == len(main.axes) - 1:  # one sample, with no batch axis
        values, layout = values[None], "time-last" if layout == "time-last" else "batch-first"
        targets = targets if is_nested(targets) or np.ndim(targets) == 2 else [targets]
    if values.ndim != len(main.axes):
        raise ValueError(f"{main.name} must have shape [{', '.join(main.axes)}], not {list(values.shape)}")

    if labels is None:
        classes = values.shape[1 if layout == "time-last" else -1]
        padding = saved.called(PADDING)
        labels = count_labels(
            targets, blank % max(classes, 1), None if padding is None else integer("padding", padding)
        )
    elif is_mask(labels, key := saved.keys.get("target_lengths", "target_lengths")):
        labels = from_mask(key, labels)
    if layout is None and _may_be_time_last(values, targets, frames):
        raise ValueError(
            f"{main.name} has shape {list(values.shape)}, which may be [batch, classes, frames]; "
            'choose with layout="time-last" if it is, or "batch-first" if it is [batch, frames, classes] (--layout)'
        )
    order = _batch_first(main.name, values, as_array("target_lengths", labels)[0].size, layout)
    batch, most_frames, *_, classes = (values.shape[axis] for axis in order)
    if is_mask(frames, key := saved.keys.get(frames_field.name, "it")):
        frames = frames_from_mask(frames_field.name, key, frames, batch, most_frames)
    frames, labels = as_counts(frames_field.name, frames, labels, most_frames, targets)
    order.insert(main.axes.index("batch"), order.pop(0))
    read = {
        "targets": targets,
        frames_field.name: frames,
        "target_lengths": labels,
        "blank": blank + classes if blank < 0 else blank,
    }
    strides = strides_of(given[main.name])
    if strides:
        steps = (0, *strides[:-1])[-len(order) :]  # a single sample has no batch axis
        strides = *(steps[axis] for axis in order), strides[-1]
    return given | read | {main.name: values.transpose(order), "dtype": dtype if "float" in dtype else ""}, strides


def _ragged_samples(main: Field, scores: object) -> list[tuple[Array, str]]:
    """Each sample's scores with their dtype, if they are a list of samples that differ in length. Otherwise none."""
    if not isinstance(scores, list | tuple):
        return []
    samples = [as_array(main.name, sample) for sample in scores]
    shapes = {array.shape for array, _ in samples}
    alike = {(len(shape), shape[-1:]) for shape in shapes}
    return samples if len(shapes) > 1 and len(alike) == 1 and samples[0][0].ndim == len(main.axes) - 1 else []


def _stacked(samples: list[Array]) -> Array:
    """Padded with zeros."""
    shape = np.max([sample.shape for sample in samples], 0)
    return np.stack([np.pad(sample, [(0, spare) for spare in shape - sample.shape]) for sample in samples])


def _may_be_time_last(values: Array, targets: Any, frames: Any) -> bool:
    """Whether the middle axis may hold the classes, as it does in the output of a convolution."""
    if values.ndim != 3 or not values.size:
        return False
    (batch, middle, last), rows = values.shape, as_rows(targets)
    if rows.max(initial=0) >= middle or (rows.ndim == 2 and len(rows) != batch):
        return False
    if frames is not None:
        longest = np.shape(frames)[-1] if is_mask(frames) else as_array("the lengths", frames)[0].max(initial=0)
        if longest != last or longest == middle or (longest < middle and rows.max(initial=0) < last):
            return False
    first = values[:1].astype(float)
    if np.allclose(log_softmax(first[:, 0]), first[:, 0], atol=0.05):
        return False
    normalised = np.allclose(log_softmax(first[..., 0]), first[..., 0], atol=0.05)
    return middle < last or normalised or rows.max(initial=0) >= last


def _batch_first(name: str, values: Array, batch: int, layout: str | None) -> list[int]:
    """The order of the axes that puts the batch first, the frames second and the classes last."""
    others = range(2, values.ndim)
    orders = {"batch-first": [0, 1, *others], "time-first": [1, 0, *others]}
    if layout:
        return orders.get(layout, [0, *others, 1])
    possible = [order for order in orders.values() if values.shape[order[0]] == batch]
    if not possible:
        raise ValueError(f"{name} has shape {list(values.shape)}, but there are {batch} targets")
    if len(possible) == 2 and batch > 1:
        raise ValueError(
            f"{name} has shape {list(values.shape)}, so batch and time cannot be told apart; "
            'choose with layout="batch-first" or "time-first" (--layout)'
        )
    return possible[0]
