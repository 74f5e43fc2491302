"""Saving cases, and loading them or the batches that people dump. Loading never runs code from the file."""

import json
import os
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .naming import find_arguments, leaves
from .operation import Case, operation, operation_names, operation_of

FORMAT = 1
MAX_BYTES = 2**31


def save(case: Case, path: str | os.PathLike[str]) -> None:
    """An .npz of the arguments, with `lossprobe`: JSON of the format version, operation, dtype and params."""
    header = {"format": FORMAT, "op": operation_of(case).name, "dtype": case.dtype, "params": dict(case.params)}
    text = json.dumps(header, default=lambda value: value.item() if isinstance(value, np.generic) else str(value))
    path = Path(path).expanduser()
    partial = Path(f"{path}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            np.savez_compressed(file, lossprobe=text, **case.arguments)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(
    path: str | os.PathLike[str],
    op: str | None = None,
    *,
    layout: str | None = None,
    keys: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    **values: Any,
) -> Case:
    """A case from `save`, or from a `torch.save` or .npz of a dict, or of a tuple in the order of the arguments.

    layout: "batch-first" or "time-first", where the shapes cannot tell.
    keys: the file's name for an argument, as in {"log_probs": "ctc_out"}.
    values: arguments that the file lacks or has wrong, as in blank=28 or k=8.
    """
    if layout not in (None, "batch-first", "time-first"):
        raise ValueError(f'layout must be "batch-first" or "time-first", not {layout!r}')
    try:
        saved = _read(Path(path).expanduser(), max_bytes)
        if isinstance(saved, dict) and isinstance(saved.get("lossprobe"), np.ndarray):
            return _own(saved, op, values)
        if op is None:
            raise ValueError(f"say what it is for with op=, one of {', '.join(operation_names())}")
        chosen = operation(op)
        return chosen.from_saved(find_arguments(chosen, saved, keys or {}, values), layout)
    except ValueError as error:
        raise ValueError(f"{Path(path).name}: {error}") from None


def _own(saved: dict[str, Any], op: str | None, values: dict[str, Any]) -> Case:
    try:
        header = json.loads(str(saved["lossprobe"]))
        if header["format"] > FORMAT:
            raise ValueError(
                f"it has format {header['format']}, and this release reads up to {FORMAT}; upgrade lossprobe"
            )
        if op not in (None, header["op"]):
            raise ValueError(f"it holds a {header['op']} case, not a {op} case")
        chosen = operation(header["op"])
        arguments = {name: saved[name] for name in chosen.keys} | values
        return chosen.case(**arguments, dtype=header["dtype"], params=header["params"])
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is damaged: {error!r}") from None


def _read(path: Path, max_bytes: int) -> Any:
    def within_limit(size: int) -> None:
        if size > max_bytes:
            raise ValueError(
                f"it holds {size:,} bytes, over the limit of {max_bytes:,}; save fewer samples or raise max_bytes"
            )

    if not path.is_file():
        raise ValueError("there is no such file")
    within_limit(path.stat().st_size)
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic[:1] != b"\x80" and magic != b"PK\x03\x04":
            raise ValueError("it is neither an .npz file nor the output of torch.save")
        if magic == b"PK\x03\x04":
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
                within_limit(sum(member.file_size for member in members))
                if any(member.CRC for member in members) and (bad := archive.testzip()):
                    raise zipfile.BadZipFile(f"the checksum of {bad} is wrong")
            if all(member.filename.endswith(".npy") for member in members):
                return _read_npz(path)
        saved = _read_torch(path)
    except ValueError:
        raise
    except Exception as error:  # each library has its own errors for a broken file
        raise ValueError(f"it is damaged or cut short ({type(error).__name__}: {str(error)[:200]})") from None
    tensors = [value for _, value in leaves(saved) if hasattr(value, "element_size") and hasattr(value, "numel")]
    within_limit(sum(tensor.numel() * tensor.element_size() for tensor in tensors))
    return saved


def _read_npz(path: Path) -> Any:
    saved = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive.files:
            try:
                saved[name] = archive[name]
            except ValueError as error:
                why = "holds Python objects, which could run code" if "allow_pickle" in str(error) else "is damaged"
                raise ValueError(f"its entry {name!r} {why}; save plain arrays") from None
    positional = all(re.fullmatch(r"arr_\d+", name) for name in saved)
    return tuple(saved.values()) if positional else saved


def _read_torch(path: Path) -> Any:
    import torch

    if torch.__version__ < "2.6":  # torch's version string compares as a version
        raise ValueError("before torch 2.6, torch.load can run code from a file; upgrade torch or save an .npz")
    dtypes = [type(np.dtype(code)) for code in "?bhilqBHILQefdSU"]
    numpy = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0], *dtypes]
    try:
        with torch.serialization.safe_globals(numpy):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(
                f"it holds a {found[1]}, which could run code; save only tensors, numbers and lists"
            ) from None
        if "Unsupported operand 149" in str(error):  # the opcode that opens protocols 4 and 5
            raise ValueError(
                "it uses pickle protocol 4 or 5, which torch cannot read safely; use torch.save's default"
            ) from None
        raise ValueError("it is damaged, or not the output of torch.save on tensors, numbers and lists") from None
