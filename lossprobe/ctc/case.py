"""The input of a CTC loss."""

from dataclasses import dataclass

from ..core.arrays import Array
from ..core.case import integers, scores, setting
from ..sequence import fields
from ..sequence.case import SequenceCase

_NAMES = ("log_prob", "lprobs", "lp", "logp", "log_softmax", "p_ctc", "logits", "emissions", "emission", "acts")
_VAGUE_NAMES = ("activations", "nnet_output", "probs", "scores", "inputs", "input", "x", "outputs", "output")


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
    ceiling = 80  # exp(log_probs) overflows float32 at 88.7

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
