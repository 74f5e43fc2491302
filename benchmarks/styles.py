"""Honest float32 kernels that round in ways which the zoo's do not."""

import torch
from torch import Tensor
from torch.nn.functional import pad


class _ComplementLogAdd(torch.autograd.Function):
    """logaddexp, whose backward takes the second share as 1 minus the first."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, a: Tensor, b: Tensor) -> Tensor:
        total = torch.logaddexp(a, b)
        context.save_for_backward(torch.exp(a - total))
        return total

    @staticmethod
    def backward(context, upstream: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[no-untyped-def]
        (share,) = context.saved_tensors
        return upstream * share, upstream * (1 - share)


def ctc_complement(log_probs: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    add, zero = _ComplementLogAdd.apply, -1e30
    states = torch.full((len(targets), 2 * targets.shape[1] + 1), blank)
    states[:, 1::2] = targets.where(torch.arange(targets.shape[1]) < lengths[:, None], blank)
    no_jump = states == pad(states, (2, 0), value=blank)[:, :-2]
    alpha = torch.where(torch.arange(states.shape[1]) == 0, 0.0, zero).expand(states.shape)
    for t, scores in enumerate(log_probs.gather(2, states.expand(len(log_probs), -1, -1))):
        shifted = pad(alpha, (2, 0), value=zero)
        new = add(add(alpha, shifted[:, 1:-1]), shifted[:, :-2].masked_fill(no_jump, zero)) + scores
        alpha = torch.where((t < frames)[:, None], new.where(new > zero / 2, zero), alpha)
    ends = pad(alpha, (1, 0), value=zero).gather(1, 2 * lengths[:, None].long() + torch.arange(2))
    return -add(ends[:, 0], ends[:, 1])
