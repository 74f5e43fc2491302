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
