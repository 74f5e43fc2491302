"""warprnnt-numba's transducer loss."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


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
    """On the CPU it is a loop in Python, and on a GPU a set of numba kernels."""
    from warprnnt_numba import RNNTLossNumba

    return RNNTLossNumba(blank, reduction, fastemit_lambda, clamp)(logits, targets, logit_lengths, target_lengths)
