"""Reading what a kernel returns: tensors, arrays, lists of numbers, or anything that speaks DLPack."""

from __future__ import annotations

import re
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.result import Item

if TYPE_CHECKING:
    from ..core.arrays import Array


def listed(torch: ModuleType | None, returned: Any) -> list[Any]:
    """What was returned, as a list of outputs. A list of numbers is one output: the losses."""
    if not isinstance(returned, (tuple, list)) or not returned:
        return [returned]
    items = [item for item in returned if item is not None] or [None]
    if not all(isinstance(item, (int, float)) or getattr(item, "shape", None) == () for item in items):
        return items
    if torch and all(map(torch.is_tensor, items)):
        return [torch.stack(items)]
    return [[float(item) for item in items]]  # type: ignore[arg-type]


def item(returned: Any) -> Item:
    """What one returned thing looks like."""
    if not hasattr(returned, "shape"):
        return Item((), type(returned).__name__)
    return Item(tuple(map(int, returned.shape)), _dtype(returned), bool(getattr(returned, "requires_grad", False)))


def needs_dlpack(output: Any) -> bool:
    """Whether it speaks DLPack and numpy cannot read it, as with CuPy's arrays."""
    if hasattr(output, "detach") or not (hasattr(output, "__dlpack__") or type(output).__name__ == "PyCapsule"):
        return False
    try:
        return np.asarray(output).dtype == object
    except (TypeError, RuntimeError):
        return True


def from_dlpack(output: Any) -> Any:
    """An array of another library as a tensor. This function is pasted into reproducers."""
    import torch

    if not hasattr(output, "__dlpack__") and type(output).__name__ != "PyCapsule":
        return output
    if min(getattr(output, "strides", None) or [0]) < 0:  # torch cannot view a reversed array
        output = output.copy()
    return output if torch.is_tensor(output) else torch.from_dlpack(output)


def as_array(output: Any) -> tuple[Array, str]:
    """An output on the CPU, halves widened, and the name of the dtype that it had."""
    dtype = _dtype(output)
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = (output.float() if dtype == "bfloat16" else output).numpy()
    array = np.asarray(output, np.float32 if dtype in ("float16", "bfloat16") else None)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"got {type(output).__name__}")
    return array, dtype


def as_tensor(output: Any) -> Any:
    """An output as a tensor, on the device where it is."""
    import torch

    return output.detach() if torch.is_tensor(output) else torch.from_numpy(np.array(output))


def _dtype(output: Any) -> str:
    return re.sub(r"^torch\.|<dtype: '|'>", "", str(getattr(output, "dtype", "float64")))
