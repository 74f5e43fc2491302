"""Planted stand-ins for what GPU libraries were seen to do, for machines that have no GPU."""

import kernels
import torch


def like_cudnn(log_probs, targets, input_lengths, target_lengths, blank):
    """Planted: an empty target gets a loss of 0, and the gradient of padded frames is never written."""
    x, targets, input_lengths, target_lengths = (
        each.detach().cpu() for each in (log_probs, targets, input_lengths, target_lengths)
    )
    x.requires_grad_()
    loss = kernels.ctc(x, targets, input_lengths, target_lengths, blank)
    (grad,) = torch.autograd.grad(loss.sum(), x)
    padded = torch.arange(len(x))[:, None, None] >= input_lengths[:, None]
    return loss.detach() * (target_lengths > 0), torch.where(padded, torch.randn_like(grad), grad)


def too_steep(*arguments):
    """Planted: the gradient is half as large again, on any device."""
    return kernels.scale_gradient(kernels.ctc(*arguments), 1.5)


class DeviceArray:
    """As CuPy's arrays are to numpy: they speak DLPack, and refuse to be converted."""

    def __init__(self, tensor):
        self._tensor = tensor.detach()

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()

    def __array__(self, *_, **__):
        raise TypeError("no implicit conversion")


class CudaAPIError(Exception):
    """As numba's, which is no RuntimeError."""


def breaks_the_device(gating, k, renormalize):
    """Planted: over 16 experts it leaves the toy device unusable, and raises an error that gives nothing away."""
    if gating.shape[1] > 16:
        torch.toy.synchronize = _lost
        raise ValueError("status 4")
    return kernels.topk(gating, k, renormalize)


def _lost():
    raise torch.AcceleratorError("CUDA error: unspecified launch failure")
