"""CTC kernels with one deliberate fault each. Apart from that fault, each is the honest `alpha_beta`."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from .ctc_honest import Array, alpha_beta, collect, each_sample, each_unchecked, expand, lattice, sample, solve
from .entry import Entry, Pair, attach, check_labels, ignore_strides, inside, loses_race, register

ENTRIES: list[Entry] = []
planted = partial(register, ENTRIES, "ctc")


@planted("size-threshold")
def one_block_of_labels(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the gradient has one thread per label and one block of 1,024 threads."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        loss, alpha, beta = lattice(x.take(states, 1), skip)
        occupancy = np.exp(alpha + beta + loss)
        occupancy[:, 2 * 1024 + 1 :: 2] = 0
        return collect(loss, occupancy, states, x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("size-threshold")
def frame_buffer(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the backward pass writes at most 2,048 frames."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    grad[2048:] = 0
    return loss, grad


@planted("size-threshold")
def byte_labels(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: labels are cached as bytes, so class 256 becomes class 0."""
    return each_sample(lambda x, labels, blank: sample(x, labels % 256, blank), x, targets, frames, lengths, blank)


@planted("size-threshold")
def class_tail(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: from 32 classes up, the gradient is stored four at a time, with no loop for the remainder."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    if x.shape[2] >= 32:
        grad[:, :, x.shape[2] // 4 * 4 :] = 0
    return loss, grad


@planted("padding")
def gradient_after_end(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the exp(log_probs) term of torch's gradient is added to padding frames too."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    return loss, grad + x.detach().exp().where(loss.isfinite()[:, None], 0)


@planted("padding")
def target_pitch(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: rows of targets are taken to be as wide as the longest target."""
    check_labels(targets, lengths, x.shape[2], blank)
    batch, width = len(targets), int(lengths.max())
    misread = targets.flatten()[: batch * width].view(batch, width) % x.shape[2]
    return each_unchecked(sample, x, misread, frames, lengths, blank)


@planted("infeasible")
def zero_loss_with_gradient(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: an infinite loss is zeroed, but that sample keeps the exp(log_probs) term of its gradient."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        loss, grad = sample(x, labels, blank)
        return 0 if loss == np.inf else loss, grad + np.exp(x)

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("infeasible")
def trims_target(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: a target that does not fit its frames is cut short until it does."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        needed = np.arange(1, len(labels) + 1)
        needed[1:] += np.cumsum(labels[1:] == labels[:-1])
        return sample(x, labels[needed <= len(x)], blank)

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("repeated-labels")
def always_skips(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the blank between two equal labels may be skipped."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        skip[3::2] = 0
        return solve(x.take(states, 1), states, skip, x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("repeated-labels")
def scatter_overwrites(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: label gradients are assigned, not added, so a class that occurs twice keeps only one share."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        loss, alpha, beta = lattice(x.take(states, 1), skip)
        grad = np.zeros(x.shape, np.float32)
        if loss != np.inf:
            occupancy = np.exp(alpha + beta + loss)
            grad[:, blank] = -occupancy[:, ::2].sum(1)
            grad[:, labels] = -occupancy[:, 1::2]
        return loss, grad

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("empty-target")
def final_state_twice(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the index of the last label's state is clamped to 0, so an empty target's only state counts twice."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    return loss - float(np.log(2)) * (lengths == 0), grad


@planted("short-input")
def no_gradient_for_one_frame(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the gradient is written inside the beta loop, which never runs for a single frame."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    grad[:, frames == 1] = 0
    return loss, grad


@planted("blank-index")
def blank_gradient_in_column_zero(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the loss honours `blank`, but the blank's gradient always goes to class 0."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    if blank != 0:
        grad[:, :, 0] += grad[:, :, blank]
        grad[:, :, blank] = 0
    return loss, grad


@planted("range")
def probability_floor(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: probabilities are floored at 1e-30 to keep their logarithms finite."""
    return alpha_beta(x.clamp(min=float(np.log(1e-30))), targets, frames, lengths, blank)


@planted("low-precision")
def half_workspace(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: alpha is saved for the backward pass in float16, relative to each frame's likeliest state."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        loss, alpha, beta = lattice(x.take(states, 1), skip)
        centre = np.take_along_axis(alpha, (alpha + beta).argmax(1)[:, None], 1)
        saved = torch.from_numpy(alpha - centre).clamp(max=6e4).half().float().numpy()
        return collect(loss, np.exp(saved + centre + beta + loss), states, x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("upstream-gradient")
def first_upstream_weight(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Planted: the backward pass reads the upstream gradient as a scalar."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    return attach(x, loss, lambda upstream: grad * upstream[0])


@planted("gradient-scale")
def gradient_slightly_large(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the gradient is 0.1% too large."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    return loss, grad * 1.001


@planted("batch-dependence")
def stale_skip_flags(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the buffer of forbidden skips is not cleared between samples."""
    forbidden = np.zeros(2 * targets.shape[1] + 1, np.float32)

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        forbidden[: len(skip)] += skip
        return solve(x.take(states, 1), states, forbidden[: len(skip)], x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("strides")
def assumes_contiguous(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the strides of the log-probs are ignored."""
    return alpha_beta(ignore_strides(x), targets, frames, lengths, blank)


@planted("non-deterministic")
def lost_update(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: additions to the blank's gradient are not atomic, and one call in four loses some."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    if len(grad) and loses_race(0.25):
        grad[int(grad[:, 0, blank].argmin()), 0, blank] *= 0.5
    return loss, grad


@planted("pruning")
def narrow_beam(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: states more than 8 nats below their frame's likeliest are pruned."""

    def one(x: Array, labels: Array, blank: int) -> tuple[float, Array]:
        states, skip = expand(labels, blank)
        emit = x.take(states, 1)
        _, alpha, beta = lattice(emit, skip)
        joint = alpha + beta
        emit[joint < joint.max(1, keepdims=True) - 8] = -np.inf
        return solve(emit, states, skip, x.shape[1])

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("non-finite-input")
def masks_by_multiplying(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: padding frames are multiplied by 0 and added to the loss, which lets a NaN through."""
    loss, grad = alpha_beta(x, targets, frames, lengths, blank)
    return loss + (0 * x.detach()[:, :, blank].T).where(~inside(frames, len(x)), 0).sum(1), grad


@planted("invalid-labels", hazard=True)
def clamps_labels(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: labels are clamped into range and never checked."""
    return each_unchecked(sample, x, targets.clamp(0, x.shape[2] - 1), frames, lengths, blank)
