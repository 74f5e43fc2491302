"""Making a case of the arrays that someone saved, and saying what is amiss with it."""

from typing import Any

import numpy as np

from ..arrays import as_array, integer, integers
from ..operation import Case
from .case import is_nested, live, unpack

TARGETS = ("targets", "target", "labels", "label", "y", "ys", "ys_pad", "tokens", "symbols", "transcripts")
_UNITS = "lengths", "length", "lens", "len", "sizes"
_OF_FRAMES = "input", "logit", "logits", "log_probs", "act", "frame", "feat", "src", "x", "output", "out", "encoder_out"
_OF_LABELS = "target", "targets", "label", "labels", "tgt", "y", "ys", "token"
FRAMES = (*(what + unit for what in _OF_FRAMES for unit in _UNITS), "hlens", "ilens", "il", "frames")
LABELS = (*(what + unit for what in _OF_LABELS for unit in _UNITS), "olens", "tl")
BLANK = ("blank", "blank_id", "blank_index", "blank_idx", "blank_label", "blank_token_id", "termination_symbol")


def from_saved(kind: Any, fields: dict[str, Any], layout: str | None) -> Case:
    values_name, _, frames_name, _, _ = names = list(fields)
    for name in names[:2]:
        if fields[name] is None:
            raise ValueError(f"it holds no {name}; name the key with keys={{{name!r}: KEY}} or --key {name}=KEY")
    raw, targets, frames, labels, blank = fields.values()
    values, dtype = as_array(values_name, raw)
    blank = 0 if blank is None else integer("blank", blank)
    if values.ndim == len(kind.axes) - 1:  # one sample, with no batch axis
        values, layout = values[None], "batch-first"
        targets = targets if np.ndim(targets) == 2 else [targets]
    if values.ndim != len(kind.axes):
        raise ValueError(f"{values_name} must have shape [{', '.join(kind.axes)}], not {list(values.shape)}")
    labels = _count_labels(targets, blank % max(values.shape[-1], 1)) if labels is None else labels
    labels = np.atleast_1d(integers("target_lengths", labels))
    frames = None if frames is None else np.atleast_1d(integers(frames_name, frames))
    fits = {"batch-first": values, "time-first": values.swapaxes(0, 1)}
    if layout is None:
        possible = [name for name, view in fits.items() if len(view) == len(labels)]
        if len(possible) == 2 and len(labels) > 1:
            raise ValueError(
                f"{values_name} has shape {list(values.shape)}, so batch and time cannot be told apart; "
                'choose with layout="batch-first" or "time-first" (--layout)'
            )
        if not possible:
            raise ValueError(f"{values_name} has shape {list(values.shape)}, but there are {len(labels)} targets")
        layout = possible[0]
    values = fits[layout]
    frames = np.full(len(values), values.shape[1]) if frames is None else frames
    dtype = dtype if "float" in dtype else "float64"
    return kind(np.moveaxis(values, 0, kind.batch_axis), targets, frames, labels, blank, dtype=dtype)


def _count_labels(targets: Any, blank: int) -> Any:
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


def advice(case: Case) -> list[str]:
    values, _, frames, labels = unpack(case)
    notes, mask = [], live(case)
    for sample in np.flatnonzero(frames < case.frames_needed)[:3]:
        notes.append(
            f"Sample {sample} has too few frames: {frames[sample]}, where its {labels[sample]} labels need "
            f"{case.frames_needed[sample]}. Its true loss is inf."
        )
    for at in np.argwhere(~(values < np.inf) & mask[..., None])[:1]:
        notes.append(f"Sample {at[0]} already holds {values[tuple(at)]} in frame {at[1]}, before the kernel sees it.")
    scores = values[mask].astype(float)
    scores = scores[(scores < np.inf).all(-1)]
    if len(scores) and scores.min() >= 0 and np.allclose(scores.sum(-1), 1, atol=0.02):
        notes.append("The scores are probabilities: they sum to 1 over the classes. Take their logarithm.")
    elif len(scores) and values.ndim == 3 and (gap := np.abs(np.logaddexp.reduce(scores, -1)).max()) > 0.05:
        notes.append(
            f"log_probs are not normalised (a frame's logsumexp is off by {gap:.3g}): they look like logits. "
            "Apply log_softmax over the classes first."
        )
    return notes
