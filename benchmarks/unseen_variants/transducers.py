"""Transducer losses: `kernel(logits, targets, logit_lengths, target_lengths, blank, **variants)` returns `[N]`.

Logits are `[N, T, U+1, V]`. Padding is ignored and gets a zero gradient. With FastEmit the reported loss is
(1 + λ) times the plain one. The docstring of a planted loss states its fault.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from .backward import with_backward
from .entry import Entry, describe

Array = NDArray[np.float64]

# The log-weight of a missing arc under autograd, where -inf would give NaN gradients.
IMPOSSIBLE = -1e30


# Shared steps


def _arcs(logits: Tensor, labels: Tensor, frames: int, blank: int, fused: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return one sample's float64 log-weights: of every class, of blanks `[T, U+1]` and of labels `[T, U]`."""
    x = logits[:frames, : len(labels) + 1].double()
    if fused:
        x = x.log_softmax(-1)
    return x, x[:, :, blank], x[:, torch.arange(len(labels)), labels]


def _samples(targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor) -> list[tuple[Tensor, int]]:
    """List each sample's labels and number of frames."""
    return [(targets[n, : int(target_lengths[n])].long(), int(frames)) for n, frames in enumerate(logit_lengths)]


def _sweep(down: Array, right: Array) -> Array:
    """Sum paths from the first node to every node, by anti-diagonals, given arcs `[T-1, U+1]` and `[T, U]`."""
    frames, nodes = right.shape[0], down.shape[1]
    from_above, from_left = np.pad(down, ((1, 0), (0, 0))), np.pad(right, ((0, 0), (1, 0)))
    total = np.full((frames + 1, nodes + 1), -np.inf)
    total[1, 1] = 0.0
    for diagonal in range(1, frames + nodes - 1):
        u = np.arange(max(0, diagonal - frames + 1), min(diagonal + 1, nodes))
        t = diagonal - u
        total[t + 1, u + 1] = np.logaddexp(total[t, u + 1] + from_above[t, u], total[t + 1, u] + from_left[t, u])
    return total[1:, 1:]


def _occupancies(blanks: Array, labels: Array) -> tuple[float, Array, Array]:
    """Return one sample's loss and the posterior occupancies of its blank and label arcs."""
    with np.errstate(invalid="ignore", over="ignore"):
        alpha = _sweep(blanks[:-1], labels)
        beta = _sweep(blanks[:-1][::-1, ::-1], labels[::-1, ::-1])[::-1, ::-1] + blanks[-1, -1]
        after_blank = np.vstack([beta[1:], np.full((1, beta.shape[1]), -np.inf)])
        after_blank[-1, -1] = 0.0
        alpha = alpha - beta[0, 0]
        return -float(beta[0, 0]), np.exp(alpha + blanks + after_blank), np.exp(alpha[:, :-1] + labels + beta[:, 1:])


@dataclass(frozen=True)
class _Posterior:
    """A batch's losses, and its arc weights and occupancies, which have the logits' shape and are 0 in padding."""

    loss: Tensor
    weights: Tensor
    blanks: Tensor
    labels: Tensor

    def gradient(self, label_factor: float | Tensor = 1.0) -> Tensor:
        """Return each sample's gradient through the softmax, with the label occupancies multiplied by a factor."""
        return self.through_softmax(self.blanks + label_factor * self.labels)

    def through_softmax(self, occupancy: Tensor) -> Tensor:
        """Turn occupancies into the gradient of the logits."""
        return self.weights * occupancy.sum(-1, keepdim=True) - occupancy


def _posterior(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, fused: bool = True
) -> _Posterior:
    """Run the forward and backward recursions of every sample in float64, and keep the results in float32."""
    zeros = partial(torch.zeros, dtype=torch.float32, device=logits.device)
    result = _Posterior(zeros(len(logits)), zeros(logits.shape), zeros(logits.shape), zeros(logits.shape))
    for n, (labels, frames) in enumerate(_samples(targets, logit_lengths, target_lengths)):
        x, blank_arcs, label_arcs = _arcs(logits[n].detach(), labels, frames, blank, fused)
        loss, blank_mass, label_mass = _occupancies(blank_arcs.cpu().numpy(), label_arcs.cpu().numpy())
        result.loss[n] = loss
        result.weights[n, :frames, : len(labels) + 1] = x.exp()
        result.blanks[n, :frames, : len(labels) + 1, blank] = torch.from_numpy(blank_mass)
        result.labels[n][:frames, torch.arange(len(labels)), labels] = torch.from_numpy(label_mass).to(result.loss)
    return result


def _per_sample(values: Tensor) -> Tensor:
    """Shape `[N]` values to broadcast against the logits."""
    return values[:, None, None, None]


def _loss(logits: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
    """Return the losses, with a backward pass that multiplies each sample's gradient by its upstream factor."""
    return with_backward(logits, loss, lambda upstream: gradient * _per_sample(upstream))


def _clip(gradient: Tensor, clamp: float) -> Tensor:
    """Clip to ±clamp if it is positive."""
    return gradient.clamp(-clamp, clamp) if clamp > 0 else gradient


def _autograd_loss(blanks: Tensor, labels: Tensor) -> Tensor:
    """Return one sample's loss from a differentiable sweep over anti-diagonals."""
    frames, nodes = blanks.shape
    t = torch.arange(frames + nodes - 1, device=blanks.device)[:, None] - torch.arange(nodes, device=blanks.device)

    def skew(arcs: Tensor) -> tuple[Tensor, ...]:
        slanted = arcs.clamp(min=IMPOSSIBLE).gather(0, t.clamp(0, frames - 1))
        return slanted.masked_fill((t < 0) | (t >= frames), IMPOSSIBLE).unbind()

    down, right = skew(blanks), skew(functional.pad(labels, (0, 1), value=IMPOSSIBLE))
    alpha = functional.pad(blanks.new_zeros(1), (0, nodes - 1), value=IMPOSSIBLE)
    for blank_arcs, label_arcs in zip(down[:-1], right[:-1], strict=True):
        alpha = torch.logaddexp(alpha + blank_arcs, (alpha + label_arcs).roll(1))
    return -(alpha[-1] + blanks[-1, -1])


# Honest losses


def clamped_numpy(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, clamp: float
) -> Tensor:
    """Forward and backward recursions in numpy, with each sample's gradient clipped before the upstream factor."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    return _loss(logits, posterior.loss, _clip(posterior.gradient(), clamp))


def fastemit_autograd(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, fastemit_lambda: float
) -> Tensor:
    """Autograd through the lattice, with the gradient of the label arcs multiplied by 1 + λ."""
    losses = []
    for n, (labels, frames) in enumerate(_samples(targets, logit_lengths, target_lengths)):
        _, blank_arcs, label_arcs = _arcs(logits[n], labels, frames, blank, fused=True)
        boosted = with_backward(label_arcs, label_arcs.detach(), lambda upstream: (1 + fastemit_lambda) * upstream)
        losses.append(_autograd_loss(blank_arcs, boosted))
    loss = torch.stack(losses)
    return (loss + fastemit_lambda * loss.detach()).float()


def unfused_autograd(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Autograd through the lattice, on inputs that are already the arcs' log-weights."""
    samples = enumerate(_samples(targets, logit_lengths, target_lengths))
    arcs = (_arcs(logits[n], labels, frames, blank, fused=False) for n, (labels, frames) in samples)
    return torch.stack([_autograd_loss(blank_arcs, label_arcs) for _, blank_arcs, label_arcs in arcs]).float()


def fastemit_clamped_built_in(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """FastEmit with λ = 0.05, and then a clamp of 0.5."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    return _loss(logits, 1.05 * posterior.loss, _clip(posterior.gradient(1.05), 0.5))


# Planted losses: the clamp


def clamp_from_below_only(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, clamp: float
) -> Tensor:
    """The gradient is clipped from below but not from above."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    gradient = posterior.gradient()
    return _loss(logits, posterior.loss, gradient.maximum(_clip(gradient, clamp)))


def clamp_after_upstream(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, clamp: float
) -> Tensor:
    """The gradient is clipped after the upstream factor multiplies it instead of before."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    gradient = posterior.gradient()
    return with_backward(logits, posterior.loss, lambda upstream: _clip(gradient * _per_sample(upstream), clamp))


def clamp_before_softmax(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, clamp: float
) -> Tensor:
    """The clamp is applied to the gradient of the log-probabilities instead of that of the logits."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    return _loss(logits, posterior.loss, posterior.through_softmax(_clip(posterior.blanks + posterior.labels, clamp)))


def clamp_first_tile_only(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, clamp: float
) -> Tensor:
    """Only the first 128 classes are clipped, which is wrong for larger vocabularies."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    gradient = posterior.gradient()
    gradient[..., :128] = _clip(gradient[..., :128], clamp)
    return _loss(logits, posterior.loss, gradient)


# Planted losses: FastEmit


def fastemit_scales_everything(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, fastemit_lambda: float
) -> Tensor:
    """The factor 1 + λ multiplies the whole gradient instead of the label arcs alone."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    return (1 + fastemit_lambda) * _loss(logits, posterior.loss, posterior.gradient())


def fastemit_skips_softmax_term(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, fastemit_lambda: float
) -> Tensor:
    """FastEmit's extra occupancy is subtracted at the label but left out of the softmax's term."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    gradient = posterior.gradient() - fastemit_lambda * posterior.labels
    return _loss(logits, (1 + fastemit_lambda) * posterior.loss, gradient)


def fastemit_misses_last_frame(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, fastemit_lambda: float
) -> Tensor:
    """Labels emitted in a sample's last frame do not get FastEmit's factor."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank)
    before_last = torch.arange(logits.shape[1], device=logits.device)[:, None, None] < _per_sample(logit_lengths) - 1
    return _loss(logits, (1 + fastemit_lambda) * posterior.loss, posterior.gradient(1 + fastemit_lambda * before_last))


# Planted losses: unfused inputs


def unfused_keeps_softmax_term(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    fused_log_softmax: bool,
) -> Tensor:
    """The gradient includes the softmax's term even when the softmax is not fused."""
    posterior = _posterior(logits, targets, logit_lengths, target_lengths, blank, fused_log_softmax)
    return _loss(logits, posterior.loss, posterior.gradient())


def unfused_caps_log_weights(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Log-weights are capped at 0 as if they were log-probabilities, which is wrong for unnormalised inputs."""
    posterior = _posterior(logits.clamp(max=0.0), targets, logit_lengths, target_lengths, blank, fused=False)
    return _loss(logits, posterior.loss, -(posterior.blanks + posterior.labels))


_UNFUSED = {"fused_log_softmax": False}

_transducer = partial(describe, "rnnt")

TRANSDUCERS: tuple[Entry, ...] = (
    _transducer(clamped_numpy, {"clamp": 0.1}, "float32"),
    _transducer(fastemit_autograd, {"fastemit_lambda": 0.01}, "float32"),
    _transducer(unfused_autograd, _UNFUSED, "float32"),
    _transducer(fastemit_clamped_built_in, {"fastemit_lambda": 0.05, "clamp": 0.5}, "float16"),
    _transducer(clamp_from_below_only, {"clamp": 0.25}, "float16", "clamp"),
    _transducer(clamp_after_upstream, {"clamp": 0.1}, "float32", "clamp"),
    _transducer(clamp_before_softmax, {"clamp": 0.5}, "float32", "clamp"),
    _transducer(clamp_first_tile_only, {"clamp": 0.1}, "float32", "clamp", "size-threshold"),
    _transducer(fastemit_scales_everything, {"fastemit_lambda": 0.01}, "float32", "fastemit", "gradient-scale"),
    _transducer(fastemit_skips_softmax_term, {"fastemit_lambda": 0.001}, "float32", "fastemit"),
    _transducer(fastemit_misses_last_frame, {"fastemit_lambda": 0.01}, "float32", "fastemit"),
    _transducer(unfused_keeps_softmax_term, _UNFUSED, "float32", "other-variant"),
    _transducer(unfused_caps_log_weights, _UNFUSED, "float32", "range", "unexplained"),
)
