"""The input of a CTC loss."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from ..arrays import Array
from ..operation import restore
from ..sequence import case as sequence


@dataclass(frozen=True, eq=False)
class Case:
    """`log_probs` [T, N, C], `targets` padded or concatenated, and both lengths [N], as tensors, arrays or lists.

    `dtype` rounds the values; by default they keep their own. `params` become columns of a table.
    """

    log_probs: Array
    targets: Array
    input_lengths: Array
    target_lengths: Array
    blank: int = 0
    _: KW_ONLY
    dtype: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    recipe: Any = field(default=None, init=False, repr=False)

    op: ClassVar = "ctc"
    axes: ClassVar = ("frames", "batch", "classes")
    batch_axis: ClassVar = 1

    __setstate__ = restore
    take = sequence.take
    trim = sequence.trim
    sizes = property(sequence.sizes)

    def __post_init__(self) -> None:
        sequence.validate(self)

    @property
    def values(self) -> Array:
        return self.log_probs

    @property
    def arguments(self) -> dict[str, Any]:
        names = "log_probs", "targets", "input_lengths", "target_lengths", "blank"
        return {name: getattr(self, name) for name in names}

    @cached_property
    def hazard(self) -> str:
        return sequence.hazard(self, ceiling=80)  # exp(log_probs) overflows float32 at 88.7

    @property
    def frames_needed(self) -> Array:
        """One per label, and a blank between equal labels."""
        return self.target_lengths + sequence.repeats(self)
