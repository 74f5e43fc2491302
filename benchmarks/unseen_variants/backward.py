"""Explicit backward passes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Pullback = Callable[[Tensor], Tensor]


class _Explicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, value: Tensor, pullback: Pullback) -> Tensor:
        ctx.pullback, ctx.logit_dtype = pullback, logits.dtype
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.pullback(upstream).to(ctx.logit_dtype), None, None


def with_backward(logits: Tensor, value: Tensor, pullback: Pullback) -> Tensor:
    """Join a value computed without a graph to the logits; `pullback` maps the value's gradient to theirs."""
    apply: Callable[..., Tensor] = _Explicit.apply
    return apply(logits, value, pullback)
