"""A batch that is too large to send or to judge: copies of a small one, made on the device and compared there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .outputs import as_tensor

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Copies:
    """How often to repeat a batch of `samples`, and along which axis of each input and output."""

    count: int
    samples: int
    input_axes: dict[str, int]
    output_axes: tuple[int, ...]

    def repeat(self, name: str, tensor: Tensor) -> Tensor:
        """An input with all its copies. One that has no batch axis stays as it is."""
        import torch

        if name not in self.input_axes:
            return tensor
        return torch.cat([tensor] * self.count, self.input_axes[name])

    def misfit(self, outputs: list[Any]) -> str:
        """Why the outputs cannot be cut into copies, or "". One number passes, as a reduced loss."""
        total = self.count * self.samples
        for output, axis in zip(outputs, self.output_axes):
            shape = list(np.shape(output))
            if shape not in ([], [1]) and shape[axis : axis + 1] != [total]:
                return f"an output has shape {shape}, for a batch of {total:,}"
        return ""

    def cut(self, outputs: list[Any], copy: int) -> list[Any]:
        """The part of each output that belongs to one copy."""
        start = copy * self.samples
        return [
            output[(slice(None),) * axis + (slice(start, start + self.samples),)]
            if tuple(np.shape(output)) not in ((), (1,))
            else output
            for output, axis in zip(outputs, self.output_axes)
        ]

    def telling(self, outputs: list[Any]) -> list[int]:
        """The copies to judge: the first, the last two, and for each output the one that is farthest from the first."""
        import torch

        tensors = list(map(as_tensor, outputs))
        first = [part.to(torch.promote_types(part.dtype, torch.float32)) for part in self.cut(tensors, 0)]
        gaps = [
            [(part - base).abs().max().item() for part, base in zip(self.cut(tensors, copy), first)]
            for copy in range(self.count)
        ]
        farthest = np.argmax(gaps, axis=0).tolist()  # a NaN counts as the greatest
        return sorted({0, self.count - 2, self.count - 1, *farthest})
