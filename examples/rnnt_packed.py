"""A transducer loss in the packed form of optimized_transducer and its vendor ports, in plain torch, for any device.

lossprobe.check("rnnt", lossprobe.rnnt.packed("examples/rnnt_packed.py:rnnt_loss"))
"""

import torch

LOG_ZERO = -1e30  # finite, so that autograd never meets inf - inf


def rnnt_loss(
    logits: torch.Tensor, targets: torch.Tensor, logit_lengths: torch.Tensor, target_lengths: torch.Tensor, blank: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """logits [sum of T*(U+1), V] -> the losses [N], and the gradient of their sum, packed like the logits."""
    shapes = [(frames, labels + 1) for frames, labels in zip(logit_lengths.tolist(), target_lengths.tolist())]
    if min(frames for frames, _ in shapes) < 1:
        raise ValueError("every sample needs a frame")
    logits = logits.detach().requires_grad_()
    with torch.enable_grad():
        blocks = logits.float().log_softmax(-1).split([frames * columns for frames, columns in shapes])
        losses = [_one(block.view(*shape, -1), target, blank) for block, shape, target in zip(blocks, shapes, targets)]
        loss = torch.stack(losses)
        return loss.detach(), torch.autograd.grad(loss.sum(), logits)[0]


def _one(log_probs: torch.Tensor, target: torch.Tensor, blank: int) -> torch.Tensor:
    """Alpha, one anti-diagonal t + u at a time."""
    frames, columns, _ = log_probs.shape
    u = torch.arange(columns, device=log_probs.device)
    t = torch.arange(frames + columns - 1, device=log_probs.device)[:, None] - u
    outside, t = (t < 0) | (t >= frames), t.clamp(0, frames - 1)
    blanks = log_probs[t, u, blank].masked_fill(outside, LOG_ZERO)
    labels = log_probs[t[:, :-1], u[:-1], target[: columns - 1].long()].masked_fill(outside[:, :-1], LOG_ZERO)
    alpha = torch.where(u == 0, 0.0, LOG_ZERO)
    for stay, emit in zip(blanks[:-1].unbind(), labels[:-1].unbind()):
        alpha = torch.logaddexp(alpha + stay, torch.nn.functional.pad(alpha[:-1] + emit, (1, 0), value=LOG_ZERO))
    return -(alpha[-1] + blanks[-1, -1])
