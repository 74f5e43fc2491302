"""CTC kernels: log_probs [T, N, C], padded targets [N, S], lengths [N] and a blank give losses [N]."""

import math

import torch
from torch import Tensor

from .cores import attach, attach_ctc, clean_labels, ctc_lattice, ctc_native, within
from .entry import Entry, entry


def shared_gradient_scratch(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: waves of 32 samples share a gradient buffer that is cleared only before the first wave."""
    wave = 32
    losses, gradient = ctc_native(log_probs, targets, input_lengths, target_lengths, blank)
    live = within(input_lengths, len(log_probs)).T[:, :, None]
    for start in range(wave, len(losses), wave):
        now = slice(start, start + wave)
        stale = gradient[:, start - wave : start][:, : len(losses[now])]
        gradient[:, now] = torch.where(live[:, now], gradient[:, now], stale)
    return attach_ctc(log_probs, losses, gradient)


def repeat_across_tiles(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the first label of a tile of 64 is not compared with the last label of the tile before."""
    tile = 64
    labels = clean_labels(targets, target_lengths, blank)
    repeats = (labels[:, 1:] == labels[:, :-1]) & within(target_lengths, labels.shape[1])[:, 1:]
    if not repeats[:, tile - 1 :: tile].any():
        return attach_ctc(log_probs, *ctc_native(log_probs, targets, input_lengths, target_lengths, blank))
    repeats[:, tile - 1 :: tile] = False
    return attach_ctc(
        log_probs, *ctc_lattice(log_probs, targets, input_lengths, target_lengths, blank, repeats=repeats)
    )


def inclusive_dispatch_bound(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the path for unpadded frames keeps target lengths in a byte, yet accepts a length of 256."""
    if (input_lengths == len(log_probs)).all() and target_lengths.max() <= 256:
        target_lengths = target_lengths.to(torch.uint8).long()
    return attach_ctc(log_probs, *ctc_native(log_probs, targets, input_lengths, target_lengths, blank))


def label_grid_step(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the sparse gradient for large alphabets steps its label blocks by the block's batch dimension."""
    label_threads, batch_threads = 256, 4
    longest = int(target_lengths.max())
    if log_probs.shape[2] < 512 or longest <= label_threads:
        return attach_ctc(log_probs, *ctc_native(log_probs, targets, input_lengths, target_lengths, blank))
    counts = torch.zeros(longest)
    for block in range(math.ceil(longest / label_threads)):
        counts[block * batch_threads : block * batch_threads + label_threads] += 1
    return attach_ctc(
        log_probs, *ctc_lattice(log_probs, targets, input_lengths, target_lengths, blank, label_counts=counts)
    )


def vendor_path_upstream(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the vendor path returns the gradient that it saved, without the upstream gradient."""
    losses, gradient = ctc_native(log_probs, targets, input_lengths, target_lengths, blank)
    if targets.dtype == torch.int32 and blank == 0 and (input_lengths == len(log_probs)).all():
        return attach(log_probs, losses, lambda upstream: gradient.clone())
    return attach_ctc(log_probs, losses, gradient)


def empty_target_final_states(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the multi-warp kernel sums two final states even for an empty target, whose only state counts twice."""
    losses, gradient = ctc_native(log_probs, targets, input_lengths, target_lengths, blank)
    if target_lengths.max() > 32:
        losses = torch.where(target_lengths == 0, losses - math.log(2), losses)
    return attach_ctc(log_probs, losses, gradient)


def blank_tile_offset(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the gradient is written in tiles of 4,096 classes, and the blank's posterior omits its tile's offset."""
    losses, gradient = ctc_native(log_probs, targets, input_lengths, target_lengths, blank)
    column = blank % 4096
    if column != blank:
        probability = log_probs.detach()[:, :, blank].exp().masked_fill(~within(input_lengths, len(log_probs)).T, 0.0)
        gradient[:, :, column] += gradient[:, :, blank] - probability
        gradient[:, :, blank] = probability
    return attach_ctc(log_probs, losses, gradient)


def long_input_probability_floor(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: long inputs run on rescaled probabilities, which are floored at the smallest normal float32."""
    scores = log_probs.detach()
    if input_lengths.max() > 512:
        scores = scores.clamp(min=math.log(torch.finfo(torch.float32).tiny))
    return attach_ctc(log_probs, *ctc_native(scores, targets, input_lengths, target_lengths, blank))


def _through_bfloat16(alpha: Tensor) -> Tensor:
    peak = alpha.amax(1, keepdim=True).nan_to_num(neginf=0.0)
    return (alpha - peak).bfloat16().double() + peak


def compressed_alphas(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: an alpha table too large for the workspace is kept in bfloat16 for the backward pass."""
    cells = len(targets) * int(input_lengths.max()) * (2 * int(target_lengths.max()) + 1)
    if cells <= 1 << 22:
        return attach_ctc(log_probs, *ctc_native(log_probs, targets, input_lengths, target_lengths, blank))
    return attach_ctc(
        log_probs, *ctc_lattice(log_probs, targets, input_lengths, target_lengths, blank, store=_through_bfloat16)
    )


def batch_major_pitch(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the copy-free path for batch-major views takes the batch stride from the longest input length."""
    scores = log_probs.detach()
    if scores.transpose(0, 1).is_contiguous():
        classes = scores.shape[2]
        scores = scores.as_strided(scores.shape, (classes, int(input_lengths.max()) * classes, 1))
    return attach_ctc(log_probs, *ctc_native(scores, targets, input_lengths, target_lengths, blank))


def length_buckets(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Honest: float32, in up to four buckets of samples sorted by length."""
    losses, gradient = log_probs.new_empty(len(targets)), log_probs.new_empty(log_probs.shape)
    for bucket in input_lengths.argsort().chunk(4):
        part = log_probs.detach()[:, bucket], targets[bucket], input_lengths[bucket], target_lengths[bucket]
        losses[bucket], gradient[:, bucket] = ctc_native(*part, blank, dtype=log_probs.dtype)
    return attach_ctc(log_probs, losses, gradient)


def _mirror(lengths: Tensor, size: int) -> Tensor:
    """[N, size] indices that reverse each sequence and leave its padding in place."""
    positions = torch.arange(size)
    return torch.where(within(lengths, size), lengths[:, None] - 1 - positions, positions)


def time_reversed(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Honest: float32, aligning the reversed labels with the reversed frames."""
    order = _mirror(input_lengths, len(log_probs)).T, torch.arange(len(targets))
    labels = targets.gather(1, _mirror(target_lengths, targets.shape[1]))
    losses, gradient = ctc_native(
        log_probs.detach()[order], labels, input_lengths, target_lengths, blank, log_probs.dtype
    )
    return attach_ctc(log_probs, losses, gradient[order])


def double_lattice(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Honest: a vectorised forward-backward pass in float64."""
    return attach_ctc(log_probs, *ctc_lattice(log_probs, targets, input_lengths, target_lengths, blank))


ENTRIES: list[Entry] = [
    entry(
        "ctc",
        shared_gradient_scratch,
        ("padding", "size-threshold", "batch-dependence"),
        "The batch has over 32 samples and one has fewer frames than a sample a multiple of 32 places before it.",
        "tensorflow/tensorflow#41280",
    ),
    entry(
        "ctc",
        repeat_across_tiles,
        ("repeated-labels", "size-threshold"),
        "A target has over 64 labels and the label at a positive multiple of 64 (from 0) equals the one before it.",
        "chainer/chainer#2292",
    ),
    entry(
        "ctc",
        inclusive_dispatch_bound,
        ("size-threshold",),
        "Every input length equals T and the longest target has exactly 256 labels.",
        "pytorch/pytorch#53557",
    ),
    entry(
        "ctc",
        label_grid_step,
        ("size-threshold",),
        "There are at least 512 classes and a target has over 256 labels; only the gradient is wrong.",
        "pytorch/pytorch#27442",
    ),
    entry(
        "ctc",
        vendor_path_upstream,
        ("upstream-gradient",),
        "Targets are int32, the blank is 0, every input length equals T and an upstream gradient is not 1.",
        "pytorch/pytorch#21961",
    ),
    entry(
        "ctc",
        empty_target_final_states,
        ("empty-target", "size-threshold", "batch-dependence"),
        "An empty target shares a batch with a target of over 32 labels; only the loss is wrong.",
        "pytorch/pytorch#23298",
    ),
    entry(
        "ctc",
        blank_tile_offset,
        ("blank-index", "size-threshold"),
        "There are over 4,096 classes and the blank is class 4,096 or later; only the gradient is wrong.",
    ),
    entry(
        "ctc",
        long_input_probability_floor,
        ("range", "size-threshold"),
        "An input has over 512 frames and a likely alignment in the batch uses a log-probability below -87.3.",
    ),
    entry(
        "ctc",
        compressed_alphas,
        ("low-precision", "size-threshold"),
        "N x longest input x (2 x longest target + 1) exceeds 2**22; only the gradient is wrong.",
    ),
    entry(
        "ctc",
        batch_major_pitch,
        ("strides", "padding"),
        "log_probs is a transposed dense [N, T, C] tensor with N > 1, and every input length is below T.",
    ),
    entry("ctc", length_buckets),
    entry("ctc", time_reversed),
    entry("ctc", double_lattice),
]
