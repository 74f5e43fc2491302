"""Kernels that the tests share."""

import torch


def ctc(log_probs, targets, input_lengths, target_lengths, blank, **options):
    options.setdefault("reduction", "none")
    return torch.nn.functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, **options)


def topk(gating, k, renormalize):
    weights, ids = gating.float().softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def scale_gradient(loss, factor):
    return loss.detach() + factor * (loss - loss.detach())
