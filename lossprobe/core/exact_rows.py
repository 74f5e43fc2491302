"""An output's exact values and their budgets, which in float64 would take four times the memory of a float32 batch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, require_memory

Rows = slice | Array  # of an array whose leading axes are flattened into one
_BLOCK = 2**16  # values, so that a block stays in the processor's cache


@dataclass(frozen=True, eq=False)
class ExactRows:
    """`rows` gives the exact values and the budgets of some rows, each [R, width], made on demand."""

    shape: tuple[int, ...]
    rows: Callable[[Rows], tuple[Array, Array]]

    @staticmethod
    def of(exact: Array, allowed: Array) -> "ExactRows":
        """From whole arrays."""
        values, budgets = as_rows(exact), as_rows(allowed)
        return ExactRows(exact.shape, lambda rows: (values[rows], budgets[rows]))

    @cached_property
    def whole(self) -> tuple[Array, Array]:
        """Both, in the output's shape. Judging never needs them; explaining a small failure may."""
        require_memory(16 * math.prod(self.shape), f"the exact values of shape {list(self.shape)}")
        exact, allowed = self.rows(slice(None))
        return exact.reshape(self.shape), allowed.reshape(self.shape)


def as_rows(array: Array) -> Array:
    """[rows, width], where a row is the last axis. Each element of a vector is a row of its own."""
    shape = (math.prod(array.shape[:-1]), array.shape[-1]) if array.ndim > 1 else (array.size, 1)
    return np.ascontiguousarray(array).reshape(shape)


def row_numbers(rows: Rows, count: int) -> Array:
    """Of `count` rows in all."""
    return np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows


def rows_per_block(width: int) -> int:
    return max(_BLOCK // max(width, 1), 1)


def blocks(start: int, stop: int, width: int) -> Iterator[slice]:
    """These rows, a few at a time."""
    step = rows_per_block(width)
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))
