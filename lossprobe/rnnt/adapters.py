"""Other signatures of a transducer loss. Each adapter is self-contained: it runs in other environments and is pasted
into reproducers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from ..core.kernel import Kernel


def packed(function: Kernel) -> Kernel:
    """Adapt a kernel whose logits are [sum of T*(U+1), V]: each sample's unpadded block, time-major, end to end."""

    def kernel(
        logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, *rest: object, **options: object
    ) -> object:
        import torch

        lengths = list(zip(logit_lengths.tolist(), target_lengths.tolist()))
        flat = torch.cat([logits[n, :t, : u + 1].flatten(0, 1) for n, (t, u) in enumerate(lengths)])
        targets = targets[:, : max(u for _, u in lengths)].contiguous()
        out = function(flat, targets, logit_lengths, target_lengths, *rest, **options)
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            return out
        only_dlpack = hasattr(out[1], "__dlpack__") and not hasattr(out[1], "shape")
        given = torch.from_dlpack(out[1]) if only_dlpack or type(out[1]).__name__ == "PyCapsule" else out[1]
        if getattr(given, "shape", None) != flat.shape:
            return out[0], given
        blocks = torch.as_tensor(given).detach().split([t * (u + 1) for t, u in lengths])
        grad = blocks[0].new_zeros(logits.shape)
        for n, (t, u) in enumerate(lengths):
            grad[n, :t, : u + 1] = blocks[n].reshape(t, u + 1, logits.shape[3])
        return out[0], grad

    return kernel
