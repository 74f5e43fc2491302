"""RNN-T kernels: logits [N, T, U+1, V], padded targets [N, U], lengths [N] and a blank give losses [N]."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .cores import (
    attach,
    clean_labels,
    rnnt_arcs,
    rnnt_gradient,
    rnnt_lattice,
    rnnt_live_logits,
    rnnt_native,
    rnnt_wavefront,
    round_up,
    within,
)
from .entry import Entry, entry


def unmasked_vocabulary_tail(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the tiled softmax for large vocabularies loads zeros into the spare lanes of its last tile."""
    classes = logits.shape[3]
    if classes > 2048:
        logits = F.pad(logits, (0, round_up(classes, 128) - classes))
    return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)


def interior_tile_labels(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: lattice tiles of 256 frames by 64 labels omit their label offset, unless they are in the first row."""
    tile_frames, tile_labels = 256, 64
    if logit_lengths.max() <= tile_frames or target_lengths.max() <= tile_labels:
        return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)
    log_probs = rnnt_live_logits(logits, logit_lengths, target_lengths).log_softmax(3)
    first_tile = targets[:, torch.arange(targets.shape[1]) % tile_labels]
    early = rnnt_arcs(log_probs[:, :tile_frames], targets, target_lengths, blank)
    late = rnnt_arcs(log_probs[:, tile_frames:], first_tile, target_lengths, blank)
    return rnnt_lattice(torch.cat([early, late], 1), logit_lengths, target_lengths)


def narrow_sample_offset(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: each sample's offset into the logits is held in 24 bits and wraps."""
    size = logits[0].numel()
    offsets = torch.arange(len(logits)) * size
    if offsets[-1] < 1 << 24:
        return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)
    read = logits.detach().reshape(-1).unfold(0, size, 1)[offsets % (1 << 24)].view(logits.shape)
    losses, gradient = rnnt_gradient(read, targets, logit_lengths, target_lengths, blank)
    return attach(logits, losses, lambda upstream: gradient * upstream[:, None, None, None])


def diagonal_band(logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """Planted: only the nodes within 48 labels of the straight alignment are visited."""
    reach = 48
    if target_lengths.max() <= reach:
        return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)
    log_probs = rnnt_live_logits(logits, logit_lengths, target_lengths).log_softmax(3)
    slope = (target_lengths / logit_lengths)[:, None, None]
    t, u = torch.arange(log_probs.shape[1])[:, None], torch.arange(log_probs.shape[2])
    outside = (u < slope * t - reach) | (u > slope * (t + 1) + reach)
    arcs = rnnt_arcs(log_probs, targets, target_lengths, blank).masked_fill(outside[..., None], -math.inf)
    return rnnt_lattice(arcs, logit_lengths, target_lengths)


def saved_gradient_scaled_in_place(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the backward pass multiplies the saved gradient in place, so a second pass sees the first's weights."""
    losses, gradient = rnnt_gradient(logits, targets, logit_lengths, target_lengths, blank)
    return attach(logits, losses, lambda upstream: gradient.mul_(upstream[:, None, None, None]).clone())


def logits_reused_for_gradient(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: large dense logits are overwritten with their gradient, to save memory."""
    if not (logits.requires_grad and logits.is_contiguous() and logits.numel() > 1 << 22):
        return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)
    losses, gradient = rnnt_gradient(logits, targets, logit_lengths, target_lengths, blank)
    logits.data.copy_(gradient)
    return attach(logits, losses, lambda upstream: gradient * upstream[:, None, None, None])


def threads_sized_by_frames(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: one thread handles each label, but the block, a multiple of 64, is sized as if T >= U always held."""
    threads = round_up(int(logit_lengths.max()), 64)
    return rnnt_native(logits, targets, logit_lengths, target_lengths.clamp(max=threads), blank)


def sliced_targets(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: targets whose rows are dense are passed on uncopied, and read with their width as the row stride."""
    width = targets.shape[1]
    if targets.stride(1) == 1 and targets.stride(0) > width:
        targets = targets.as_strided(targets.shape, (width, 1)).clamp(0, logits.shape[3] - 1)
    return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)


def empty_target_shortcut(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the closed form for an empty target sums class 0, whatever the blank is."""
    losses = rnnt_native(logits, targets, logit_lengths, target_lengths, blank)
    empty = target_lengths == 0
    if not empty.any():
        return losses
    live = within(logit_lengths, logits.shape[1])
    log_probs = logits[:, :, 0].masked_fill(~live[..., None], 0.0).log_softmax(2)
    return torch.where(empty, -log_probs[..., 0].masked_fill(~live, 0.0).sum(1), losses)


def first_tile_maximum(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: the softmax shifts by the maximum of its first 1,024 classes; terms saturate at float16's limit."""
    tile, ceiling = 1024, math.log(torch.finfo(torch.float16).max)
    if logits.shape[3] <= tile:
        return rnnt_native(logits, targets, logit_lengths, target_lengths, blank)
    scores = rnnt_live_logits(logits, logit_lengths, target_lengths)
    scores = scores - scores.detach()[..., :tile].amax(3, keepdim=True)
    arcs = rnnt_arcs(scores, targets, target_lengths, blank) - scores.clamp(max=ceiling).logsumexp(3, keepdim=True)
    return rnnt_lattice(arcs, logit_lengths, target_lengths)


def micro_batches(logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """Honest: in up to three micro-batches, each trimmed to its own lengths."""
    parts = zip(*(tensor.chunk(3) for tensor in (logits, targets, logit_lengths, target_lengths)), strict=True)
    return torch.cat([rnnt_native(x, y, frames, labels, blank) for x, y, frames, labels in parts])


def double_wavefront(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Honest: a float32 log-softmax, then float64 sweeps over the anti-diagonals."""
    return rnnt_wavefront(logits, targets, logit_lengths, target_lengths, blank)


def mirrored_classes(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Honest: on logits centred on their maximum and with the classes in reverse order."""
    last = logits.shape[3] - 1
    scores = rnnt_live_logits(logits, logit_lengths, target_lengths)
    scores = (scores - scores.detach().amax(3, keepdim=True)).flip(3)
    labels = last - clean_labels(targets, target_lengths, blank)
    return rnnt_native(scores, labels, logit_lengths, target_lengths, last - blank)


ENTRIES: list[Entry] = [
    entry(
        "rnnt",
        unmasked_vocabulary_tail,
        ("size-threshold",),
        "V is over 2,048 and not a multiple of 128, and the logits are not far above zero.",
        "verl-project/verl#5349",
    ),
    entry(
        "rnnt",
        interior_tile_labels,
        ("size-threshold",),
        "One sample has both over 256 frames and over 64 labels.",
    ),
    entry(
        "rnnt",
        narrow_sample_offset,
        ("size-threshold", "batch-dependence"),
        "The last sample starts at element 2**24 or later: (N - 1) x T x (U + 1) x V >= 2**24.",
        "pytorch/audio#4215",
    ),
    entry(
        "rnnt",
        diagonal_band,
        ("pruning", "size-threshold"),
        "Of over 48 labels, likely alignments stray over 48 from the diagonal, as after a long silence.",
    ),
    entry(
        "rnnt",
        saved_gradient_scaled_in_place,
        ("upstream-gradient",),
        "A retained graph is backpropagated again after a pass whose upstream gradient was not 1.",
        "k2-fsa/k2#1106",
    ),
    entry(
        "rnnt",
        logits_reused_for_gradient,
        ("mutates-input", "size-threshold"),
        "The logits are contiguous, require a gradient and have over 2**22 elements; they are overwritten.",
        "pytorch/audio#1610",
    ),
    entry(
        "rnnt",
        threads_sized_by_frames,
        ("short-input", "size-threshold"),
        "A target has more labels than the longest input's frames, rounded up to a multiple of 64.",
        "k2-fsa/fast_rnnt#20",
    ),
    entry(
        "rnnt",
        sliced_targets,
        ("strides", "batch-dependence"),
        "The targets are a column slice of a wider tensor, such as tokens[:, 1:], and N > 1.",
    ),
    entry(
        "rnnt",
        empty_target_shortcut,
        ("empty-target", "blank-index"),
        "A target is empty and the blank is not class 0.",
    ),
    entry(
        "rnnt",
        first_tile_maximum,
        ("range", "size-threshold"),
        "V is over 1,024 and a later logit exceeds the largest of the first 1,024 by over 11.09, at a likely node.",
    ),
    entry("rnnt", micro_batches),
    entry("rnnt", double_wavefront),
    entry("rnnt", mirrored_classes),
]
