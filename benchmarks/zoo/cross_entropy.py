"""Cross-entropy kernels in the styles that real ones have, and one planted fault for each that real ones have had."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .entry import Entry, attach, ignore_strides, register

HONEST: list[Entry] = []
PLANTED: list[Entry] = []
honest, planted = partial(register, HONEST, "cross_entropy"), partial(register, PLANTED, "cross_entropy")
EVERY_VARIANT = {
    "label_smoothing": [0.0, 0.1],
    "weight": [False, True],
    "softcap": [0.0, 30.0],
    "logit_scale": [0.0625, 1.0],
    "z_loss": [0.0, 1e-4],
}
_LOG2_E = 1 / math.log(2)


def widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def from_lse(logits: Tensor, targets: Tensor, ignore_index: int, logsumexp: Callable[[Tensor], Tensor]) -> Tensor:
    """The loss as logsumexp minus the target's logit, with the backward pass that fused kernels write."""
    x, kept = widened(logits.detach()), targets != ignore_index
    at, lse = (targets * kept)[:, None], logsumexp(x)[:, None]
    grad = (x - lse).exp().scatter_add(1, at, -torch.ones_like(lse))
    loss = torch.where(kept, (lse - x.gather(1, at))[:, 0], 0)
    return attach(logits, loss, lambda up: torch.where(kept[:, None], grad * up[:, None], 0).to(logits.dtype))


def online(x: Tensor, tile: int = 4096, guarded: bool = True, padding: float = -math.inf) -> Tensor:
    """A logsumexp in one pass over tiles, with a running maximum and base-2 exponentials."""
    top, total = x.new_full((len(x),), -math.inf), x.new_zeros(len(x))
    tiled = torch.nn.functional.pad(x, (0, -x.shape[1] % tile if x.shape[1] > tile else 0), value=padding)
    for block in tiled.split(tile, 1):
        higher = torch.maximum(top, block.amax(1))
        shift = torch.where(higher == -math.inf, 0, higher) if guarded else higher
        total = total * (top - shift).exp() + (block * _LOG2_E - shift[:, None] * _LOG2_E).exp2().sum(1)
        top = higher
    return top + total.log()


@honest()
def logsumexp_minus_target(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    x, kept = widened(logits), targets != ignore_index
    return torch.where(kept, x.logsumexp(1) - x.gather(1, (targets * kept)[:, None])[:, 0], 0)


@honest()
def tiled(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    return from_lse(logits, targets, ignore_index, online)


@honest()
def running_logaddexp(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    def logsumexp(x: Tensor) -> Tensor:
        total = x.new_full((len(x),), -math.inf)
        for block in x.split(2048, 1):
            total = torch.logaddexp(total, block.logsumexp(1))
        return total

    return from_lse(logits, targets, ignore_index, logsumexp)


@honest()
def one_accumulator(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """As a plain loop in C adds up a row."""

    def logsumexp(x: Tensor) -> Tensor:
        terms = (x - x.amax(1, keepdim=True)).exp().numpy()
        return x.amax(1) + torch.from_numpy(np.cumsum(terms, 1)[:, -1]).log()

    return from_lse(logits, targets, ignore_index, logsumexp)


@honest(dtype="bfloat16")
def in_place(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """It keeps its gradient in the logits' own memory and dtype, and multiplies that in the backward pass."""
    with torch.enable_grad():
        loss = tiled(leaf := logits.detach().clone().requires_grad_(), targets, ignore_index)
        logits.data.copy_(torch.autograd.grad(loss.sum(), leaf)[0])
    return attach(logits, loss.detach().to(logits.dtype), lambda up: logits.data * up[:, None])


@honest(dtype="float16")
def half_log_probs(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """The log-softmax is taken in float32 and stored in the input's dtype. Backward starts from what was stored."""
    log_probs, kept = widened(logits.detach()).log_softmax(1).to(logits.dtype), (targets != ignore_index)[:, None]
    at = targets[:, None] * kept
    grad = widened(log_probs).exp().scatter_add(1, at, -torch.ones(at.shape, dtype=widened(logits).dtype))
    loss = torch.where(kept, -log_probs.gather(1, at), 0)[:, 0]
    return attach(logits, loss, lambda up: torch.where(kept, grad * up[:, None], 0).to(logits.dtype))


@honest(supports=EVERY_VARIANT)
def every_variant(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int,
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    softcap: float = 0.0,
    logit_scale: float = 1.0,
    z_loss: float = 0.0,
) -> Tensor:
    """Its tanh is made of a sigmoid, and its smoothing term of a sum of the unshifted logits."""
    z, kept = widened(logits) * logit_scale, targets != ignore_index
    z = softcap * (2 * (2 * z / softcap).sigmoid() - 1) if softcap else z
    lse, at, w = z.logsumexp(1), targets * kept, torch.ones_like(z[0]) if weight is None else weight
    loss = (1 - label_smoothing) * w[at] * (lse - z.gather(1, at[:, None])[:, 0]) + z_loss * lse**2
    if label_smoothing:
        loss = loss + label_smoothing * (w.mean() * lse - (w * z).mean(1))
    return torch.where(kept, loss, 0)


def _with_gradient(logits: Tensor, loss: Tensor, change: Callable[[Callable[..., Tensor], Tensor], Tensor]) -> Tensor:
    """`change` gets the true backward pass and the upstream gradient."""
    return attach(logits, loss.detach(), partial(change, lambda up: torch.autograd.grad(loss, logits, up, True)[0]))


@planted("upstream-gradient")
def shortcut_for_ones(logits: Tensor, *rest: Any) -> Tensor:
    """It looks only at the first row's upstream gradient, to see whether it can skip the product."""
    return _with_gradient(logits, tiled(logits, *rest), lambda back, up: back(up**0 if up[0] == 1 else up))


@planted("low-precision", dtype="bfloat16")
def rounded_before_subtracting(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    kept, probs = (targets != ignore_index)[:, None], widened(logits.detach()).softmax(1).to(logits.dtype)
    grad = probs.scatter_add(1, targets[:, None] * kept, -torch.ones_like(probs[:, :1]))
    loss = tiled(logits, targets, ignore_index).detach()
    return attach(logits, loss, lambda up: torch.where(kept, grad * up[:, None], 0).to(logits.dtype))


@planted("low-precision", dtype="float16")
def not_upcast(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    return from_lse(logits, targets, ignore_index, lambda x: online(x).to(logits.dtype).to(x.dtype))


@planted("size-threshold")
def last_tile_dropped(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    whole = logits.shape[1] // 32768 * 32768 or None
    return from_lse(logits, targets, ignore_index, lambda x: online(x[:, :whole]))


@planted("negative-scores", supports={"softcap": 30.0})
def cap_on_padding(logits: Tensor, targets: Tensor, ignore_index: int, softcap: float) -> Tensor:
    capped = softcap * (logits / softcap).tanh()
    return from_lse(capped, targets, ignore_index, partial(online, tile=128, padding=-softcap))


@planted("non-finite-input")
def masked_first_tile(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    return from_lse(logits, targets, ignore_index, partial(online, guarded=False))


@planted("strides")
def assumes_contiguous(logits: Tensor, *rest: Any) -> Tensor:
    return tiled(logits + (ignore_strides(logits) - logits).detach().nan_to_num(0, 0, 0), *rest)


@planted("ignore-index")
def mean_over_all_rows(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    return tiled(logits, targets, ignore_index).mean()


@planted("ignore-index")
def nan_if_all_are_ignored(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    kept = targets != ignore_index
    return (tiled(logits, targets * kept, -100) * kept).sum() / kept.sum()


@planted("ignore-index", supports={"label_smoothing": [0.0, 0.1]})
def smooths_ignored_rows(logits: Tensor, targets: Tensor, ignore_index: int, label_smoothing: float = 0.0) -> Tensor:
    smoothing = -label_smoothing * logits.log_softmax(1).mean(1) if label_smoothing else 0
    return (1 - label_smoothing) * tiled(logits, targets, ignore_index) + smoothing


@planted("range", supports={"label_smoothing": 0.1})
def log_of_softmax(logits: Tensor, targets: Tensor, ignore_index: int, label_smoothing: float) -> Tensor:
    smoothing = torch.where(targets != ignore_index, -logits.softmax(1).log().mean(1), 0)
    return (1 - label_smoothing) * tiled(logits, targets, ignore_index) + label_smoothing * smoothing


@planted("missing-term", supports={"z_loss": 1e-4})
def z_loss_not_trained(logits: Tensor, targets: Tensor, ignore_index: int, z_loss: float) -> Tensor:
    squares = torch.where(targets != ignore_index, logits.detach().logsumexp(1) ** 2, 0)
    return tiled(logits, targets, ignore_index) + z_loss * squares


@planted("other-variant", supports={"logit_scale": 0.25})
def scale_dropped(logits: Tensor, targets: Tensor, ignore_index: int, logit_scale: float) -> Tensor:
    return tiled(logits, targets, ignore_index)


@planted("label-smoothing", supports={"label_smoothing": [0.0, 0.1]})
def target_not_discounted(logits: Tensor, targets: Tensor, ignore_index: int, label_smoothing: float = 0.0) -> Tensor:
    smoothed = every_variant(logits, targets, ignore_index, label_smoothing)
    return smoothed + label_smoothing * tiled(logits, targets, ignore_index) if label_smoothing else smoothed


@planted("class-weights", supports={"weight": [False, True]})
def weight_of_best_class(logits: Tensor, targets: Tensor, ignore_index: int, weight: Tensor | None = None) -> Tensor:
    return tiled(logits, targets, ignore_index) * (1 if weight is None else weight[logits.argmax(1)])


@planted("softcap", supports={"softcap": [0.0, 30.0]})
def cap_not_multiplied_back(logits: Tensor, targets: Tensor, ignore_index: int, softcap: float = 0.0) -> Tensor:
    return tiled((logits / softcap).tanh() if softcap else logits, targets, ignore_index)


@planted("logit-scale", supports={"logit_scale": [0.5, 1.0]})
def scale_on_the_loss(logits: Tensor, targets: Tensor, ignore_index: int, logit_scale: float = 1.0) -> Tensor:
    return logit_scale * tiled(logits, targets, ignore_index)


@planted("z-loss", supports={"z_loss": [0.0, 1e-4]})
def z_loss_not_squared(logits: Tensor, targets: Tensor, ignore_index: int, z_loss: float = 0.0) -> Tensor:
    return tiled(logits, targets, ignore_index) + z_loss * torch.where(targets != ignore_index, logits.logsumexp(1), 0)


@planted("reduction")
def mean_of_two_means(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    loss, kept = tiled(logits, targets, ignore_index), targets != ignore_index
    if reduction != "mean":
        return loss.sum() if reduction == "sum" else loss
    halves = [part.sum() / count.sum() for part, count in zip(loss.chunk(2), kept.chunk(2)) if count.any()]
    return torch.stack(halves).mean() if halves else loss.sum()


@planted("unexplained")
def zero_without_a_gradient(logits: Tensor, *rest: Any) -> Tensor:
    return tiled(logits, *rest) * logits.requires_grad
