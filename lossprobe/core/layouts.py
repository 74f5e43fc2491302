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
    TARGETS_SLICED = "targets sliced from a wider buffer"


def transposed(x: Tensor) -> Tensor:
    """With the first two axes swapped in memory."""
    return x.transpose(0, 1).contiguous().transpose(0, 1)


def classes_first(x: Tensor) -> Tensor:
    """With the last axis outermost in memory."""
    return x.movedim(-1, 0).contiguous().movedim(0, -1)


def sliced(x: Tensor) -> Tensor:
    """As the first half of rows that are twice as long."""
    return x.repeat(*[1] * (x.dim() - 1), 2)[..., : x.shape[-1]]


# layout: (the position of the argument, how it is laid out)
VIEWS = {
    Layout.TRANSPOSED: (0, transposed),
    Layout.CLASSES_FIRST: (0, classes_first),
    Layout.SLICED: (0, sliced),
    Layout.TARGETS_SLICED: (1, sliced),
}
