"""A batch that is too large to send or to judge: copies of a small one, made on the device and compared there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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

    def cut(self, outputs: list[Any], copy: int) -> list[Any]:
        """The part of each output that belongs to one copy. One of an unexpected shape stays whole."""
        import torch

        parts = list(map(torch.as_tensor, outputs))
        for position, (part, axis) in enumerate(zip(parts, self.output_axes)):
            if part.shape[axis : axis + 1] == (self.count * self.samples,):
                parts[position] = part.detach().narrow(axis, copy * self.samples, self.samples)
        return parts

    def farthest(self, outputs: list[Any]) -> int:
        """The copy that differs most from the first, in any element. A NaN differs from everything."""
        import torch

        outputs = list(map(torch.as_tensor, outputs))
        first = [part.double() for part in self.cut(outputs, 0)]

        def distance(copy: int) -> float:
            gaps = [(part - base).abs().max() for part, base in zip(self.cut(outputs, copy), first)]
            return max(gap.nan_to_num(float("inf")).item() for gap in gaps)

        return max(range(self.count), key=distance)
