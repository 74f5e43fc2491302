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
        """A length of 0 counts as 1, as in torch, since to divide by it would make a finite loss infinite."""
        labels, batch = self.case.target_lengths, self.case.batch_size
        lengths = {"target length": labels, "number of frames": self.case.frames, "target length plus one": labels + 1}
        yield np.full(batch, 1 / batch), "divided by the batch size"
        for name, length in lengths.items():
            divisor = np.maximum(length, 1)
            yield 1 / divisor, f"divided by the {name}"
            if scalar:
                yield 1 / divisor / batch, f"divided by the {name}, then averaged"
                yield np.full(batch, 1 / max(length.sum(), 1)), f"divided by the total {name}"
                yield np.full(batch, 1 / divisor.sum()), f"divided by the total {name}, in which each 0 counts as 1"
