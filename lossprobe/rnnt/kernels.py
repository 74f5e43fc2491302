"""The libraries' transducer losses, called with the documented signature.

Each function imports what it needs in its body and nothing from this package, because it runs in other environments
and is pasted into reproducers. Its keyword arguments are its `options`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def torchaudio_rnnt(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    clamp: float = -1,
    fused_log_softmax: bool = True,
) -> Tensor:
    """torchaudio's loss, which has no FastEmit."""
    from torchaudio.functional import rnnt_loss

    return rnnt_loss(logits, targets, logit_lengths, target_lengths, blank, clamp, reduction, fused_log_softmax)


def k2_rnnt(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, reduction: str = "none"
) -> Tensor:
    """k2's unpruned transducer loss."""
    import k2
    import torch

    boundary = torch.stack([0 * logit_lengths, 0 * logit_lengths, target_lengths, logit_lengths], 1).long()
    return k2.rnnt_loss(logits, targets.long(), blank, boundary, reduction=reduction)


def warprnnt_numba_rnnt(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    fastemit_lambda: float = 0.0,
    clamp: float = -1,
) -> Tensor:
    """warprnnt-numba's loss. On the CPU it is a loop in Python, and on a GPU a set of numba kernels."""
    from warprnnt_numba import RNNTLossNumba

    return RNNTLossNumba(blank, reduction, fastemit_lambda, clamp)(logits, targets, logit_lengths, target_lengths)
