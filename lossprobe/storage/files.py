"""Reading the files that people dump. It never runs code from them."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..core.values import literal
from ..core.words import shortened
from .naming import leaves

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"
_OLD_TORCH = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # the first thing that torch pickles, outside a zip


def read_file(path: Path, max_bytes: int) -> object:
    """What an .npz, a safetensors file or the output of `torch.save` holds, unless that expands to over `max_bytes`."""

    def within_limit(size: int) -> None:
        if size > max_bytes:
            raise ValueError(
                f"it holds {size:,} bytes, over the limit of {max_bytes:,}; "
                "save fewer samples or raise max_bytes= (--set max_bytes=N)"
            )

    if not path.is_file():
        raise ValueError("there is no such file")
    within_limit(path.stat().st_size)
    try:
        with path.open("rb") as file:
            start = file.read(32)
        if start[8:9] == b"{" and not start.startswith(_ZIP):
            return _read_safetensors(path)
        if not start.startswith((_PICKLE, _ZIP)):
            raise ValueError("it is neither an .npz file, nor safetensors, nor the output of torch.save")
        if start.startswith(_PICKLE) and _OLD_TORCH not in start:
            raise ValueError(
                "it is a plain pickle, and reading one can run code. If you trust it, pass what pickle.load gives to "
                "lp.load, or write it again with torch.save"
            )
        if start.startswith(_ZIP):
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
        raise ValueError(f"it is damaged or cut short ({type(error).__name__}: {shortened(str(error), 200)})") from None
    tensors = [value for _, value in leaves(saved) if hasattr(value, "element_size") and hasattr(value, "numel")]
    within_limit(sum(tensor.numel() * tensor.element_size() for tensor in tensors))
    return saved


def _read_npz(path: Path) -> object:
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


def _read_safetensors(path: Path) -> object:
    """Numbers such as the blank can only be kept in its metadata, as text."""
    from safetensors import safe_open

    with safe_open(path, framework="pt") as file:
        metadata = {key: literal(text) for key, text in (file.metadata() or {}).items()}
        return metadata | {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def _read_torch(path: Path) -> object:
    import torch

    if torch.__version__ < "2.6":  # torch's version string compares as a version
        raise ValueError("before torch 2.6, torch.load can run code from a file; upgrade torch or save an .npz")
    dtypes = [type(np.dtype(code)) for code in "?bhilqBHILQefdSU"]
    makers: list[Any] = [np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0]]
    in_numpy_1_and_2 = [
        (each, f"numpy.{core}.multiarray.{each.__name__}") for each in makers for core in ("core", "_core")
    ]
    numpy: list[Any] = [np.ndarray, np.dtype, *in_numpy_1_and_2, *dtypes]
    try:
        with torch.serialization.safe_globals(numpy):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(
                f"it holds a {found[1]}, which could run code; save only tensors, numbers and lists in a plain dict"
            ) from None
        if "Unsupported operand 149" in str(error):  # the opcode that opens protocols 4 and 5
            raise ValueError(
                "it uses pickle protocol 4 or 5, which torch cannot read safely; use torch.save's default"
            ) from None
        raise ValueError("it is damaged, or not the output of torch.save on tensors, numbers and lists") from None
