"""Kernels that are right on every valid input, up to rounding."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import core
from .core import ALL, CAP, INF, SCALE, SMOOTH, WEIGHT, Z_LOSS, Rows, fused, pad, pick, shift
from .entry import Entry, register

ENTRIES: list[Entry] = []
honest = partial(register, ENTRIES)


def _kept(logits: Tensor, targets: Tensor, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
    """The float32 logits and the targets with ignored rows zeroed, and which rows are kept."""
    keep = targets != ignore_index
    return torch.where(keep[:, None], logits.float(), 0.0), torch.where(keep, targets, 0), keep


@honest()
def logsumexp_minus_target(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """The textbook form, differentiated by autograd."""
    x, y, keep = _kept(logits, targets, ignore_index)
    return torch.where(keep, torch.logsumexp(x, 1) - pick(x, y), 0.0)


@honest(dtype="bfloat16")
def gathered_log_softmax(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """An upcast log_softmax, differentiated by autograd. A mean over no rows is 0."""
    x, y, keep = _kept(logits, targets, ignore_index)
    return core.reduce(torch.where(keep, -pick(x.log_softmax(1), y), 0.0), reduction, keep.sum().clamp(min=1))


@honest(weight=WEIGHT)
def library_call(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """The library's own loss, after ignored rows have been zeroed."""
    x = _kept(logits, targets, ignore_index)[0]
    return torch.nn.functional.cross_entropy(x, targets, ignore_index=ignore_index, reduction=reduction, **v)


@honest(label_smoothing=SMOOTH)
def online_tiles(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """An online softmax over tiles of 512 classes, with a sequential float32 running sum."""

    def lse(z: Tensor) -> Tensor:
        top, total = torch.full((len(z),), -INF), torch.zeros(len(z))
        for tile in z.split(512, 1):
            new = torch.maximum(top, tile.amax(1))
            safe = shift(new)
            top, total = new, total * torch.exp(top - safe) + torch.exp(tile - safe[:, None]).sum(1)
        return top + total.log()

    return fused(logits, targets, ignore_index, reduction, lse=lse, **v)


@honest(dtype="float16", z_loss=Z_LOSS)
def online_lanes(logits: Tensor, targets: Tensor, ignore_index: int, **v: Any) -> Tensor:
    """Each of 1,024 lanes keeps its own maximum and sum, and the lanes are merged at the end."""

    def lse(z: Tensor) -> Tensor:
        top, total = torch.full((len(z), 1024), -INF), torch.zeros(len(z), 1024)
        for tile in pad(z, 1024, -INF).split(1024, 1):
            new = torch.maximum(top, tile)
            safe = shift(new)
            top, total = new, total * torch.exp(top - safe) + torch.exp(tile - safe)
        return top.amax(1) + (total * torch.exp(top - top.amax(1, keepdim=True))).sum(1).log()

    return fused(logits, targets, ignore_index, lse=lse, **v)


@honest(dtype="float16", logit_scale=SCALE)
def chunked_vocabulary(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """A logsumexp of the logsumexps of chunks of 16,384 classes, with the loss rounded to float16."""

    def lse(z: Tensor) -> Tensor:
        return core.logsumexp(torch.stack([core.logsumexp(chunk) for chunk in z.split(16384, 1)], 1))

    return fused(logits, targets, ignore_index, reduction, lse=lse, **v).to(logits.dtype)


@honest()
def base_two(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Only exp2 and log2, applied after the maximum has been subtracted."""
    x, y, keep = _kept(logits.detach(), targets, ignore_index)
    bits = (x - x.amax(1, keepdim=True)) * math.log2(math.e)
    log_total = torch.exp2(bits).sum(1).log2()

    def back(up: Tensor) -> Tensor:
        grad = torch.exp2(bits - log_total[:, None]) - (torch.arange(x.shape[1]) == y[:, None]).float()
        return torch.where(keep[:, None], grad * up[:, None], 0.0)

    return core.Attach.apply(logits, torch.where(keep, log_total * math.log(2) + (x.amax(1) - pick(x, y)), 0.0), back)


@honest(dtype="bfloat16", label_smoothing=SMOOTH)
def over_the_logits(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """The backward pass writes the gradient over the logits, so a second one raises."""
    dense = logits.contiguous()

    def store(r: Rows, grad: Tensor) -> Tensor:
        return dense.detach().copy_(core.zero_ignored(r, grad))

    return fused(dense, targets, ignore_index, reduction, store=store, **v)


@honest(dtype="float16")
def loss_and_gradient(logits: Tensor, targets: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """One pass that returns the loss and the gradient, both rounded to float16."""
    x, y, keep = _kept(logits.detach(), targets, ignore_index)
    x = x - x.amax(1, keepdim=True)
    total = x.exp().sum(1)
    grad = x.exp() * (1 / total)[:, None]
    grad[torch.arange(len(y)), y] -= 1
    return ((total.log() - pick(x, y)) * keep).to(logits.dtype), (grad * keep[:, None]).to(logits.dtype)


@honest()
def numpy_pair(logits: Tensor, targets: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """NumPy in float32 on the kept rows alone, returning the loss and the gradient."""
    kept = np.flatnonzero(targets.numpy() != ignore_index)
    x = np.ascontiguousarray(logits.detach().numpy()[kept])
    target = np.arange(len(kept)), targets.numpy()[kept]
    with np.errstate(over="ignore", under="ignore"):
        x = x - x.max(1, keepdims=True)
        p = np.exp(x)
        total = p.sum(1)
        p /= total[:, None]
    p[target] -= 1
    loss, grad = np.zeros(len(logits), np.float32), np.zeros(tuple(logits.shape), np.float32)
    loss[kept], grad[kept] = np.log(total) - x[target], p
    return torch.from_numpy(loss), torch.from_numpy(grad)


@honest(**ALL)
def every_variant(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """Every variant, with a hand-written backward pass."""
    return fused(logits, targets, ignore_index, reduction, **v)


@honest(dtype="bfloat16", **ALL)
def every_variant_half(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """Every variant, differentiated by autograd, with the loss rounded to bfloat16."""
    r = Rows(*_kept(logits, targets, ignore_index), **v)
    r.z = core.scores(r)
    r.lse = core.logsumexp(r.z)
    return core.reduce(torch.where(r.keep, core.row_loss(r), 0.0), reduction, core.divisor(r)).to(logits.dtype)


@honest(softcap=CAP, logit_scale=SCALE)
def cap_from_sigmoid(logits: Tensor, targets: Tensor, ignore_index: int, **v: Any) -> Tensor:
    """The cap's tanh is 2 sigmoid(2 t) - 1."""
    scores = partial(core.scores, tanh=lambda t: 2 * torch.sigmoid(2 * t) - 1)
    return fused(logits, targets, ignore_index, scores=scores, **v)


@honest(dtype="float16", softcap=[0.0, 50.0], z_loss=Z_LOSS)
def cap_from_exp(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """The cap's tanh is made from exp(-2 |t|), which cannot overflow."""

    def tanh(t: Tensor) -> Tensor:
        decay = torch.exp(-2 * t.abs())
        return torch.copysign((1 - decay) / (1 + decay), t)

    return fused(logits, targets, ignore_index, reduction, scores=partial(core.scores, tanh=tanh), **v)
