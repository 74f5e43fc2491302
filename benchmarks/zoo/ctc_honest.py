"""Correct float32 CTC kernels.

Shapes: T frames, N samples, C classes, and S = 2L + 1 states for a target of L labels.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .entry import Entry, Kernel, Pair, attach, check_labels, inside, register

ENTRIES: list[Entry] = []
honest = register(ENTRIES, "ctc")

Array = np.ndarray
Sample = Callable[[Array, Array, int], tuple[float, Array]]
LOWEST = np.finfo(np.float32).min


def expand(labels: Array, blank: int) -> tuple[Array, Array]:
    """Each state's class [S], and the log-weight [S] of reaching it from two states back."""
    states = np.full(2 * len(labels) + 1, blank, np.int64)
    states[1::2] = labels
    skip = np.full(len(states), -np.inf, np.float32)
    skip[3::2][labels[1:] != labels[:-1]] = 0
    return states, skip


def sweep(emit: Array, skip: Array, exp: Kernel = np.exp, log: Kernel = np.log) -> Array:
    """The log-weight [T, S] of arriving in each state, before that frame's emission."""
    arrive = np.full(emit.shape, -np.inf, np.float32)
    arrive[0, :2] = 0
    row = np.full(emit.shape[1] + 2, -np.inf, np.float32)
    for t in range(1, len(emit)):
        row[2:] = arrive[t - 1] + emit[t - 1]
        stay, step, jump = row[2:], row[1:-1], row[:-2] + skip
        top = np.maximum(np.maximum(stay, step), np.maximum(jump, LOWEST))
        arrive[t] = top + log(exp(stay - top) + exp(step - top) + exp(jump - top))
    return arrive


def lattice(emit: Array, skip: Array, exp: Kernel = np.exp, log: Kernel = np.log) -> tuple[float, Array, Array]:
    """The loss, log alpha [T, S] with its frame's emission, and log beta [T, S] without."""
    alpha = sweep(emit, skip, exp, log) + emit
    beta = sweep(emit[::-1, ::-1], np.roll(skip[::-1], 2), exp, log)[::-1, ::-1]
    top = max(alpha[-1, -2:].max(), LOWEST)
    return -(top + log(exp(alpha[-1, -2:] - top).sum())), alpha, beta


def collect(loss: float, occupancy: Array, states: Array, classes: int) -> tuple[float, Array]:
    """The loss and its derivative [T, C], which is minus the occupancy [T, S] summed by class."""
    grad = torch.zeros(len(occupancy), classes)
    if loss != np.inf:
        grad.index_add_(1, torch.from_numpy(states), torch.from_numpy(-occupancy))
    return loss, grad.numpy()


def solve(emit: Array, states: Array, skip: Array, classes: int) -> tuple[float, Array]:
    """The loss and derivative [T, C] of a lattice with emissions [T, S]."""
    loss, alpha, beta = lattice(emit, skip)
    return collect(loss, np.exp(alpha + beta + loss), states, classes)


def sample(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
    """The loss and derivative of one unpadded sample [T, C]."""
    states, skip = expand(labels, blank)
    return solve(x.take(states, 1), states, skip, x.shape[1])


def each_sample(one: Sample, x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Validate a batch, and apply `one` to each sample with its padding cut off."""
    check_labels(targets, lengths, x.shape[2], blank)
    return each_unchecked(one, x, targets, frames, lengths, blank)


def each_unchecked(one: Sample, x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Apply `one` to each sample with its padding cut off."""
    values, labels = x.detach().float().numpy(), targets.numpy()
    loss, grad = np.zeros(x.shape[1], np.float32), np.zeros(x.shape, np.float32)
    with np.errstate(all="ignore"):
        for n, (t, s) in enumerate(zip(frames.tolist(), lengths.tolist(), strict=True)):
            if t == 0:
                loss[n] = np.inf if s else 0
            else:
                loss[n], grad[:t, n] = one(values[:t, n], labels[n, :s], blank)
    return torch.from_numpy(loss), torch.from_numpy(grad)


@honest
def alpha_beta(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """The textbook log-domain recursions in numpy, with the true derivative."""
    return each_sample(sample, x, targets, frames, lengths, blank)


@honest
def library(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """torch's own kernel, behind a label check."""
    check_labels(targets, lengths, x.shape[2], blank)
    return F.ctc_loss(x, targets.long(), frames.long(), lengths.long(), blank, reduction="none")


@honest
def library_zero_infinity(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """torch's kernel as a training script calls it: after a log-softmax, on concatenated targets, with inf zeroed."""
    check_labels(targets, lengths, x.shape[2], blank)
    flat = targets[inside(lengths, targets.shape[1])]
    return F.ctc_loss(x.log_softmax(2), flat, frames, lengths, blank, reduction="none", zero_infinity=True)


@honest
def from_logits(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A fused softmax, with the gradient made in the forward pass and only scaled in the backward pass."""

    def one(logits: Array, labels: Array, blank: int) -> tuple[float, Array]:
        shifted = logits - logits.max(1, keepdims=True)
        log_probs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        loss, grad = sample(log_probs, labels, blank)
        return loss, grad if loss == np.inf else grad + np.exp(log_probs)

    loss, grad = each_sample(one, x, targets, frames, lengths, blank)
    return attach(x, loss, lambda upstream: grad * upstream[:, None])


@honest
def base_two(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Recursions in bits, as on hardware whose fast instructions are exp2 and log2."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        bits, alpha, beta = lattice(x.take(states, 1) * np.float32(1 / np.log(2)), skip, np.exp2, np.log2)
        return collect(float(bits * np.float32(np.log(2))), np.exp2(alpha + beta + bits), states, x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@honest
def autograd_recursion(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A batched alpha recursion for autograd to differentiate, with a finite stand-in for log 0."""
    check_labels(targets, lengths, x.shape[2], blank)
    never = -1e30
    states = torch.full((x.shape[1], 2 * targets.shape[1] + 1), blank)
    states[:, 1::2] = targets.where(inside(lengths, targets.shape[1]), blank)
    skip = torch.where(states != F.pad(states, (2, 0), value=blank)[:, :-2], 0.0, never)
    live = inside(frames, len(x)).T[:, :, None]
    emissions = x.where(live, 0).clamp(min=never).gather(2, states.expand(len(x), -1, -1))
    alpha = torch.full(states.shape, never)
    alpha[:, 0] = 0
    for emit, running in zip(emissions.unbind(), live.unbind(), strict=True):
        row = F.pad(alpha, (2, 0), value=never)
        moves = torch.stack([alpha, row[:, 1:-1], row[:, :-2] + skip])
        top = moves.detach().amax(0)
        # Terms below exp(-80) change nothing, and denormals are slow.
        total = (moves - top).clamp(min=-80).exp().sum(0)
        alpha = (top + total.log() + emit).where(running, alpha)
    ends = 2 * lengths.long()[:, None] + torch.arange(2)
    loss = -F.pad(alpha, (1, 0), value=never).gather(1, ends).logsumexp(1)
    return loss.masked_fill(loss > -never / 2, torch.inf)


def _centred_sweep(emit: Array, states: Array) -> tuple[Array, Array]:
    """Arrival log-weights [T, S], and the peak [T] that was subtracted after each frame's emission."""
    frames, size = emit.shape
    arrive = np.full((frames, size), -np.inf, np.float32)
    peaks = np.zeros(frames, np.float32)
    arrive[0, :2] = 0
    for t in range(frames):
        row = arrive[t] + emit[t]
        peaks[t] = row.max()
        if t + 1 == frames or peaks[t] == -np.inf:
            break
        row -= peaks[t]
        for s in range(size):
            total = row[s]
            if s >= 1:
                total = np.logaddexp(total, row[s - 1])
            if s >= 2 and states[s] != states[s - 2]:
                total = np.logaddexp(total, row[s - 2])
            arrive[t + 1, s] = total
    return arrive, peaks


@cache
def _compiled_sweep() -> Kernel:
    import numba

    return numba.njit(_centred_sweep)


@honest
def frame_normalised(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Scalar numba loops that recentre every frame, and an occupancy normalised frame by frame."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, _ = expand(labels, blank)
        emit = x.take(states, 1)
        forward, peaks = _compiled_sweep()(emit, states)
        backward, _ = _compiled_sweep()(emit[::-1, ::-1].copy(), states[::-1].copy())
        joint = forward + emit + backward[::-1, ::-1]
        loss = -(peaks[:-1].sum() + np.logaddexp.reduce(joint[-1]))
        return collect(loss, torch.from_numpy(joint).softmax(1).numpy(), states, x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@register(ENTRIES, "ctc", supports={"gradient": False})
def forward_only(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Array:
    """A scorer in the manner of prefix search, with one vector for paths that end in a blank and one for the rest."""
    check_labels(targets, lengths, x.shape[2], blank)
    losses = []
    for n, values in enumerate(x.detach().float().numpy().transpose(1, 0, 2)):
        labels = targets[n, : int(lengths[n])].numpy()
        repeated = np.append(False, labels[1:] == labels[:-1])[: len(labels)]
        on_blank, on_label = np.full((2, len(labels) + 1), -np.inf, np.float32)
        on_blank[0] = 0
        with np.errstate(all="ignore"):
            for frame in values[: int(frames[n])]:
                either = np.logaddexp(on_blank, on_label)
                entering = np.where(repeated, on_blank[:-1], either[:-1])
                on_label[1:] = np.logaddexp(on_label[1:], entering) + frame[labels]
                on_blank = either + frame[blank]
            losses.append(-np.logaddexp(on_blank[-1], on_label[-1]))
    return np.array(losses, np.float32)
