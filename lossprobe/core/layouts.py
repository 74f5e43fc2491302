"""Ways to lay a tensor out in memory without changing its values. The functions are pasted into reproducers."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Layout(str, Enum):  # noqa: UP042
    """How an argument lies in memory."""

    CONTIGUOUS = "contiguous"
    TRANSPOSED = "a transposed view"
    CLASSES_FIRST = "a view whose last axis has the largest stride"
    SLICED = "a slice of a wider buffer"
    OFFSET = "a view that starts one element into each row of its buffer"
    SHIFTED = "a contiguous view that starts one element into its buffer"
    TRIMMED = "a view that is trimmed on every axis"
    TRIMMED_TRANSPOSED = "a transposed view of a trimmed buffer"
    TARGETS_SLICED = "targets sliced from a wider buffer"


def transposed(x: Tensor) -> Tensor:
    """With the first two axes swapped in memory."""
    return x.transpose(0, 1).contiguous().transpose(0, 1)


def classes_first(x: Tensor) -> Tensor:
    """With the last axis outermost in memory."""
    return x.movedim(-1, 0).contiguous().movedim(0, -1)


def sliced(x: Tensor) -> Tensor:
    """As the first half of rows that are twice as long; a vector as a column of a matrix."""
    if x.dim() == 1:
        return x[:, None].repeat(1, 2)[:, 0]
    return x.repeat(*[1] * (x.dim() - 1), 2)[..., : x.shape[-1]]


def offset(x: Tensor) -> Tensor:
    """As `wider[..., 1:]` gives it, so that its rows are not aligned."""
    buffer = x.new_ones([*x.shape[:-1], x.shape[-1] + 1])
    buffer[..., 1:] = x
    return buffer[..., 1:]


def shifted(x: Tensor) -> Tensor:
    """Contiguous, but with an offset into its storage, as the later samples of a batch may be."""
    buffer = x.new_ones(x.numel() + 1)
    buffer[1:] = x.flatten()
    return buffer[1:].view(x.shape)


def trimmed(x: Tensor) -> Tensor:
    """Out of the middle of a buffer that is larger on every axis. Its rows stay aligned as they were."""
    inside = (*[slice(1, -1)] * (x.dim() - 1), slice(0, x.shape[-1]))
    buffer = x.new_ones([size + 2 for size in x.shape[:-1]] + [x.shape[-1] + 8])
    buffer[inside] = x
    return buffer[inside]


def trimmed_transposed(x: Tensor) -> Tensor:
    """As `longer[:, :frames].transpose(0, 1)` gives it."""
    buffer = x.new_ones([x.shape[1], x.shape[0] + 3, *x.shape[2:]])
    buffer[:, : len(x)] = x.transpose(0, 1)
    return buffer[:, : len(x)].transpose(0, 1)


def strided(x: Tensor, *strides_and_offset: int) -> Tensor:
    """With these strides and this offset into its storage, as the user's own tensor had them."""
    *strides, start = strides_and_offset
    buffer = x.new_ones(start + 1 + sum((size - 1) * step for size, step in zip(x.shape, strides)))
    view, once = buffer.as_strided(x.shape, strides, start), tuple(slice(None if step else 1) for step in strides)
    view[once] = x[once]
    if x.requires_grad and not all(strides):  # each element of an expanded tensor has a gradient of its own
        x = x.clone()
        x.data = view.detach()
        return x
    return view


# layout: (the position of the argument, how it is laid out)
VIEWS = {
    Layout.TRANSPOSED: (0, transposed),
    Layout.CLASSES_FIRST: (0, classes_first),
    Layout.SLICED: (0, sliced),
    Layout.OFFSET: (0, offset),
    Layout.SHIFTED: (0, shifted),
    Layout.TRIMMED: (0, trimmed),
    Layout.TRIMMED_TRANSPOSED: (0, trimmed_transposed),
    Layout.TARGETS_SLICED: (1, sliced),
}
