"""torchaudio's transducer loss."""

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
    """It has no FastEmit."""
    from torchaudio.functional import rnnt_loss

    return rnnt_loss(logits, targets, logit_lengths, target_lengths, blank, clamp, reduction, fused_log_softmax)
