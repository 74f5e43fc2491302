"""The arguments of a case, from the arrays that someone saved."""

from typing import Any

import numpy as np

from ..core.arrays import Array, as_array, integer, integers
from ..core.case import Field
from .fields import as_fractions, as_rows, is_nested, is_whole


def from_saved(declared: tuple[Field, ...], entries: dict[str, Any], layout: str | None) -> dict[str, Any]:
    """The keywords of a case. The layout and the lengths are worked out where they are missing."""
    main, _, frames_field, *_ = declared
    for name in (main.name, "targets"):
        if name not in entries:
            raise ValueError(f"it holds no {name}; name the key with keys={{{name!r}: KEY}} or --key {name}=KEY")
    values, dtype = as_array(main.name, entries[main.name])
    targets, blank = entries["targets"], integer("blank", entries.get("blank", 0))
    if values.ndim == len(main.axes) - 1:  # one sample, with no batch axis
        values, layout = values[None], "batch-first"
        targets = targets if np.ndim(targets) == 2 else [targets]
    if values.ndim != len(main.axes):
        raise ValueError(f"{main.name} must have shape [{', '.join(main.axes)}], not {list(values.shape)}")

    frames, labels = entries.get(frames_field.name), entries.get("target_lengths")
    if labels is None:
        labels = _count_labels(targets, blank % max(values.shape[-1], 1))
    batch = len(np.atleast_1d(as_array("target_lengths", labels)[0]))
    values = _batch_first(main.name, values, batch, layout)
    frames, labels = _as_counts(frames_field.name, frames, labels, values.shape[1], targets)
    values = np.moveaxis(values, 0, main.axes.index("batch"))
    read = {"targets": targets, frames_field.name: frames, "target_lengths": labels, "blank": blank}
    return entries | read | {main.name: values, "dtype": dtype if "float" in dtype else ""}


def _batch_first(name: str, values: Array, batch: int, layout: str | None) -> Array:
    views = {"batch-first": values, "time-first": values.swapaxes(0, 1)}
    if layout:
        return views[layout]
    possible = [view for view in views.values() if len(view) == batch]
    if not possible:
        raise ValueError(f"{name} has shape {list(values.shape)}, but there are {batch} targets")
    if len(possible) == 2 and batch > 1:
        raise ValueError(
            f"{name} has shape {list(values.shape)}, so batch and time cannot be told apart; "
            'choose with layout="batch-first" or "time-first" (--layout)'
        )
    return possible[0]


def _as_counts(name: str, frames: object, labels: object, most_frames: int, targets: object) -> tuple[object, object]:
    """Both lengths, with fractions of the padded length turned into counts. Missing frames mean all of them."""
    frame_shares = None if frames is None else as_fractions(name, frames)
    label_shares = as_fractions("target_lengths", labels)
    if label_shares is not None and (frame_shares is not None or not is_whole(label_shares)):
        rows = as_rows(targets)
        if rows.ndim != 2:
            raise ValueError("target_lengths are fractions, which need padded targets; give counts, as integers")
        labels = np.rint(label_shares * rows.shape[1]).astype(int)
    if frames is None:
        frames = np.full(as_array("target_lengths", labels)[0].size, most_frames)
    elif frame_shares is not None:
        frames = np.rint(frame_shares * most_frames).astype(int)
    return frames, labels


def _count_labels(targets: Any, blank: int) -> list[int]:
    """Target lengths from the padding, which is negative or, if nothing is, the blank."""
    if not is_nested(targets) and np.ndim(targets) != 2:
        raise ValueError("it holds no target_lengths; name the key with keys= or --key target_lengths=KEY")
    rows = [integers("targets", row) for row in targets]
    negative = any((row < 0).any() for row in rows)
    padded = len(rows) > 1 and len(set(map(len, rows))) == 1
    if padded and not negative and (np.array(rows)[:, -1:] == 0).any() and not np.isin(blank, rows):
        raise ValueError(
            f"it holds no target_lengths, and with blank {blank} a target's last 0 may be a label or padding; "
            "give them as target_lengths=[...] or --set target_lengths=[...]"
        )
    used = [row >= 0 if negative else row != blank for row in rows]
    return [np.flatnonzero(row).max(initial=-1) + 1 for row in used]
