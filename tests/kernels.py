"""Kernels that the tests share."""

import torch

from benchmarks.zoo.rnnt_honest import anti_diagonal


def ctc(log_probs, targets, input_lengths, target_lengths, blank, **options):
    options.setdefault("reduction", "none")
    return torch.nn.functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, **options)


def topk(gating, k, renormalize):
    weights, ids = gating.float().softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def scale_gradient(loss, factor):
    return loss.detach() + factor * (loss - loss.detach())


class Backward(torch.autograd.Function):
    """The identity, with any function for its backward pass."""

    @staticmethod
    def forward(context, x, rule):
        context.rule = rule
        return x.clone()

    @staticmethod
    def backward(context, grad):
        return context.rule(grad), None


def rnnt(*arguments):
    return anti_diagonal(*arguments)


def refusing(condition, kernel=topk):
    def choosy(*arguments):
        if condition(*arguments):
            raise RuntimeError("not built for that")
        return kernel(*arguments)

    return choosy


def spoilt(condition):
    """Top-k with a planted fault: where the condition holds, the weights are halved."""

    def planted(*arguments):
        weights, ids = topk(*arguments)
        return weights / 2 if condition(*arguments) else weights, ids

    return planted


def no_gradient_above(limit):
    def planted(x, targets, frames, labels, blank):
        loss = ctc(x, targets, frames, labels, blank)
        return torch.where(labels > limit, loss.detach(), loss)

    return planted


def no_maximum(gating, k, renormalize):
    """Planted: the softmax subtracts no maximum."""
    weights, ids = (gating.exp() / gating.exp().sum(1, keepdim=True)).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids
