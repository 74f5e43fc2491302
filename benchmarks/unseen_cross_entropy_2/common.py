"""The correct parts that the kernels are built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]
INF = float("inf")

SMOOTHING = [0.0, 0.1]
WEIGHT = [False, True]
CAP = [0.0, 30.0]
SCALE = [1.0, 0.0625]
Z_LOSS = [0.0, 1e-4]


def two_pass(z: Tensor) -> Pair:
    """Each row's shift m and its sum of exp(z - m), as columns."""
    m = z.amax(1, keepdim=True)
    return m, (z - m).exp().sum(1, keepdim=True)


def start(z: Tensor, m: float = -INF) -> Pair:
    """The shift and the sum of an online softmax before its first tile."""
    return z.new_full((len(z), 1), m), z.new_zeros(len(z), 1)


def online(z: Tensor, tile: int, first: float = -INF) -> Pair:
    """As `two_pass`, with a running maximum and a running sum over tiles."""
    m, s = start(z, first)
    for block in z.split(tile, 1):
        top = torch.maximum(m, block.amax(1, keepdim=True))
        shift = top.masked_fill(top == -INF, 0.0)
        m, s = top, s * (m - shift).exp() + (block - shift).exp().sum(1, keepdim=True)
    return m, s


def pad(z: Tensor, tile: int, value: float) -> Tensor:
    """Fill each row up to a whole number of tiles."""
    return torch.nn.functional.pad(z, (0, -z.shape[1] % tile), value=value)


@dataclass(frozen=True)
class Rows:
    """A solved batch in float32. Ignored rows are solved as zeros with target 0; their loss and gradient are 0."""

    loss: Tensor  # [rows]
    grad: Tensor  # [rows, classes]
    keep: Tensor  # [rows]
    y: Tensor  # [rows]
    w_y: Tensor  # [rows]: the target's weight, or 0 on an ignored row
    lse: Tensor  # [rows, 1]
    z: Tensor  # The logits after the scale and the cap.
    p: Tensor  # Their softmax.
    a: Tensor  # The weighted, smoothed target distribution.

    def kept(self, values: Tensor) -> Tensor:
        """Zero the ignored rows of a loss or a gradient."""
        return torch.where(self.keep if values.dim() == 1 else self.keep[:, None], values, 0.0)


def solve(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int,
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    softcap: float = 0.0,
    logit_scale: float = 1.0,
    z_loss: float = 0.0,
    stats: Callable[[Tensor], Pair] = two_pass,
    tanh: Callable[[Tensor], Tensor] = torch.tanh,
) -> Rows:
    """The loss and its gradient, outside autograd. `stats` and `tanh` are the steps that a kernel may replace."""
    keep = targets != ignore_index
    y = targets * keep
    z = torch.where(keep[:, None], logits.detach().float(), 0.0).contiguous() * logit_scale
    slope: Tensor | float = logit_scale
    if softcap:
        t = tanh(z / softcap)
        z, slope = softcap * t, logit_scale * (1 - t * t)
    m, s = stats(z)
    p, lse = (z - m).exp() / s, m + s.log()
    w = z.new_ones(z.shape[1]) if weight is None else weight.detach().float()
    spread = label_smoothing / z.shape[1]
    a = torch.full_like(z, spread).scatter_(1, y[:, None], 1 - label_smoothing + spread) * w
    loss = torch.where(a != 0, a * (s.log() - (z - m)), 0.0).sum(1)
    mass = a.sum(1, keepdim=True)
    if z_loss:
        loss, mass = loss + (z_loss * lse * lse)[:, 0], mass + 2 * z_loss * lse
    grad = torch.where(keep[:, None], (mass * p - a) * slope, 0.0)
    return Rows(torch.where(keep, loss, 0.0), grad, keep, y, w[y] * keep, lse, z, p, a)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: Tensor, pull: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.pull, ctx.dtype = pull, logits.dtype
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.pull(upstream[0]).to(ctx.dtype), None, None


def with_backward(logits: Tensor, loss: Tensor, pull: Callable[[Tensor], Tensor]) -> Tensor:
    """Join `loss` to autograd. `pull` maps the upstream gradient to the gradient of the logits."""
    return _Fused.apply(logits, loss, pull)


def attach(logits: Tensor, loss: Tensor, grad: Tensor) -> Tensor:
    """Join a per-row loss to autograd, given the gradient of its sum."""
    return with_backward(logits, loss, lambda up: grad.float() * up.float()[:, None])


def fused(logits: Tensor, targets: Tensor, ignore_index: int, **options: Any) -> Tensor:
    """`solve`, joined to autograd."""
    r = solve(logits, targets, ignore_index, **options)
    return attach(logits, r.loss, r.grad)


def reduce(loss: Tensor, reduction: str, count: Tensor) -> Tensor:
    """Apply a reduction. A mean divides by `count`, and is 0 over no rows."""
    if reduction == "none":
        return loss
    return loss.sum() if reduction == "sum" else loss.sum() / torch.where(count > 0, count, 1)
