"""A labelled kernel, and the few helpers that the operations share."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Kernel = Callable[..., Any]
Pair = tuple[Tensor, Tensor]
SCHEDULER = random.Random()  # decides the planted races. Only a test seeds it


@dataclass(frozen=True)
class Entry:
    """A kernel and the truth about it.

    `cause` is None for an honest kernel, and otherwise the cause that a maintainer would name. `hazard` marks a
    fault that shows only on hazard inputs.
    """

    name: str
    op: str
    kernel: Callable[..., Any]
    cause: str | None = None
    hazard: bool = False
    dtype: str = "float32"
    supports: Mapping[str, Any] | None = None  # what it is built for


def register(entries: list[Entry], op: str, cause: str | None = None, **more: Any) -> Callable[..., Kernel]:
    """A decorator that appends a kernel to `entries`, named after its function."""

    def add(kernel: Kernel) -> Kernel:
        name = f"{'planted-' if cause else ''}{op}-{kernel.__name__.replace('_', '-')}"
        entries.append(Entry(name, op, kernel, cause, **more))
        return kernel

    return add


def inside(lengths: Tensor, size: int) -> Tensor:
    """A mask [N, size] of the positions that are not padding."""
    return torch.arange(size) < lengths[:, None]


def check_labels(targets: Tensor, lengths: Tensor, classes: int, blank: int) -> None:
    """Refuse labels that would index out of bounds, or that equal the blank."""
    labels = targets[inside(lengths, targets.shape[1])]
    if ((labels < 0) | (labels >= classes) | (labels == blank)).any():
        raise ValueError(f"labels must lie in [0, {classes}) and differ from the blank, {blank}")


def ignore_strides(x: Tensor) -> Tensor:
    """What a kernel sees if it takes the data pointer and assumes row-major order. Reads stay inside the storage."""
    if x.is_contiguous():
        return x
    storage = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    return storage[(torch.arange(x.numel()) + x.storage_offset()) % len(storage)].view(x.shape)


def loses_race(probability: float) -> bool:
    """Stand in for thread scheduling, which no seed controls."""
    return SCHEDULER.random() < probability


class _StoredGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, loss: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.rule = backward
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.rule(upstream[0]), None, None


def attach(x: Tensor, loss: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """Join `loss` [N] to the graph of `x`; `backward` maps the upstream weights [N] to the gradient of `x`."""
    return _StoredGradient.apply(x, loss, backward)
