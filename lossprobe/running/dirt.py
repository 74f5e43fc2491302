"""Leaving junk in freed memory, so that an output which a kernel never writes cannot be right by luck.

A GPU allocator hands back the blocks of the last call, which may hold the right answer. So freed memory is filled with
NaN before every call on an accelerator, and a reproducer does the same. On CUDA that reaches every free block of
torch's cache. In CuPy's cache and on other devices, it reaches blocks of the sizes that a kernel is likely to ask for.
"""

from __future__ import annotations

import contextlib
import math
import sys
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_SMALL_BLOCK = 2**20  # bytes. torch's CUDA allocator serves requests up to this from a pool of their own
_MANY_VALUES = 2**22


def dirty(torch: ModuleType | None, device: str, scores: np.ndarray, dtype: str, junk: float) -> None:
    """Fill and free the blocks that a kernel which is given these scores is likely to allocate next."""
    sizes = _likely_sizes(scores.shape)
    if device == "cpu" or torch is None:
        blocks: list[object] = [np.full(size, junk, np.float32) for size in sizes]
        if torch:
            blocks += [torch.full((size,), junk, dtype=torch.float32, device="cpu") for size in sizes]
        return
    with contextlib.suppress(Exception):  # such as a lack of memory. Whatever fails here is not the kernel's doing
        kind = getattr(torch, dtype)  # a float32 NaN reads as a zero and a NaN in half precision
        blocks = [torch.full((size,), junk, dtype=kind, device=device) for size in sizes]
        if device.startswith("cuda"):
            blocks += [block.view(kind).fill_(junk) for block in _cached_blocks(torch, device)]
            if cupy := sys.modules.get("cupy"):  # it has a cache of its own
                blocks += [cupy.full(size, junk, np.float32) for size in sizes]


def _likely_sizes(shape: tuple[int, ...]) -> list[int]:
    """A gradient, a lattice, a vector along each axis and small buffers: several of each, but two of a large one."""
    sizes = [math.prod(shape), math.prod(shape[:-1]), *shape, *(2**power for power in range(2, 14))]
    return [size for size in sizes for _ in range(8 if size < _MANY_VALUES else 2)]


def _cached_blocks(torch: ModuleType, device: str) -> list[Tensor]:
    """Every free block of torch's CUDA cache, as bytes. It hands out the best fit, so the largest are taken first."""
    if getattr(torch.cuda, "get_allocator_backend", lambda: "native")() != "native":  # torch 1 has no other
        return []
    here = torch.cuda.current_device(), torch.cuda.current_stream().cuda_stream
    sizes = []
    for segment in torch.cuda.memory_snapshot():
        if (segment["device"], segment["stream"]) != here or any(segment.get("segment_pool_id", ())):
            continue
        for size in (block["size"] for block in segment["blocks"] if block["state"] == "inactive"):
            piece = _SMALL_BLOCK if segment["segment_type"] == "small" else size
            sizes += [min(piece, size - start) for start in range(0, size, piece)]
    return [torch.empty(size, dtype=torch.uint8, device=device) for size in sorted(sizes, reverse=True)]
