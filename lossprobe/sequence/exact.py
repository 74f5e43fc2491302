"""What the references of both losses have in common."""

from abc import ABC

import numpy as np

from ..core.arrays import Array
from ..loss.exact import ExactLoss
from .case import SequenceCase


class ExactSequenceLoss(ExactLoss, ABC):
    """The exact loss of a batch of frames and labels."""

    case: SequenceCase

    @property
    def divisors(self) -> dict[str, Array]:
        labels = self.case.target_lengths
        return {
            "target length": np.maximum(labels, 1),
            "number of frames": np.maximum(self.case.frames, 1),
            "target length, even if that is 0": labels,
            "target length plus one": labels + 1,
        }
