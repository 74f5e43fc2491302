"""The lengths of a saved batch, from fractions, from masks, or from the padding of its targets."""

from typing import Any

import numpy as np

from ..core.arrays import Array, as_array, integers
from .fields import as_fractions, as_rows, is_nested, is_whole


def _marks_padding(key: str) -> bool:
    """As optax's `logit_paddings` and `label_paddings` do."""
    return key.lower().endswith("paddings")


def is_mask(lengths: Any, key: str = "") -> bool:
    """Whether they have a column for each frame or label, where lengths have one number for each sample."""
    if _marks_padding(key):
        return True
    shape = np.shape(lengths) if hasattr(lengths, "shape") or not is_nested(lengths) else (1, len(lengths[0]))
    return len(shape) > 1 and shape[-1] > 1


def _marked(mask: Any) -> Array:
    """As a table of flags, from any device and dtype."""
    values = np.atleast_2d(mask.tolist() if hasattr(mask, "tolist") else mask)
    if len(np.unique(values)) > 2:
        raise ValueError(f"lengths of shape {list(values.shape)} are neither one number a sample nor a mask")
    return values.reshape(len(values), -1) != 0


def from_mask(key: str, mask: Any) -> list[int]:
    """It may mark what is used, or the padding. Unless its key tells, a sample starts with something that is used."""
    marked = _marked(mask)
    used = marked if marked[:, :1].any() and not _marks_padding(key) else ~marked
    if (used[:, 1:] > used[:, :-1]).any():
        raise ValueError(f"{key} has gaps or padding on the left, and a loss takes padding only on the right")
    return used.sum(1).tolist()


def frames_from_mask(name: str, key: str, mask: Any, batch: int, frames: int) -> list[int]:
    """A mask over the model's input says nothing about its output, unless nothing is padded."""
    marked = _marked(mask)
    if marked.shape == (frames, batch) != (batch, frames):
        marked = marked.T
    lengths, columns = from_mask(key, marked), marked.shape[1]
    if columns == frames:
        return lengths
    if min(lengths) == columns:
        return [frames] * len(lengths)
    raise ValueError(
        f"{key} has {columns:,} columns for {frames:,} frames. A mask over audio samples or input features cannot give "
        f"the lengths, which depend on the model's subsampling. Catch the batch with lp.watch, which sees them; "
        f"or give them as {name}=[...] (--set {name}=...); or count every frame with {name}=None (--set {name}=None)"
    )


def as_counts(name: str, frames: object, labels: object, most_frames: int, targets: object) -> tuple[object, object]:
    """Both lengths, with fractions of the padded length turned into counts. Missing frames mean all of them."""
    frame_shares = None if frames is None else as_fractions(name, frames)
    label_shares = as_fractions("target_lengths", labels)
    if label_shares is not None and (frame_shares is not None or not is_whole(label_shares)):
        rows = as_rows(targets)
        if rows.ndim != 2:
            raise ValueError("target_lengths are fractions, which need padded targets; give counts, as integers")
        labels = _shares_of(rows.shape[1], label_shares)
    if frames is None:
        frames = [most_frames] * as_array("target_lengths", labels)[0].size
    elif frame_shares is not None:
        frames = _shares_of(most_frames, frame_shares)
    return _flat(frames), _flat(labels)


def _shares_of(whole: int, shares: Array) -> list[int]:
    return np.rint(shares * whole).astype(int).tolist()


def _flat(lengths: Any) -> object:
    """[N], also from the column [N, 1] that Keras has."""
    return lengths.reshape(-1) if getattr(lengths, "ndim", 1) == 2 else lengths


def count_labels(targets: Any, blank: int, padding: int | None) -> list[int]:
    """Target lengths from the padding, which is negative, or else the batch's own value, or else the blank."""
    if not is_nested(targets) and np.ndim(targets) != 2:
        raise ValueError(
            "it holds no target_lengths, which concatenated targets need; "
            "give them as target_lengths=[...] or --set target_lengths=[...]"
        )
    rows = [integers("targets", row) for row in targets]
    negative = any((row < 0).any() for row in rows)
    padded = len(rows) > 1 and len(set(map(len, rows))) == 1
    known = negative or padding is not None
    if padded and not known and (np.array(rows)[:, -1:] == 0).any() and not np.isin(blank, rows):
        raise ValueError(
            f"it holds no target_lengths, and with blank {blank} a target's last 0 may be a label or padding; "
            "give them as target_lengths=[...] or --set target_lengths=[...]"
        )
    used = [row >= 0 if negative else (row != blank) & (row != padding) for row in rows]
    return [int(np.flatnonzero(row).max(initial=-1)) + 1 for row in used]
