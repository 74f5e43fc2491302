"""The zoo's kernels behind other signatures. Each wrapper keeps as much of a fault as its signature can have."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.zoo.entry import Kernel


def other_layout(kernel: Kernel) -> Kernel:
    """Batch first for CTC, and time first for a transducer. Strides and writes to the input get through."""

    def disguised(x: Tensor, *rest: Any) -> Any:
        inner = x.transpose(0, 1).contiguous() if x.is_contiguous() else x.transpose(0, 1)
        if inner.shape[1 if x.dim() == 3 else 0] != len(rest[1]):
            raise ValueError("there must be one length for each sample")
        out = kernel(inner, *rest)
        x.data.copy_(inner.detach().transpose(0, 1))
        return (out[0], torch.as_tensor(out[1]).transpose(0, 1)) if isinstance(out, tuple) else out

    return disguised


def concatenated_int64(kernel: Kernel) -> Kernel:
    def disguised(x: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int) -> Any:
        if targets.dtype != torch.int64:
            raise TypeError("the targets must be int64")
        width = x.shape[2] - 1 if x.dim() == 4 else int(labels.max())
        rows = torch.zeros(len(labels), width, dtype=torch.int32)
        rows[torch.arange(width) < labels[:, None]] = targets.flatten()[: labels.sum()].int()
        return kernel(x, rows, frames.int(), labels.int(), blank)

    return disguised


def module_with_blank_last(kernel: Kernel) -> Kernel:
    """It also returns something that is no gradient."""

    class Loss(torch.nn.Module):
        def forward(self, x: Tensor, targets: Tensor, frames: Tensor, labels: Tensor) -> Any:
            out = kernel(x, targets, frames, labels, x.shape[-1] - 1)
            return frames.max(), *(out if isinstance(out, tuple) else [out])

    return Loss()


def ids_first(kernel: Kernel) -> Kernel:
    def disguised(gating: Tensor, k: int, renormalize: bool) -> Any:
        weights, ids = kernel(gating, k, renormalize)
        return ids, weights, torch.arange(len(gating) * k).reshape(-1, k)

    return disguised


def dense_with_mask(kernel: Kernel) -> Kernel:
    def disguised(gating: Tensor, k: int, renormalize: bool) -> Any:
        weights, ids = map(torch.as_tensor, kernel(gating, k, renormalize))
        spare = gating.shape[1]  # a column for ids that are out of range
        ids = ids.long().where((ids >= 0) & (ids < spare), spare)
        dense = weights.new_zeros(len(gating), spare + 1).scatter(1, ids, weights)
        return dense[:, :spare], torch.zeros(dense.shape, dtype=torch.bool).scatter(1, ids, True)[:, :spare]

    return disguised


def never_renormalising(kernel: Kernel) -> Kernel:
    return lambda gating, k: kernel(gating, k, False)


_OF_LOSSES = other_layout, concatenated_int64, module_with_blank_last
DISGUISES: dict[str, tuple[Callable[[Kernel], Kernel], ...]] = {
    "ctc": _OF_LOSSES,
    "rnnt": _OF_LOSSES,
    "topk": (ids_first, dense_with_mask, never_renormalising),
}
# Faults in the very thing that a signature takes away. No caller of such a kernel can meet them.
CURED = {
    ("planted-ctc-target-pitch", concatenated_int64),
    ("planted-topk-large-epsilon", never_renormalising),
    ("planted-topk-flag-ignored", never_renormalising),
}
