"""Honest float32 kernels that round in ways which the zoo's do not."""

from typing import Any

import torch
import torch.nn.functional as F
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


def router_in_its_own_dtype(gating: Tensor, k: int, renormalize: bool, **variants: Any) -> tuple[Tensor, Tensor]:
    """Any variant, with the highest id first among equals. Only the choice and the division are made in float32."""
    bias, cap, groups = variants.get("bias"), variants.get("softcap"), variants.get("groups", 1)
    on_logits = variants.get("bias_on") == "logits"

    def scored(x: Tensor) -> Tensor:
        x = cap * (x / cap).tanh() if cap else x
        x = x + bias if bias is not None and on_logits else x
        scoring = {"softmax": lambda: x.softmax(1), "sigmoid": x.sigmoid, "sqrtsoftplus": lambda: F.softplus(x).sqrt()}
        return scoring[variants.get("scoring", "softmax")]()

    scores = scored(gating.to(torch.promote_types(gating.dtype, torch.float32)))
    merit = (scores if bias is None or on_logits else scores + bias).detach().unflatten(1, (groups, -1))
    of_groups = merit.topk(variants.get("group_top", 1 if bias is None else 2)).values.sum(2)
    lost = of_groups.argsort(dim=1, stable=True)[:, : groups - variants.get("top_groups", 1)]
    merit = merit.scatter(1, lost[..., None].expand(-1, -1, merit.shape[2]), -torch.inf)
    ids = merit.flatten(1).argsort(dim=1, stable=True)[:, -k:]
    weights = (scores if renormalize else scored(gating)).gather(1, ids)
    weights = weights / (weights.sum(1, keepdim=True) + 1e-20) if renormalize else weights
    return variants.get("scale", 1) * weights.to(gating.dtype), ids
