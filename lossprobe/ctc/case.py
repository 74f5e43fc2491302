"""The input of a CTC loss."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..core.arrays import Array
from ..core.case import integers, scores, setting
from ..sequence import fields
from ..sequence.case import SequenceCase

_NAMES = ("log_prob", "lprobs", "lp", "logp", "log_softmax", "p_ctc", "logits", "emissions", "emission", "acts")
_VAGUE_NAMES = ("activations", "nnet_output", "probs", "scores", "inputs", "input", "x", "outputs", "output")
_LARGEST_LOG_PROB = 80  # its exponential overflows float32 at 88.7


@dataclass(frozen=True, eq=False)
class Case(SequenceCase):
    """`log_probs` [T, N, C], `targets` padded or concatenated, and both lengths [N], as tensors, arrays or lists.

    `dtype` rounds the values; by default they keep their own. `params` become columns of a table.
    """

    log_probs: Array = scores("frames", "batch", "classes", aliases=_NAMES + _VAGUE_NAMES)
    targets: Array = integers("batch", "labels", aliases=fields.TARGETS)
    input_lengths: Array = integers("batch", aliases=fields.FRAMES, last_resorts=fields.FRAME_MASKS)
    target_lengths: Array = integers("batch", aliases=fields.LABELS, last_resorts=fields.LABEL_MASKS, implied=True)
    blank: int = setting(int, 0, **fields.BLANK_NAMES)

    holds_logits = False
    has_columns = False
    blank_from_end = False

    @cached_property
    def hazard(self) -> str:
        """torch's gradient is NaN at -inf, and overflows with exp(log_probs). Its log-softmax spoils NaN padding."""
        lowest, highest = self.values.min(initial=0), self.values.max(initial=0)
        if np.isfinite(lowest) and highest <= _LARGEST_LOG_PROB:
            return ""
        live = self.scores[self.live]
        if np.isneginf(live).any():
            return "a score of -inf"
        if self.meant_as_log_probs and (live > _LARGEST_LOG_PROB).any():
            return f"log-probs above {_LARGEST_LOG_PROB}"
        return "" if np.isfinite(self.scores[~self.live]).all() else "padding that is not finite"

    def as_logits(self) -> Self:
        """Log-probs are shifted frame by frame. The shifts sum to 1 or 3 at any frame, so the budget barely grows."""
        if not self.holds_log_probs:
            return self
        shifts = np.resize(np.array([2, -2], np.float32), len(self.log_probs))
        shifts[:1] = 3
        return self.with_values(self.log_probs + shifts[:, None, None]).with_scores_called("logits")

    @property
    def frames_needed(self) -> Array:
        """One per label, and a blank between equal labels."""
        return self.target_lengths + self.repeats

    @property
    def memory(self) -> float:
        """The gradient, in half precision each of its forms with its budget, and a backend's alpha and beta."""
        frames, batch, _ = self.log_probs.shape
        lattice = frames * batch * (2 * self.targets.shape[1] + 1)
        return 80.0 * self.log_probs.size + 2.0 * self.log_probs.itemsize * lattice
