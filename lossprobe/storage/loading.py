"""A case from a file of ours, or from a batch that somebody dumped or holds."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.case import Case
from ..core.parse_supports import read_supports
from ..operations import operation, operation_names
from .batch import Batch
from .files import read_file
from .own_format import HEADER, restore

MAX_BYTES = 2**31
LAYOUTS = "batch-first", "time-first", "time-last"


def load(
    path: str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any],
    op: str | None = None,
    *,
    layout: str | None = None,
    keys: Mapping[str, str] | None = None,
    supports: Mapping[str, object] | str | None = None,
    max_bytes: int = MAX_BYTES,
    **values: object,
) -> Case:
    """A case from a dict of tensors, a tuple in the order of the arguments, or a file that holds either.

    path: the dict or tuple itself, or a file from `save`, `torch.save`, `numpy.savez` or safetensors.
    layout: "batch-first", "time-first" or "time-last" ([N, C, T]), where the shapes cannot tell.
    keys: the batch's name for an argument, as in {"log_probs": "ctc_out"}.
    supports: as for `check`. A batch takes its blank, `k` and `renormalize` from it, if it holds none.
    values: arguments that the batch lacks or has wrong, as in blank=28 or k=8.

    Keys may have any letter case, and a safetensors file's metadata may hold the settings. The scores may be
    batch-first, time-first or a list of samples, and the targets concatenated, padded or a list of rows. For a loss
    over rows, several sequences become one list of rows, which keeps their strides only if that needs no copy;
    torch's [batch, classes, time] is "time-last". A label that is out of range, or is the blank, is refused with its
    position.

    Missing input lengths come from a mask such as optax's `logit_paddings`, or else are all the frames. Missing target
    lengths come from a mask, or from padding that is negative, `pad_token_id`, `pad_idx` or the blank. Lengths that are
    floats up to 1, as SpeechBrain's are, are fractions of the padded length; a `Case` itself refuses those.

    It asks, and does not guess, for a transducer's blank, since libraries disagree on that. It also asks if targets end
    in 0 while the blank is not 0 and no lengths are given, and if an entry `scale` is above 64, which may be a loss
    scale.
    """
    if layout not in (None, *LAYOUTS):
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    declared = read_supports(operation(op), supports).fixed if op and supports else {}
    file = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    try:
        saved = read_file(file, max_bytes) if file else path
        if isinstance(saved, Mapping) and isinstance(saved.get(HEADER), np.ndarray):
            return restore(dict(saved), op, values)
        if op is None:
            raise ValueError(f"say what it is for with op=, one of {', '.join(operation_names())}")
        return Batch.of(operation(op), saved, layout, keys or {}, values, declared).case()
    except ValueError as error:
        raise ValueError(f"{file.name if file else 'the batch'}: {error}") from None
