"""The input of a transducer loss."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..core.arrays import Array
from ..core.case import integers, number, scores, setting
from ..core.saved import Saved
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
    docs/checking.md says what the keywords do.
    """

    logits: Array = scores("batch", "frames", "labels + 1", "classes", aliases=_NAMES)
    targets: Array = integers("batch", "labels", aliases=fields.TARGETS)
    logit_lengths: Array = integers("batch", aliases=fields.FRAMES, last_resorts=fields.FRAME_MASKS)
    target_lengths: Array = integers("batch", aliases=fields.LABELS, last_resorts=fields.LABEL_MASKS, implied=True)
    blank: int = setting(int, 0, **fields.BLANK_NAMES)
    fused_log_softmax: bool = setting(bool, True, resembles="fused|softmax", variant=True)
    fastemit_lambda: float = setting(number, 0.0, aliases=("fastemit",), resembles="emit|lambda", variant=True)
    clamp: float = setting(_limit, NO_CLAMP, resembles="clamp|clip", variant=True)

    holds_logits = True
    has_columns = True
    blank_from_end = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fastemit_lambda < 0:
            raise ValueError(f"fastemit_lambda must be at least 0, not {self.fastemit_lambda:g}")

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        """Libraries disagree on the default blank, so a batch has to say."""
        if "blank" not in saved.arguments and {"logits", "targets"} <= saved.arguments.keys():
            raise ValueError(
                "it holds no blank, which is the last class by default in torchaudio and class 0 in most others; "
                "give it as blank=-1 or blank=0 (--set blank=-1)"
            )
        return super().from_saved(saved)

    @property
    def takes_log_probs(self) -> bool:
        return not self.fused_log_softmax

    @cached_property
    def hazard(self) -> str:
        """torchaudio reads stray memory for a sample with no frames, and makes NaN of a node that no path reaches."""
        if self.may_damage:
            return "a sample with no frames"
        if np.isfinite(self.logits.min(initial=0)):
            return ""
        masked: Array = np.asarray((np.isneginf(self.logits) & self.live[..., None]).any((1, 2)))  # [N, V]
        samples, positions = np.nonzero(self.labelled)
        on_a_path = masked[samples, self.targets[samples, positions]].any() or masked[:, self.blank].any()
        return "a score of -inf for a label or the blank" if on_a_path else ""

    @property
    def frames_needed(self) -> Array:
        """One frame can emit any number of labels, and the final blank needs it."""
        return np.ones_like(self.target_lengths)

    @property
    def memory(self) -> float:
        """The child's copy and its gradient, that gradient here, one more to spare, and what is kept of each node."""
        return 4.0 * max(self.logits.itemsize, 4) * self.logits.size + 160.0 * self.logits[..., 0].size
