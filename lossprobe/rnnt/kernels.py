"""The built-in transducer backends, and the adapter for packed kernels.

Each is self-contained: it runs in other environments and is pasted into reproducers.
"""

from __future__ import annotations

from typing import Any


def torchaudio_rnnt(
    logits: Any, targets: Any, logit_lengths: Any, target_lengths: Any, blank: int, reduction: str = "none"
) -> Any:
    from torchaudio.functional import rnnt_loss

    return rnnt_loss(logits, targets, logit_lengths, target_lengths, blank=blank, reduction=reduction)


def k2_rnnt(
    logits: Any, targets: Any, logit_lengths: Any, target_lengths: Any, blank: int, reduction: str = "none"
) -> Any:
    import k2
    import torch

    boundary = torch.stack([0 * logit_lengths, 0 * logit_lengths, target_lengths, logit_lengths], 1).long()
    return k2.rnnt_loss(logits, targets.long(), blank, boundary, reduction=reduction)


def packed(function: Any) -> Any:
    """Adapt a kernel whose logits are [sum of T*(U+1), V]: each sample's unpadded block, time-major, end to end."""

    def kernel(logits: Any, targets: Any, logit_lengths: Any, target_lengths: Any, blank: int) -> Any:
        import torch

        lengths = list(zip(logit_lengths.tolist(), target_lengths.tolist()))
        flat = torch.cat([logits[n, :t, : u + 1].flatten(0, 1) for n, (t, u) in enumerate(lengths)])
        targets = targets[:, : max(u for _, u in lengths)].contiguous()
        out = function(flat, targets, logit_lengths, target_lengths, blank)
        if not isinstance(out, (tuple, list)) or len(out) != 2 or getattr(out[1], "shape", None) != flat.shape:
            return out
        blocks = torch.as_tensor(out[1]).detach().cpu().split([t * (u + 1) for t, u in lengths])
        grad = blocks[0].new_zeros(logits.shape)
        for n, (t, u) in enumerate(lengths):
            grad[n, :t, : u + 1] = blocks[n].reshape(t, u + 1, logits.shape[3])
        return out[0], grad

    kernel.__dict__.update(adapter="packed", adapted=function)
    return kernel
