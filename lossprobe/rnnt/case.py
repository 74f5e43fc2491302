"""The input of a transducer loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..core.arrays import Array
from ..core.case import integers, number, scores, setting
from ..sequence import fields
from ..sequence.case import SequenceCase

_NAMES = (
    "joint",
    "joint_out",
    "joiner_out",
    "logits_transducer",
    "acts",
    "log_probs",
    "inputs",
    "input",
    "x",
    "output",
)
NO_CLAMP = -1.0


def _limit(given: object) -> float:
    """Libraries turn a clamp off with -1 or with 0."""
    return number(given) if number(given) > 0 else NO_CLAMP


@dataclass(frozen=True, eq=False)
class Case(SequenceCase):
    """`logits` [N, T, U+1, V], `targets` padded or concatenated, and both lengths [N], as tensors, arrays or lists.

    A negative `blank` counts from the end. `dtype` rounds the values. `params` become columns of a table.
    docs/variants.md says what the keywords do.
    """

    logits: Array = scores("batch", "frames", "labels + 1", "classes", aliases=_NAMES)
    targets: Array = integers("batch", "labels", aliases=fields.TARGETS)
    logit_lengths: Array = integers("batch", aliases=fields.FRAMES, last_resorts=fields.FRAME_MASKS)
    target_lengths: Array = integers("batch", aliases=fields.LABELS, last_resorts=fields.LABEL_MASKS, implied=True)
    blank: int = setting(int, 0, **fields.BLANK_NAMES)
    fused_log_softmax: bool = setting(bool, True, variant=True)
    fastemit_lambda: float = setting(number, 0.0, aliases=("fastemit",), variant=True)
    clamp: float = setting(_limit, NO_CLAMP, variant=True)

    holds_logits = True
    has_columns = True
    blank_from_end = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fastemit_lambda < 0:
            raise ValueError(f"fastemit_lambda must be at least 0, not {self.fastemit_lambda:g}")

    @property
    def takes_log_probs(self) -> bool:
        return not self.fused_log_softmax

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Logits get their log-softmax for a kernel that applies none, so that the problem stays the same."""
        other = self.changed(**settings)
        if other.takes_log_probs and not (self.takes_log_probs or self.meant_as_log_probs):
            return other.edit(other.scores, renormalise=True)
        return other

    @property
    def frames_needed(self) -> Array:
        """One frame can emit any number of labels, and the final blank needs it."""
        return np.ones_like(self.target_lengths)

    @property
    def memory(self) -> float:
        """The child's copy and its gradient, that gradient here, one more to spare, and what is kept of each node."""
        return 4.0 * max(self.logits.itemsize, 4) * self.logits.size + 160.0 * self.logits[..., 0].size
