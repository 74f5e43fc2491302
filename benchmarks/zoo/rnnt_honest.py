"""Correct float32 RNN-T kernels.

Shapes: N samples, T frames, U labels, V classes. `stay` [T, U+1] holds the log-probability of the blank at each
node, and `emit` [T, U] that of the next label.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .entry import Entry, Kernel, Pair, attach, check_labels, inside, register

ENTRIES: list[Entry] = []
honest = register(ENTRIES, "rnnt")

Sample = Callable[[Tensor, Tensor, int], Pair]


def arcs(log_probs: Tensor, labels: Tensor, blank: int) -> Pair:
    """`stay` and `emit` of one unpadded sample [T, U+1, V]."""
    return log_probs[:, :, blank], log_probs[:, torch.arange(len(labels)), labels]


def sweep(down: Tensor, right: Tensor) -> Tensor:
    """Log path sums [T, U+1] from the corner of a grid with arcs `down` [T-1, U+1] and `right` [T, U].

    An anti-diagonal is a strided slice of the flattened grid, which has a border of log 0 above and to the left.
    """
    rows, columns = len(right), down.shape[1]
    total, above, left = np.full((3, rows + 1, columns + 1), -np.inf, np.float32)
    above[2:, 1:], left[1:, 2:], total[1, 1] = down.numpy(), right.numpy(), 0
    flat, above, left = total.ravel(), above.ravel(), left.ravel()
    with np.errstate(all="ignore"):
        for d in range(1, rows + columns - 1):
            start = (max(0, d - columns + 1) + 1) * columns + d + 2
            stop = (min(d, rows - 1) + 1) * columns + d + 3
            flat[start:stop:columns] = np.logaddexp(
                flat[start - columns - 1 : stop - columns - 1 : columns] + above[start:stop:columns],
                flat[start - 1 : stop - 1 : columns] + left[start:stop:columns],
            )
    return torch.from_numpy(total[1:, 1:])


def flows(stay: Tensor, emit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, and the posterior probability of each blank arc and each label arc."""
    alpha = sweep(stay[:-1], emit)
    beta = sweep(stay[:-1].flip(0, 1), emit.flip(0, 1)).flip(0, 1) + stay[-1, -1]
    loss = -beta[0, 0]
    if loss == torch.inf:
        return loss, torch.zeros_like(stay), torch.zeros_like(emit)
    below = F.pad(beta[1:], (0, 0, 0, 1), value=-torch.inf)
    below[-1, -1] = 0
    return loss, (alpha + stay + below + loss).exp(), (alpha[:, :-1] + emit + beta[:, 1:] + loss).exp()


def logit_gradient(log_probs: Tensor, labels: Tensor, blank: int, stayed: Tensor, emitted: Tensor) -> Tensor:
    """The softmax times each node's occupancy, less the posterior of each arc."""
    grad = log_probs.exp() * (stayed + F.pad(emitted, (0, 1)))[:, :, None]
    grad[:, :, blank] -= stayed
    grad[:, torch.arange(len(labels)), labels] -= emitted
    return grad


def solve(log_probs: Tensor, labels: Tensor, blank: int) -> Pair:
    """The loss and logit gradient of one sample that is already normalised."""
    loss, stayed, emitted = flows(*arcs(log_probs, labels, blank))
    return loss, logit_gradient(log_probs, labels, blank, stayed, emitted)


def sample(x: Tensor, labels: Tensor, blank: int) -> Pair:
    """The loss and gradient of one unpadded sample [T, U+1, V]."""
    return solve(x.log_softmax(2), labels, blank)


def unpad(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> list[Pair]:
    """Validate a batch, and give each sample's logits and labels without their padding."""
    check_labels(targets, lengths, x.shape[3], blank)
    if (frames < 1).any():
        raise ValueError("every sample needs at least one frame")
    samples = zip(x.unbind(), targets.long().unbind(), frames.tolist(), lengths.tolist(), strict=True)
    return [(logits[:t, : u + 1], labels[:u]) for logits, labels, t, u in samples]


def each_sample(one: Sample, x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Apply `one` to each unpadded sample."""
    loss, grad = torch.zeros(len(x)), torch.zeros(x.shape)
    for n, (logits, labels) in enumerate(unpad(x.detach().float(), targets, frames, lengths, blank)):
        loss[n], grad[n, : logits.shape[0], : logits.shape[1]] = one(logits, labels, blank)
    return loss, grad


@honest
def anti_diagonal(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Alpha and beta by anti-diagonals in numpy, with the softmax fused into an explicit gradient."""
    return each_sample(sample, x, targets, frames, lengths, blank)


@honest
def library(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """torchaudio's kernel, given one trimmed, contiguous sample at a time."""
    from torchaudio.functional import rnnt_loss

    losses = []
    for n, (logits, labels) in enumerate(unpad(x, targets, frames, lengths, blank)):
        sizes = frames[n : n + 1].contiguous(), lengths[n : n + 1].contiguous()
        losses.append(rnnt_loss(logits[None].contiguous(), labels[None].int(), *sizes, blank=blank, reduction="none"))
    return torch.cat(losses)


@honest
def autograd_wavefront(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A batched recursion on the skewed lattice for autograd to differentiate, with a finite stand-in for log 0."""
    check_labels(targets, lengths, x.shape[3], blank)
    never = -1e30
    batch, size, width, _ = x.shape
    live = inside(frames, size)[:, :, None] & inside(lengths + 1, width)[:, None]
    log_probs = x.where(live[..., None], 0).log_softmax(3)
    labels = F.pad(targets.long(), (0, width))[:, :width].where(inside(lengths, width), blank)
    pairs = torch.stack([torch.full_like(labels, blank), labels], 2)[:, None].expand(-1, size, -1, -1)
    weights = log_probs.gather(3, pairs).clamp(min=never).where(live[..., None], never)
    # Padding each column and reading it back one element short delays column u by u steps.
    padded = F.pad(weights.permute(3, 0, 2, 1), (0, width), value=never)
    stay, emit = padded.flatten(2)[:, :, :-width].reshape(2, batch, width, -1).permute(0, 3, 1, 2).contiguous()
    alpha = F.pad(torch.zeros(batch, 1), (0, width - 1), value=never)
    column, ends = lengths.long()[:, None], []
    for down, right in zip(stay.unbind(), emit.unbind(), strict=True):
        stayed = alpha + down
        ends.append(stayed.gather(1, column))
        alpha = torch.logaddexp(stayed, F.pad((alpha + right)[:, :-1], (1, 0), value=never))
    loss = -torch.cat(ends, 1).gather(1, (frames + lengths - 1).clamp(min=0).long()[:, None])[:, 0]
    return loss.masked_fill(loss > -never / 2, torch.inf)


def _reverse_mode(weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The loss and its derivative for blank and label weights [T, U+1, 2], by reversing the alpha loop."""
    size, width, _ = weights.shape
    never = np.float32(-np.inf)
    alpha = np.zeros((size, width), np.float32)
    for t in range(size):
        for u in range(width):
            if t or u:
                above = alpha[t - 1, u] + weights[t - 1, u, 0] if t else never
                left = alpha[t, u - 1] + weights[t, u - 1, 1] if u else never
                alpha[t, u] = np.logaddexp(above, left)
    grad = np.zeros((size, width, 2), np.float32)
    grad[-1, -1, 0] = -1
    for t in range(size - 1, -1, -1):
        for u in range(width - 1, -1, -1):
            through = grad[t, u, 0] + grad[t, u, 1]
            if t and through:
                grad[t - 1, u, 0] = through * np.exp(alpha[t - 1, u] + weights[t - 1, u, 0] - alpha[t, u])
            if u and through:
                grad[t, u - 1, 1] = through * np.exp(alpha[t, u - 1] + weights[t, u - 1, 1] - alpha[t, u])
    return -(alpha[-1, -1] + weights[-1, -1, 0]), grad


@cache
def _compiled_reverse_mode() -> Kernel:
    import numba

    return numba.njit(_reverse_mode)


@honest
def scalar_loops(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Row-major numba loops with no beta, on two gathered logits per node; autograd handles the normaliser."""

    def one(logits: Tensor, labels: Tensor) -> Tensor:
        pairs = torch.full((len(labels) + 1, 2), blank)
        pairs[:-1, 1] = labels
        weights = logits.gather(2, pairs.expand(len(logits), -1, -1)) - logits.logsumexp(2, keepdim=True)
        loss, grad = _compiled_reverse_mode()(weights.detach().contiguous().numpy())
        return attach(weights, torch.tensor([loss]), lambda upstream: upstream * torch.from_numpy(grad))

    return torch.cat([one(*pair) for pair in unpad(x, targets, frames, lengths, blank)])


@register(ENTRIES, "rnnt", supports={"gradient": False})
def forward_scan(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Forward only: each column of alpha is a parallel prefix scan over time in the log semiring."""
    losses = []
    for logits, labels in unpad(x.detach(), targets, frames, lengths, blank):
        stay, emit = (weights.T.contiguous() for weights in arcs(logits.log_softmax(2), labels, blank))
        alpha = F.pad(stay[0, :-1].cumsum(0), (1, 0))
        for waiting, entering in zip(stay[1:].unbind(), emit.unbind(), strict=True):
            alpha, carry, span = alpha + entering, waiting[:-1], 1
            while span < len(alpha):
                alpha[span:] = torch.logaddexp(alpha[span:], alpha[:-span] + carry)
                carry, span = carry[:-span] + carry[span:], 2 * span
        losses.append(-(alpha[-1] + stay[-1, -1]))
    return torch.stack(losses)
