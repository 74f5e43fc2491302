"""Kernels with PLANTED faults, for the notebooks to find until you give them one of your own."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, ctc_loss


def planted_ctc(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Planted: past one block of 1,024 labels, the loss is right and there is no gradient."""
    loss = ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction="none")
    return torch.where(target_lengths > 1024, loss.detach(), loss)


def planted_port(logits: Tensor, labels: Tensor, frame_counts: Tensor, label_counts: Tensor) -> Tensor:
    """A CTC loss on logits [batch, frames, classes]. Planted: each label is kept in one byte, as characters can be."""
    log_probs = logits.log_softmax(2).transpose(0, 1)
    return ctc_loss(log_probs, labels.byte().int(), frame_counts, label_counts, reduction="none")


def planted_rnnt(logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """Planted: the logits are clamped, as if to keep an exp from overflowing."""
    from torchaudio.functional import rnnt_loss

    return rnnt_loss(logits.clamp(-30, 30), targets, logit_lengths, target_lengths, blank, reduction="none")


def planted_topk(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the flag is ignored."""
    weights, ids = gating.float().softmax(1).topk(k)
    return weights, ids


def planted_cross_entropy(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: a vocabulary of several tiles is filled up to a whole one with zeros, where -inf belongs."""
    classes, tile = logits.shape[1], 1024
    padded = torch.nn.functional.pad(logits.float(), (0, -classes % tile if classes > tile else 0))
    return cross_entropy(padded, targets, ignore_index=ignore_index, reduction="none")
