"""The input of a transducer loss."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.case import integers, scores, setting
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


@dataclass(frozen=True, eq=False)
class Case(SequenceCase):
    """`logits` [N, T, U+1, V], `targets` padded or concatenated, and both lengths [N], as tensors, arrays or lists.

    A negative `blank` counts from the end. `dtype` rounds the values. `params` become columns of a table.
    """

    logits: Array = scores("batch", "frames", "labels + 1", "classes", aliases=_NAMES)
    targets: Array = integers("batch", "labels", aliases=fields.TARGETS)
    logit_lengths: Array = integers("batch", aliases=fields.FRAMES, last_resorts=fields.FRAME_MASKS)
    target_lengths: Array = integers("batch", aliases=fields.LABELS, last_resorts=fields.LABEL_MASKS, implied=True)
    blank: int = setting(int, 0, **fields.BLANK_NAMES)

    takes_log_probs = False
    has_columns = True
    blank_from_end = True

    @property
    def frames_needed(self) -> Array:
        """One frame can emit any number of labels, and the final blank needs it."""
        return np.ones_like(self.target_lengths)

    @property
    def memory(self) -> float:
        """The child's copy and its gradient, that gradient here, one more to spare, and what is kept of each node."""
        return 4.0 * max(self.logits.itemsize, 4) * self.logits.size + 160.0 * self.logits[..., 0].size
