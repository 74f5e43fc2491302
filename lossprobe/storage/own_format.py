"""Our own format for a case: an .npz of its fields, and an entry `lossprobe` of JSON."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.case import Case, GivenForm, Params, require_case
from ..operations import operation
from .naming import check_names

FORMAT = 1
HEADER = "lossprobe"


def save(case: Case, path: str | os.PathLike[str]) -> None:
    """Write a case so that `load` gives it back bit for bit: all of the file, or none of it."""
    write(require_case(case), path, {})


def write(case: Case, path: str | os.PathLike[str], further: Mapping[str, Any]) -> None:
    """`save`, with further entries that `load` passes over."""
    strides = {"strides": case.strides} if case.strides else {}
    header = {
        "format": FORMAT,
        "op": case.op,
        "dtype": case.dtype,
        "params": dict(case.params),
        "dtypes": dict(case.dtypes),
        "typed": case.typed,
        "held": {"integers": dict(case.given.integers), "choices": dict(case.given.choices)} | strides,
    }
    text = json.dumps(header, default=lambda value: value.item() if isinstance(value, np.generic) else str(value))
    entries: dict[str, Any] = {HEADER: text, **case.arguments, **case.variants, **further}
    path = Path(path).expanduser()
    partial = Path(f"{path}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            np.savez_compressed(file, **entries)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def restore(saved: dict[str, Any], op: str | None, values: dict[str, Any]) -> Case:
    """The case in the entries of such a file, with `values` in place of its own. Some keys are optional."""
    try:
        header = json.loads(str(saved[HEADER]))
        if header["format"] > FORMAT:
            found = header["format"]
            raise ValueError(f"it has format {found}, and this release reads up to {FORMAT}; upgrade lossprobe")
        if op not in (None, header["op"]):
            raise ValueError(f"it holds a {header['op']} case, not a {op} case")
        chosen = operation(header["op"])
        check_names(chosen, values)
        names = [each.name for each in chosen.case.declared() if not each.variant or each.name in saved]
        fields = {name: saved[name] if saved[name].ndim else saved[name].item() for name in names}
        case = chosen.case(**fields | values, dtype=header["dtype"], params=header["params"])
        held = GivenForm(**header.get("held", {}))
        dtypes = {name: dtype for name, dtype in header.get("dtypes", {}).items() if name not in values}
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is damaged: {error!r}") from None
    case.assign(dtypes=Params({**case.dtypes, **dtypes}), typed=header.get("typed", True), given=held)
    return case
