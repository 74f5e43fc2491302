"""The input of a transducer loss."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..operation import restore
from ..sequence import case as sequence


@dataclass(frozen=True, eq=False)
class Case:
    """`logits` [N, T, U+1, V], `targets` padded or concatenated, and both lengths [N], as tensors, arrays or lists.

    A negative `blank` counts from the end. `dtype` rounds the values. `params` become columns of a table.
    """

    logits: Array
    targets: Array
    logit_lengths: Array
    target_lengths: Array
    blank: int = 0
    _: KW_ONLY
    dtype: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    recipe: Any = field(default=None, init=False, repr=False)

    op: ClassVar = "rnnt"
    axes: ClassVar = ("batch", "frames", "labels + 1", "classes")
    batch_axis: ClassVar = 0

    __setstate__ = restore
    take = sequence.take
    trim = sequence.trim
    sizes = property(sequence.sizes)

    def __post_init__(self) -> None:
        sequence.validate(self)

    @property
    def values(self) -> Array:
        return self.logits

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("logits", "targets", "logit_lengths", "target_lengths", "blank")}

    @cached_property
    def hazard(self) -> str:
        return sequence.hazard(self)

    @property
    def frames_needed(self) -> Array:
        """One frame can emit any number of labels, and the final blank needs it."""
        return np.ones_like(self.target_lengths)
