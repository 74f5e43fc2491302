"""Correct kernels in different styles. x is the logits, t the targets and ignore the index to ignore."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .common import (
    CAP,
    INF,
    SCALE,
    SMOOTHING,
    WEIGHT,
    Z_LOSS,
    Pair,
    attach,
    fused,
    online,
    pad,
    reduce,
    solve,
    with_backward,
)
from .entry import Entry, register

ENTRIES: list[Entry] = []
honest = partial(register, ENTRIES, "", "never")


def _load(x: Tensor, t: Tensor, ignore: int) -> tuple[Tensor, Tensor, Tensor]:
    """The float32 logits, the targets as a column, and the mask of kept rows. Ignored rows become zeros."""
    keep = t != ignore
    return torch.where(keep[:, None], x.float(), 0.0).contiguous(), (t * keep)[:, None], keep


@honest()
def logsumexp_minus_target(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """The textbook form, differentiated by autograd."""
    z, y, keep = _load(x, t, ignore)
    return torch.where(keep, z.logsumexp(1) - z.gather(1, y)[:, 0], 0.0)


@honest(dtype="float16")
def gathered_log_softmax(x: Tensor, t: Tensor, ignore: int, reduction: str = "none") -> Tensor:
    """An upcast, log_softmax and a gather."""
    z, y, keep = _load(x, t, ignore)
    return reduce(torch.where(keep, -z.log_softmax(1).gather(1, y)[:, 0], 0.0), reduction, keep.sum())


@honest()
def online_tiles(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """An online softmax over tiles of 512, with a sequential float32 sum. The backward pass recomputes."""
    z, y, keep = _load(x.detach(), t, ignore)
    m, s = online(z, 512)

    def pull(up: Tensor) -> Tensor:
        grad = ((z - m).exp() / s).scatter_add_(1, y, -torch.ones_like(s))
        return torch.where(keep[:, None], grad * up[:, None], 0.0)

    return with_backward(x, torch.where(keep, (m + s.log() - z.gather(1, y))[:, 0], 0.0), pull)


@honest(dtype="bfloat16", softcap=CAP, logit_scale=SCALE)
def chunked_vocabulary(x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0, logit_scale: float = 1.0) -> Tensor:
    """Chunks of 4,096 classes, each with its own maximum, merged in a second stage."""

    def stats(z: Tensor) -> Pair:
        chunks = pad(z, 4096, -INF).unflatten(1, (-1, 4096)) if z.shape[1] > 4096 else z[:, None]
        tops = chunks.amax(2)
        sums = (chunks - tops.masked_fill(tops == -INF, 0.0)[..., None]).exp().sum(2)
        m = tops.amax(1, keepdim=True)
        return m, (sums * (tops - m).exp()).sum(1, keepdim=True)

    return fused(x, t, ignore, softcap=softcap, logit_scale=logit_scale, stats=stats)


@honest()
def base_two(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """exp2 and log2 in place of exp and log."""
    z, y, keep = _load(x.detach(), t, ignore)
    z = z - z.amax(1, keepdim=True)
    e = (z * math.log2(math.e)).exp2()
    s = e.sum(1, keepdim=True)
    grad = (e * s.reciprocal()).scatter_add_(1, y, -torch.ones_like(s))
    return attach(x, (s.log2() * math.log(2) - z.gather(1, y))[:, 0] * keep, grad * keep[:, None])


@honest(dtype="bfloat16", label_smoothing=SMOOTHING)
def gradient_over_logits(
    x: Tensor, t: Tensor, ignore: int, reduction: str = "none", label_smoothing: float = 0.0
) -> Tensor:
    """The forward pass writes the gradient over the logits. The loss has their dtype."""
    r = solve(x, t, ignore, label_smoothing, stats=lambda z: online(z, 32768))
    stored = x.data.contiguous().copy_(r.grad) if x.requires_grad else r.grad
    return reduce(attach(x, r.loss, stored), reduction, r.keep.sum()).to(x.dtype)


@honest(dtype="float16", z_loss=Z_LOSS)
def stored_half_gradient(x: Tensor, t: Tensor, ignore: int, z_loss: float = 0.0) -> Tensor:
    """The gradient replaces the logits, and the backward pass scales it in place. A second one raises."""
    r = solve(x, t, ignore, z_loss=z_loss)
    stored = [x.data.contiguous().copy_(r.grad)] if x.requires_grad else []

    def pull(up: Tensor) -> Tensor:
        if not stored:
            raise RuntimeError("an earlier backward pass has consumed the stored gradient")
        grad = stored.pop()
        return grad.copy_(grad.float() * up[:, None])

    return with_backward(x, r.loss, pull)


@honest(label_smoothing=SMOOTHING, weight=WEIGHT)
def loss_and_gradient(
    x: Tensor, t: Tensor, ignore: int, label_smoothing: float = 0.0, weight: Tensor | None = None
) -> Pair:
    """Both results at once, with no autograd."""
    r = solve(x, t, ignore, label_smoothing, weight, stats=lambda z: online(z, 2048))
    return r.loss, r.grad


@honest(label_smoothing=SMOOTHING, weight=WEIGHT, softcap=CAP, logit_scale=SCALE, z_loss=Z_LOSS)
def every_variant(
    x: Tensor,
    t: Tensor,
    ignore: int,
    reduction: str = "none",
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    softcap: float = 0.0,
    logit_scale: float = 1.0,
    z_loss: float = 0.0,
) -> Tensor:
    """All the variants and all the reductions."""
    r = solve(x, t, ignore, label_smoothing, weight, softcap, logit_scale, z_loss)
    return reduce(attach(x, r.loss, r.grad), reduction, r.w_y.sum())


@honest(softcap=CAP)
def tanh_from_sigmoid(x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0) -> Tensor:
    """The cap's tanh(u) is 2 sigmoid(2u) - 1."""
    return fused(x, t, ignore, softcap=softcap, tanh=lambda u: 2 * (2 * u).sigmoid() - 1)


@honest(dtype="float16", softcap=CAP, logit_scale=[*SCALE, 1 / 0.7], z_loss=Z_LOSS)
def tanh_from_exp(
    x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0, logit_scale: float = 1.0, z_loss: float = 0.0
) -> Tensor:
    """The cap's tanh comes from exp(-2 |u|), which cannot overflow."""

    def tanh(u: Tensor) -> Tensor:
        e = (-2 * u.abs()).exp()
        return ((1 - e) / (1 + e)).copysign(u)

    return fused(x, t, ignore, softcap=softcap, logit_scale=logit_scale, z_loss=z_loss, tanh=tanh)


@honest()
def in_numpy(x: Tensor, t: Tensor, ignore: int) -> Pair:
    """Float32 NumPy on the kept rows alone."""
    rows = np.flatnonzero(t.numpy() != ignore)
    z = np.ascontiguousarray(x.detach().float().numpy()[rows])
    at = np.arange(len(rows)), t.numpy()[rows]
    loss, grad = np.zeros(len(x), np.float32), np.zeros(tuple(x.shape), np.float32)
    with np.errstate(over="ignore", under="ignore"):
        z -= z.max(1, keepdims=True)
        e = np.exp(z)
        s = e.sum(1)
        e /= s[:, None]
    e[at] -= 1
    loss[rows], grad[rows] = np.log(s) - z[at], e
    return torch.from_numpy(loss), torch.from_numpy(grad)


@honest(dtype="bfloat16", logit_scale=[*SCALE, 1 / 0.7])
def half_outputs(x: Tensor, t: Tensor, ignore: int, logit_scale: float = 1.0) -> Pair:
    """Float32 inside, with the loss and the gradient rounded once to the logits' dtype."""
    r = solve(x, t, ignore, logit_scale=logit_scale)
    return r.loss.to(x.dtype), r.grad.to(x.dtype)


@honest(dtype="bfloat16", weight=WEIGHT)
def chunked_rows(x: Tensor, t: Tensor, ignore: int, reduction: str = "none", weight: Tensor | None = None) -> Tensor:
    """Chunks of 48 rows, with one denominator for the whole batch."""
    parts = [solve(a, b, ignore, weight=weight) for a, b in zip(x.split(48), t.split(48))]
    loss = attach(x, torch.cat([r.loss for r in parts]), torch.cat([r.grad for r in parts]))
    return reduce(loss, reduction, torch.cat([r.w_y for r in parts]).sum())
