"""torch's own kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def torch_native(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    zero_infinity: bool = False,
) -> Tensor:
    """torch's CTC loss with cuDNN off."""
    import torch

    # Not cudnn.flags(), which reads every other setting too, and raises once fp32_precision has been set.
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        arguments = log_probs, targets, input_lengths, target_lengths, blank
        return torch.nn.functional.ctc_loss(*arguments, reduction=reduction, zero_infinity=zero_infinity)
    finally:
        torch.backends.cudnn.enabled = enabled


def torch_cudnn(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    zero_infinity: bool = False,
) -> Tensor:
    """torch's CTC loss, called in the one way that reaches cuDNN."""
    import torch

    # Only concatenated int32 targets reach cuDNN.
    targets = torch.cat([row[:length] for row, length in zip(targets, target_lengths.tolist())]).int()
    input_lengths, target_lengths = input_lengths.int(), target_lengths.int()
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, True
    try:
        return torch.nn.CTCLoss(blank, reduction, zero_infinity)(log_probs, targets, input_lengths, target_lengths)
    finally:
        torch.backends.cudnn.enabled = enabled


def torch_topk(
    gating: Tensor,
    k: int,
    renormalize: bool,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    bias_on: str = "scores",
    groups: int = 1,
    top_groups: int = 1,
    group_top: int | None = None,
    scale: float = 1.0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Scores in at least float32, then `topk`."""
    import torch

    x = gating.to(torch.promote_types(gating.dtype, torch.float32))
    if softcap:
        x = softcap * (x / softcap).tanh()
    if bias is not None and bias_on == "logits":
        x = x + bias
    if scoring == "softmax":
        scores = x.softmax(-1)
    else:
        scores = x.sigmoid() if scoring == "sigmoid" else torch.nn.functional.softplus(x).sqrt()
    merit = scores + bias if bias is not None and bias_on == "scores" else scores
    if groups > 1:
        members = merit.unflatten(1, (groups, -1))
        top = min(group_top or (1 if bias is None else 2), members.shape[2])
        kept = members.topk(top).values.sum(2).topk(top_groups).indices
        lost = torch.ones_like(members[..., 0], dtype=torch.bool).scatter(1, kept, False)
        merit = members.masked_fill(lost[..., None], -torch.inf).flatten(1)
    ids = merit.topk(k).indices
    weights = scores.gather(1, ids)
    if renormalize:  # the chosen scores can all underflow
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return scale * weights, ids
