"""A correct fused cross-entropy with a hand-written backward pass, in steps that a kernel can replace."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

INF = float("inf")
SMOOTH, WEIGHT, CAP, SCALE, Z_LOSS = [0.0, 0.1], [False, True], [0.0, 30.0], [1.0, 0.0625], [0.0, 1e-4]
ALL: dict[str, Any] = dict(label_smoothing=SMOOTH, weight=WEIGHT, softcap=CAP, logit_scale=SCALE, z_loss=Z_LOSS)


@dataclass
class Rows:
    """One call in float32: the logits x, the targets y (0 where ignored), and the scaled and capped logits z."""

    x: Tensor
    y: Tensor
    keep: Tensor
    label_smoothing: float = 0.0
    weight: Tensor | None = None
    softcap: float = 0.0
    logit_scale: float = 1.0
    z_loss: float = 0.0
    z: Tensor = field(init=False)
    lse: Tensor = field(init=False)


def pick(values: Tensor, y: Tensor) -> Tensor:
    return values.gather(1, y[:, None])[:, 0]


def one_hot(r: Rows) -> Tensor:
    return torch.zeros(r.x.shape).scatter_(1, r.y[:, None], 1.0)


def pad(z: Tensor, block: int, value: float) -> Tensor:
    """Fill each row up to a multiple of `block`."""
    return torch.nn.functional.pad(z, (0, -z.shape[1] % block), value=value)


def shift(top: Tensor) -> Tensor:
    """A maximum that is safe to subtract when all that it covers is masked."""
    return torch.where(top == -INF, 0.0, top)


def scores(r: Rows, tanh: Callable[[Tensor], Tensor] = torch.tanh) -> Tensor:
    z = r.x * r.logit_scale
    return r.softcap * tanh(z / r.softcap) if r.softcap else z


def logsumexp(z: Tensor) -> Tensor:
    return torch.logsumexp(z, 1)


def mass(r: Rows) -> Tensor:
    """The smoothed and weighted target distribution."""
    a = one_hot(r) * (1 - r.label_smoothing) + r.label_smoothing / r.x.shape[1]
    return a if r.weight is None else a * r.weight.float()


def probs(r: Rows) -> Tensor:
    return torch.exp(r.z - r.lse[:, None])


def slope(r: Rows) -> Tensor | float:
    """The derivative of z by x."""
    return r.logit_scale * (1 - (r.z / r.softcap) ** 2) if r.softcap else r.logit_scale


def row_loss(r: Rows, a: Tensor | None = None) -> Tensor:
    a = mass(r) if a is None else a
    return torch.where(a == 0, 0.0, a * (r.lse[:, None] - r.z)).sum(1) + r.z_loss * r.lse * r.lse


def score_grad(r: Rows, a: Tensor | None = None) -> Tensor:
    """The derivative of each row's loss by z."""
    a = mass(r) if a is None else a
    return (a.sum(1) + 2 * r.z_loss * r.lse)[:, None] * probs(r) - a


def row_grad(r: Rows) -> Tensor:
    return score_grad(r) * slope(r)


def backward(r: Rows, up: Tensor) -> Tensor:
    return row_grad(r) * up[:, None]


def zero_ignored(r: Rows, grad: Tensor) -> Tensor:
    return torch.where(r.keep[:, None], grad, 0.0)


def divisor(r: Rows) -> Tensor:
    return r.keep.sum().float() if r.weight is None else (r.weight.float()[r.y] * r.keep).sum()


def reduce(loss: Tensor, reduction: str, count: Tensor) -> Tensor:
    if reduction == "none":
        return loss
    return loss.sum() / count if reduction == "mean" else loss.sum()


class Attach(torch.autograd.Function):
    """Tie a computed loss to its logits, with `back` as the backward pass."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: Tensor, back: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.save_for_backward(logits)
        ctx.back = back
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, up: Tensor) -> tuple[Tensor, None, None]:
        (logits,) = ctx.saved_tensors  # Raises if the logits have been overwritten since the forward pass.
        return ctx.back(up).to(logits.dtype), None, None


def fused(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int,
    reduction: str = "none",
    *,
    scores: Callable[[Rows], Tensor] = scores,
    lse: Callable[[Tensor], Tensor] = logsumexp,
    loss: Callable[[Rows], Tensor] = row_loss,
    back: Callable[[Rows, Tensor], Tensor] = backward,
    store: Callable[[Rows, Tensor], Tensor] = zero_ignored,
    divisor: Callable[[Rows], Tensor] = divisor,
    **variants: Any,
) -> Tensor:
    """Compute the loss in float32 from the given steps."""
    keep = targets != ignore_index
    r = Rows(logits.detach().float(), torch.where(keep, targets, 0), keep, **variants)
    r.z = scores(r)
    r.lse = lse(r.z)
    losses = Attach.apply(logits, torch.where(keep, loss(r), 0.0), lambda up: store(r, back(r, up)))
    return reduce(losses, reduction, divisor(r))
