"""Targets and lengths, as people name them and hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, as_array, integers

TARGETS = ("target", "labels", "label", "y", "ys", "ys_pad", "tokens", "symbols", "transcripts")
BLANK = ("blank_id", "blank_index", "blank_idx", "blank_label", "blank_token_id", "termination_symbol", "mask_index")
PADDING = (
    "pad_token_id",
    "pad_idx",
    "pad_id",
    "pad_index",
    "padding_idx",
    "padding_value",
    "ignore_id",
    "ignore_index",
)
FRAME_MASKS = (
    "logit_paddings",
    "logits_paddings",
    "input_paddings",
    "attention_mask",
    "padding_mask",
    "encoder_padding_mask",
    "encoder_mask",
    "frame_mask",
    "src_mask",
    "input_mask",
    "audio_mask",
    "mask",
)
LABEL_MASKS = (
    "label_paddings",
    "labels_paddings",
    "target_paddings",
    "labels_attention_mask",
    "decoder_attention_mask",
    "labels_mask",
    "label_mask",
    "target_mask",
    "tgt_mask",
)
_UNITS = "lengths", "length", "lens", "len", "sizes"
_OF_FRAMES = (
    "input",
    "logit",
    "logits",
    "log_probs",
    "act",
    "frame",
    "feat",
    "src",
    "x",
    "output",
    "out",
    "encoder_out",
    "t",
)
_OF_LABELS = "target", "targets", "label", "labels", "tgt", "y", "ys", "token", "tokens", "u"
FRAMES = (*(what + unit for what in _OF_FRAMES for unit in _UNITS), "wav_lens", "hlens", "ilens", "il", "frames")
LABELS = (*(what + unit for what in _OF_LABELS for unit in _UNITS), "olens", "tl")
# transformers takes the padding token for the blank. fairseq has both, so its name settles nothing.
BLANK_NAMES = {
    "aliases": BLANK,
    "last_resorts": ("pad_token_id",),
    "resembles": "blank|^(pad(ding)?(idx|id|index|value)|ignore(id|index))$",
    "spellings": {"first": 0, "last": -1},
}


def is_nested(targets: object) -> bool:
    """Whether the targets are a list of rows, which may differ in length."""
    return isinstance(targets, list | tuple) and any(np.ndim(row) for row in targets[:1])


def pad(rows: Sequence[Array]) -> Array:
    """[N, the longest row], filled up with 0."""
    out = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for sample, row in enumerate(rows):
        out[sample, : len(row)] = row
    return out


def as_rows(targets: Any) -> Array:
    """Nested targets padded to [N, U]; any others in the shape that they have."""
    if is_nested(targets):
        return pad([integers("targets", row).ravel() for row in targets])
    return integers("targets", targets)


def padded(targets: Any, labels: Array) -> Array:
    """Targets [N, U], from padded, nested or concatenated ones and their lengths [N]."""
    if is_nested(targets):
        for sample, (row, length) in enumerate(zip(targets, labels)):
            if (count := integers("targets", row).size) < length:
                raise ValueError(f"target_lengths of sample {sample} is {length}, but its target has {count} labels")
    rows = as_rows(targets)
    if rows.ndim == 1:
        if len(rows) != labels.sum():
            raise ValueError(f"concatenated targets hold {len(rows)} labels; target_lengths sum to {labels.sum()}")
        rows = pad(np.split(rows, np.cumsum(labels)[:-1]))
    if rows.ndim != 2 or len(rows) != len(labels):
        raise ValueError(f"targets must be concatenated or [{len(labels)}, labels], not {list(rows.shape)}")
    return rows


def as_fractions(name: str, lengths: object) -> Array | None:
    """The lengths [N] if they may be shares of the padded length, as SpeechBrain's are: floats from 0 to 1."""
    array = np.atleast_1d(as_array(name, lengths)[0])
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and 0 < array.max() <= 1:
        return array.astype(float)
    return None


def is_whole(array: Array) -> bool:
    """Whether every element is a whole number."""
    return bool((array == np.rint(array)).all())
