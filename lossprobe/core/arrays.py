"""Tensors, arrays and lists as validated, read-only numpy arrays. bfloat16 values are held in float32."""

import contextlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

Array = NDArray[Any]

# dtype: (distance from 1 to the next number, smallest positive number)
SPACING = {
    "float64": (2.0**-52, 2.0**-1074),
    "float32": (2.0**-23, 2.0**-149),
    "float16": (2.0**-10, 2.0**-24),
    "bfloat16": (2.0**-7, 2.0**-133),
}
USUAL_DTYPE = "float32"
HALVES = ("float16", "bfloat16")
_ALIGNMENT = 256  # elements. An offset is kept only as far as it can matter to a kernel


class TooLarge(MemoryError, ValueError):
    """The job needs more memory than this machine has free."""


def require_memory(needed: float, job: str) -> None:
    """Refuse a job of `needed` bytes before it meets the out-of-memory killer."""
    if needed < 2**27:
        return
    free = psutil.virtual_memory().available
    for limit in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            free = min(free, int(text) - _resident())
    if needed > free:
        raise TooLarge(f"{job} would need about {needed / 2**30:,.1f} GiB of memory; {free / 2**30:,.1f} GiB is free")


def _resident() -> int:
    """The bytes that this process and its children hold, all of which count against a container's limit."""
    process = psutil.Process()
    held = process.memory_info().rss
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):  # it has just ended
            memory = child.memory_info()
            held += memory.rss - getattr(memory, "shared", 0)  # torch's libraries are in memory only once
    return held


def dtype_name(dtype: object) -> str:
    """The name of a floating-point dtype of torch or numpy, or that name itself."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in SPACING:
        raise ValueError(f"dtype must be one of {', '.join(SPACING)}, not {name!r}")
    return name


def roundoff(dtype: str) -> float:
    """The unit u of a budget. Half input is summed in float32; in float64 the reference's own error doubles it."""
    return 2.0**-52 if dtype == "float64" else 2.0**-24


def own_roundoff(dtype: str) -> float:
    """The largest relative error of rounding a normal number to `dtype`."""
    return SPACING[dtype][0] / 2


def smallest_normal(dtype: str) -> float:
    """Hardware may flush anything below this to zero."""
    step, smallest = SPACING[dtype]
    return smallest / step


def storage_error(values: Array, dtype: str, roundings: float = 1) -> Array:
    """What holding non-negative `values` in `dtype` can cost: so many roundings, or all of one that is subnormal."""
    error = roundings * own_roundoff(dtype) * values
    return np.where(values - error < smallest_normal(dtype), error + values, error)


def rounded(values: Array, dtype: str) -> Array:
    """A C-ordered copy of `values`, rounded to nearest in `dtype`."""
    with np.errstate(over="ignore", invalid="ignore"):
        out = np.array(values, "float32" if dtype == "bfloat16" else dtype, order="C")
    if dtype == "bfloat16":
        bits = out.reshape(-1).view(np.uint32)
        nan = np.isnan(out.reshape(-1))
        bits[nan & (bits & 0x7F0000 == 0)] |= 0x400000  # a NaN whose payload is cut off stays a NaN
        bits += np.where(nan, np.uint32(0), 0x7FFF + (bits >> 16 & 1))
        bits &= 0xFFFF0000
    return out


def computable(values: Array) -> Array:
    """`values` in a dtype that compiled code can read."""
    return frozen(values.astype(np.float32)) if values.dtype == np.float16 else values


def frozen(array: Array) -> Array:
    """A view of `array` that nobody can write to."""
    array.flags.writeable = False
    return array.view()  # unlike the owner, a view cannot be made writeable again


def as_array(name: str, data: Any) -> tuple[Array, str]:
    """A tensor, array or list as an array, which may share its memory, and the name of the dtype that it had."""
    dtype = _dtype_of(data)
    try:
        if hasattr(data, "detach"):
            data = data.detach().cpu()
            data = (data.float() if dtype == "bfloat16" else data).numpy()
        elif isinstance(data, list | tuple) and hasattr(_first(data), "detach"):
            data, (dtype, *_) = zip(*(as_array(name, item) for item in data))
        array = np.asarray(data, np.float32 if dtype == "bfloat16" else None)
    except ValueError:
        raise ValueError(f"{name} is not a rectangular array of numbers: its rows differ in length") from None
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must hold real numbers, not {'text' if array.dtype.kind in 'SU' else array.dtype}")
    return array, dtype if dtype == "bfloat16" else _dtype_of(array)


def _dtype_of(data: object) -> str:
    dtype = getattr(data, "dtype", "")
    return _numpy_name(dtype) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


@cache
def _numpy_name(dtype: np.dtype[Any]) -> str:
    """numpy works it out in Python each time, which would be a third of making a small case."""
    return dtype.name


def _first(data: object) -> object:
    """The first thing in nested lists."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return data


def has_float_dtype(data: object) -> bool:
    """Whether `data` says how precise it is. Lists of Python numbers do not, and nor do integers."""
    return "float" in _dtype_of(_first(data))


def integer_dtype(data: object) -> str:
    """The name of the dtype of a tensor or array of whole numbers, or of a list of such. Otherwise ""."""
    name = _dtype_of(_first(data))
    return name if name.removeprefix("u") in ("int8", "int16", "int32", "int64") else ""


def strides_of(data: Any) -> tuple[int, ...]:
    """Of a tensor or array: its strides in elements, and then its offset. () if it is contiguous from its start."""
    if hasattr(data, "storage_offset"):
        offset = data.storage_offset() and (data.storage_offset() % _ALIGNMENT or _ALIGNMENT)
        return (*data.stride(), offset) if offset or not data.is_contiguous() else ()
    if isinstance(data, np.ndarray) and not data.flags.c_contiguous:
        return *(step // data.itemsize for step in data.strides), 0
    return ()


def fits_strides(array: Array, strides: Sequence[int]) -> bool:
    """Whether a view with these strides can hold the array: no two elements share a place, unless they are equal."""
    if len(strides) != array.ndim or not array.size:
        return False
    reach = 1
    for step, size, axis in sorted(zip(strides, array.shape, range(array.ndim))):
        repeats = step == 0 and (array == array.take([0], axis)).all()
        if size > 1 and step < reach and not repeats:
            return False
        reach += step * (size - 1)
    return min(strides, default=0) >= 0


def floats(name: str, data: object, axes: tuple[str, ...], dtype: object) -> tuple[Array, str]:
    """A private copy of `data` with these axes, in `dtype` or else its own, and that dtype's name."""
    array, own = as_array(name, data)
    if array.ndim != len(axes):
        raise ValueError(f"{name} must have shape [{', '.join(axes)}], not {list(array.shape)}")
    chosen = dtype_name(dtype or (own if own in SPACING else "float64"))
    require_memory(array.size * 8, f"copying {name} of shape {list(array.shape)}")
    return frozen(rounded(array, chosen)), chosen


def integers(name: str, data: object) -> Array:
    """A private copy of `data` in int32."""
    array, _ = as_array(name, data)
    if array.dtype == np.int32:
        return array.copy()
    fits = np.atleast_1d((array == np.rint(array)) & (np.abs(array.astype(float)) < 2**31))
    if not fits.all():
        position = np.argwhere(~fits)[0].tolist()
        value = np.atleast_1d(array)[tuple(position)]
        raise ValueError(f"{name} must hold whole numbers that fit int32, but position {position} is {value}")
    return array.astype(np.int32, order="C")


def integer(name: str, data: object, least: int | None = None) -> int:
    """One whole number, from a number or from a tensor or array of one element."""
    array = integers(name, data)
    if array.size != 1:
        raise ValueError(f"{name} must be one whole number, not {array.size} of them")
    if least is not None and array.item() < least:
        raise ValueError(f"{name} must be at least {least}, not {array.item()}")
    return int(array.item())


def log_softmax(values: Array) -> Array:
    """x - log(sum(exp(x))) over the last axis, in float64."""
    with np.errstate(all="ignore"):
        shifted = values - values.max(-1, keepdims=True).astype(np.float64)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
