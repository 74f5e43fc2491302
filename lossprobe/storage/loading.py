"""A case from a file of ours, or from a batch that somebody dumped."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core.arrays import has_float_dtype
from ..core.case import Case
from ..operations import operation, operation_names
from .files import read_file
from .naming import find_arguments
from .own_format import HEADER, restore

MAX_BYTES = 2**31


def load(
    path: str | os.PathLike[str],
    op: str | None = None,
    *,
    layout: str | None = None,
    keys: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    **values: object,
) -> Case:
    """A case from `save`, or from a `torch.save` or .npz of a dict, or of a tuple in the order of the arguments.

    layout: "batch-first" or "time-first", where the shapes cannot tell.
    keys: the file's name for an argument, as in {"log_probs": "ctc_out"}.
    values: arguments that the file lacks or has wrong, as in blank=28 or k=8.
    """
    if layout not in (None, "batch-first", "time-first"):
        raise ValueError(f'layout must be "batch-first" or "time-first", not {layout!r}')
    try:
        saved = read_file(Path(path).expanduser(), max_bytes)
        if isinstance(saved, dict) and isinstance(saved.get(HEADER), np.ndarray):
            return restore(saved, op, values)
        if op is None:
            raise ValueError(f"say what it is for with op=, one of {', '.join(operation_names())}")
        kind = operation(op).case
        entries = find_arguments(operation(op), saved, keys or {}, values)
        case = kind.from_saved(entries, layout)
    except ValueError as error:
        raise ValueError(f"{Path(path).name}: {error}") from None
    case.assign(typed=has_float_dtype(entries[kind.declared()[0].name]))
    return case
