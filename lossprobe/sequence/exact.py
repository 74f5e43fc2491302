"""What the references of both losses have in common."""

from abc import ABC
from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array
from ..loss.exact import ExactLoss
from .case import SequenceCase


class ExactSequenceLoss(ExactLoss, ABC):
    """The exact loss of a batch of frames and labels."""

    case: SequenceCase

    def reductions(self, scalar: bool) -> Iterator[tuple[Array, str]]:
        labels, batch = self.case.target_lengths, self.case.batch_size
        divisors = {
            "target length": np.maximum(labels, 1),
            "number of frames": np.maximum(self.case.frames, 1),
            "target length, even if that is 0": labels,
            "target length plus one": labels + 1,
        }
        yield np.full(batch, 1 / batch), "divided by the batch size"
        for name, divisor in divisors.items():
            yield 1 / divisor, f"divided by the {name}"
            if scalar:
                yield 1 / divisor / batch, f"divided by the {name}, then averaged"
                yield np.full(batch, 1 / max(divisor.sum(), 1)), f"divided by the total {name}"
