"""Honest kernels for half input, each of which keeps some of its intermediates in that dtype."""

import torch
from torch import Tensor

from .zoo import rnnt_honest
from .zoo.entry import Entry, Pair


def flushed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded to `dtype` by hardware that has no subnormals."""
    values = values.to(dtype)
    return values.masked_fill(values.abs() < torch.finfo(dtype).tiny, 0)


def stepwise_log_softmax(x: Tensor) -> Tensor:
    """Every step is rounded to the dtype of `x`."""
    shifted = x - x.detach().amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def _ctc(log_probs: Tensor, *rest: Tensor | int) -> Tensor:
    return torch.nn.functional.ctc_loss(log_probs.float(), *rest, reduction="none")  # type: ignore[arg-type, misc]


def ctc_half_softmax(x: Tensor, *rest: Tensor | int) -> Tensor:
    """torch's log-softmax in half, and the recursion in float32."""
    return _ctc(x.log_softmax(2), *rest)


def ctc_half_terms(x: Tensor, *rest: Tensor | int) -> Pair:
    """The two terms of the gradient are flushed to half before they are subtracted."""
    wide = x.detach().float().requires_grad_()
    loss = _ctc(wide, *rest)
    (grad,) = torch.autograd.grad(loss.sum(), wide)
    p = wide.detach().exp() * (torch.arange(len(x))[:, None] < rest[1])[..., None]
    return loss.to(x.dtype), flushed(flushed(p, x.dtype) - flushed(p - grad, x.dtype), x.dtype)


def _rnnt(log_probs: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A float32 lattice on log-probabilities as they are. Autograd takes its gradient back through the softmax."""
    losses = []
    for scores, labels in rnnt_honest.unpad(log_probs.float(), targets, frames, lengths, blank):
        stay, emit = rnnt_honest.arcs(scores, labels, blank)
        loss, stayed, emitted = rnnt_honest.flows(stay.detach(), emit.detach())
        linear = -(stayed * stay).sum() - (emitted * emit).sum()
        losses.append(loss + (linear - linear.detach()))
    return torch.stack(losses)


def rnnt_half_softmax(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """torch's log-softmax in half."""
    return _rnnt(x.log_softmax(3), targets, frames, lengths, blank)


def rnnt_stepwise_softmax(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A log-softmax that is written out, forward and backward, in half."""
    return _rnnt(stepwise_log_softmax(x), targets, frames, lengths, blank)


def rnnt_flushed(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """All in float32, and flushed to half at the end."""
    loss, grad = rnnt_honest.anti_diagonal(x, targets, frames, lengths, blank)
    return flushed(loss, x.dtype), flushed(grad, x.dtype)


def rnnt_half_terms(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """The gradient's softmax term is rounded to half before the arcs' is subtracted, as in torchaudio on CUDA."""
    log_probs = x.detach().float().log_softmax(3).requires_grad_()
    loss = _rnnt(log_probs, targets, frames, lengths, blank)
    arcs = -torch.autograd.grad(loss.sum(), log_probs)[0]
    softmax_term = (arcs.sum(3, keepdim=True) * log_probs.detach().exp()).to(x.dtype)
    return loss.detach().to(x.dtype), (softmax_term - arcs).to(x.dtype)


def _route(x: Tensor, p: Tensor, k: int, renormalize: bool) -> Pair:
    """The experts are chosen by their logits, and only weighed by the half probabilities."""
    ids = x.topk(k).indices
    weights = p.gather(1, ids)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def topk_half_softmax(x: Tensor, k: int, renormalize: bool) -> Pair:
    """The softmax in half, renormalised in float32."""
    return _route(x, x.softmax(1).float(), k, renormalize)


def topk_stepwise_softmax(x: Tensor, k: int, renormalize: bool) -> Pair:
    """Every step in half."""
    terms = (x - x.amax(1, keepdim=True)).exp()
    return _route(x, terms / terms.sum(1, keepdim=True), k, renormalize)


def topk_from_log_softmax(x: Tensor, k: int, renormalize: bool) -> Pair:
    """The exponential of a half log-softmax."""
    return _route(x, stepwise_log_softmax(x).exp(), k, renormalize)


def topk_flushed(x: Tensor, k: int, renormalize: bool) -> Pair:
    """A float32 softmax, flushed to half."""
    return _route(x, flushed(x.float().softmax(1), x.dtype), k, renormalize)


_KERNELS = ctc_half_softmax, ctc_half_terms, rnnt_half_softmax, rnnt_stepwise_softmax, rnnt_flushed, rnnt_half_terms
_ROUTERS = topk_half_softmax, topk_stepwise_softmax, topk_from_log_softmax, topk_flushed
HALF = tuple(
    Entry(kernel.__name__.replace("_", "-"), kernel.__name__.partition("_")[0], kernel, dtype=dtype)  # type: ignore[arg-type]
    for kernel in (*_KERNELS, *_ROUTERS)
    for dtype in ("float16", "bfloat16")
)
