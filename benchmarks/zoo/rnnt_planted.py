"""RNN-T kernels with one deliberate fault each. Apart from that fault, each is the honest `anti_diagonal`."""

from functools import partial

import torch
from torch import Tensor

from .entry import Entry, Pair, attach, ignore_strides, inside, loses_race, register
from .rnnt_honest import anti_diagonal, arcs, each_sample, flows, logit_gradient, sample, solve

ENTRIES: list[Entry] = []
planted = partial(register, ENTRIES, "rnnt")


@planted("size-threshold")
def one_block_of_columns(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: one thread per column and at most 512 threads, so labels past the 511th are dropped."""
    return anti_diagonal(x, targets, frames, lengths.clamp(max=511), blank)


@planted("size-threshold")
def one_block_of_classes(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the softmax's denominator sums only the first 1,024 classes."""

    def one(x: Tensor, labels: Tensor, blank: int) -> Pair:
        shifted = x - x.amax(2, keepdim=True)
        return solve(shifted - shifted[:, :, :1024].logsumexp(2, keepdim=True), labels, blank)

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("size-threshold")
def frame_tiles_round_down(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the gradient is launched on max(1, T // 256) tiles of 256 frames."""

    def one(x: Tensor, labels: Tensor, blank: int) -> Pair:
        loss, grad = sample(x, labels, blank)
        grad[max(1, len(x) // 256) * 256 :] = 0
        return loss, grad

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("padding")
def padding_not_cleared(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the gradient's buffer starts as a copy of the logits, and columns past the target stay that way."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    spare = inside(frames, x.shape[1])[:, :, None] & ~inside(lengths + 1, x.shape[2])[:, None]
    return loss, torch.where(spare[..., None], x.detach(), grad)


@planted("empty-target")
def skips_empty_targets(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: a sample with no labels returns early, with no loss and no gradient."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    loss[lengths == 0], grad[lengths == 0] = 0, 0
    return loss, grad


@planted("short-input")
def one_frame_unwritten(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the loss is written by the thread of the second frame, which a one-frame sample lacks."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    return loss.masked_fill(frames == 1, 0), grad


@planted("short-input")
def needs_a_frame_per_label(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: a check carried over from CTC takes more labels than frames to be impossible."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    loss[lengths > frames], grad[lengths > frames] = torch.inf, 0
    return loss, grad


@planted("blank-index")
def final_blank_is_zero(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the closing blank is read from class 0."""

    def one(x: Tensor, labels: Tensor, blank: int) -> Pair:
        log_probs = x.log_softmax(2)
        stay, emit = arcs(log_probs, labels, blank)
        stay = stay.clone()
        stay[-1, -1] = log_probs[-1, -1, 0]
        loss, stayed, emitted = flows(stay, emit)
        return loss, logit_gradient(log_probs, labels, blank, stayed, emitted)

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("range")
def softmax_without_max(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the softmax does not subtract the largest logit."""

    def one(x: Tensor, labels: Tensor, blank: int) -> Pair:
        return solve(x - x.exp().sum(2, keepdim=True).log(), labels, blank)

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("low-precision")
def bfloat16_log_probs(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: log-probs are stored in bfloat16 between the softmax and the recursion."""

    def one(x: Tensor, labels: Tensor, blank: int) -> Pair:
        return solve(x.log_softmax(2).bfloat16().float(), labels, blank)

    return each_sample(one, x, targets, frames, lengths, blank)


@planted("upstream-gradient")
def ignores_upstream(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Planted: the backward pass returns the stored gradient unscaled."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    return attach(x, loss, lambda upstream: grad.clone())


@planted("gradient-scale")
def stray_ln_two(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the factor ln 2, which turns bits back into nats, is applied to a gradient that does not need it."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    return loss, grad * 0.69314718


@planted("batch-dependence")
def accumulator_not_reset(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the first node's gradient is summed in a register that is not reset between samples."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    grad[:, 0, 0] = grad[:, 0, 0].cumsum(0)
    return loss, grad


@planted("row-duplication")
def last_sample_repeats(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the sample index is clamped one too low, so the last sample reports its neighbour's results."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    source = torch.arange(len(x)).clamp(max=max(len(x) - 2, 0))
    return loss[source], grad[source]


@planted("strides")
def assumes_contiguous(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the strides of the logits are ignored."""
    return anti_diagonal(ignore_strides(x), targets, frames, lengths, blank)


@planted("non-deterministic")
def missing_barrier(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: one call in five reads the first sample's loss before the closing blank is added."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    if loses_race(0.2):
        loss[0] += x.detach()[0, int(frames[0]) - 1, int(lengths[0])].log_softmax(0)[blank]
    return loss, grad


@planted("mutates-input")
def gradient_in_place(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: to save memory, the gradient overwrites the logits."""
    loss, grad = anti_diagonal(x, targets, frames, lengths, blank)
    x.data.copy_(grad)
    return loss, grad


@planted("non-finite-input")
def divides_by_emission(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int) -> Pair:
    """Planted: the gradient adds each log-prob and takes it away again, which is NaN at a -inf mask."""

    def one(x: Tensor, labels: Tensor, blank: int) -> Pair:
        log_probs = x.log_softmax(2)
        loss, grad = solve(log_probs, labels, blank)
        return loss, grad * (log_probs - log_probs).exp()

    return each_sample(one, x, targets, frames, lengths, blank)
