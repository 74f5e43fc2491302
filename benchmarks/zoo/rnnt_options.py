"""Transducers with a clamp, FastEmit or unfused input: correct ones, then ones with one deliberate fault each."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .entry import Entry, Pair, register
from .rnnt_honest import arcs, each_sample, flows, logit_gradient

ENTRIES: list[Entry] = []
entry = partial(register, ENTRIES, "rnnt")
CLAMP, FASTEMIT, UNFUSED = {"clamp": 0.25}, {"fastemit_lambda": 0.01}, {"fused_log_softmax": False}


def _sample(fused: bool, boost: float, in_softmax: float, x: Tensor, labels: Tensor, blank: int) -> Pair:
    """A label's occupancy is multiplied by `boost` in its own term, and by `in_softmax` in the other."""
    log_probs = x.log_softmax(2) if fused else x
    loss, stayed, emitted = flows(*arcs(log_probs, labels, blank))
    softmax = log_probs if fused else torch.full_like(x, -torch.inf)
    grad = logit_gradient(softmax, labels, blank, stayed, in_softmax * emitted)
    grad[:, torch.arange(len(labels)), labels] -= (boost - in_softmax) * emitted
    return loss, grad


@entry(supports={"fused_log_softmax": [True, False], "fastemit_lambda": [0, 0.01], "clamp": [-1, 0.25]})
def every_option(
    x: Tensor,
    targets: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    fused_log_softmax: bool = True,
    fastemit_lambda: float = 0.0,
    clamp: float = -1,
) -> Pair:
    """FastEmit leaves the loss as it is."""
    boost = 1 + fastemit_lambda
    loss, grad = each_sample(partial(_sample, fused_log_softmax, boost, boost), x, targets, frames, lengths, blank)
    return loss, grad.clamp(-clamp, clamp) if clamp > 0 else grad


@entry(supports=FASTEMIT)
def fastemit_scales_the_loss(*arguments: Any, fastemit_lambda: float) -> Pair:
    """As NeMo's does."""
    loss, grad = every_option(*arguments, fastemit_lambda=fastemit_lambda)  # type: ignore[misc]
    return (1 + fastemit_lambda) * loss, grad


@entry("clamp", supports=CLAMP)
def lower_bound_only(*arguments: Any, clamp: float = -1) -> Pair:
    """Planted: the second assignment of the clamp overwrites the first, which leaves only the lower bound."""
    loss, grad = every_option(*arguments)
    return loss, grad.clamp(min=-clamp)


@entry("clamp", supports={"clamp": 0.9})
def upper_bound_only(*arguments: Any, clamp: float = -1) -> Pair:
    """Planted: the clamp is a plain minimum."""
    loss, grad = every_option(*arguments)
    return loss, grad.clamp(max=clamp)


@entry("fastemit", supports=FASTEMIT)
def fastemit_without_softmax_term(*arguments: Any, fastemit_lambda: float = 0.0) -> Pair:
    """Planted: the formula for log-probabilities is used on logits."""
    return each_sample(partial(_sample, True, 1 + fastemit_lambda, 1), *arguments)


@entry("fastemit", supports=FASTEMIT)
def fastemit_on_everything(*arguments: Any, fastemit_lambda: float = 0.0) -> Pair:
    """Planted: the gradient is that of the scaled loss, so that no label is favoured."""
    loss, grad = every_option(*arguments)
    return (1 + fastemit_lambda) * loss, (1 + fastemit_lambda) * grad


@entry("other-variant", supports=UNFUSED)
def always_fused(*arguments: Any, fused_log_softmax: bool = True) -> Pair:
    """Planted: the flag is accepted, and the softmax is applied all the same."""
    return every_option(*arguments)
