"""The libraries' cross-entropy losses, called with the documented signature.

Each function imports what it needs in its body and nothing from this package, because it runs in other environments
and is pasted into reproducers. Its keyword arguments are its `options`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def torch_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int,
    reduction: str = "none",
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    softcap: float = 0.0,
    logit_scale: float = 1.0,
    z_loss: float = 0.0,
) -> Tensor:
    """torch's loss. It has no scale, cap or z-loss, so those are written around it in float32, as models do."""
    import torch

    if softcap or z_loss or logit_scale != 1:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32)) * logit_scale
        logits = softcap * (logits / softcap).tanh() if softcap else logits
    weight = None if weight is None else weight.to(logits.dtype)
    options = {"ignore_index": ignore_index, "reduction": reduction, "label_smoothing": label_smoothing}
    loss = torch.nn.functional.cross_entropy(logits, targets, weight, **options)  # type: ignore[arg-type]
    if not z_loss:
        return loss
    kept = targets != ignore_index
    squares = torch.where(kept, z_loss * logits.logsumexp(1) ** 2, 0)
    if reduction == "mean":
        squares = squares / (kept.sum().clamp(1) if weight is None else weight[targets[kept]].sum().clamp(1e-30))
    return loss + (squares if reduction == "none" else squares.sum())


def optax_cross_entropy(logits: Tensor, targets: Tensor, ignore_index: int) -> tuple[object, object]:
    """optax's loss under `jit` on the CPU, with JAX's gradient. It has no ignore_index, so those rows are left out."""
    import jax
    import numpy as np
    import optax

    def with_gradient(x: object, labels: object) -> object:
        loss, backward = jax.vjp(lambda x: optax.softmax_cross_entropy_with_integer_labels(x, labels), x)
        return loss, *backward(jax.numpy.ones_like(loss))

    in_bfloat16 = "bfloat16" in str(logits.dtype)  # which torch cannot hand to numpy
    x = np.asarray(logits.float()).astype(jax.numpy.bfloat16) if in_bfloat16 else np.asarray(logits)
    jax.config.update("jax_enable_x64", x.dtype == np.float64)
    loss, grad, kept = np.zeros_like(x[:, 0]), np.zeros_like(x), np.flatnonzero(np.asarray(targets) != ignore_index)
    if len(kept):
        rows = np.resize(kept, 4 ** ((len(kept).bit_length() + 1) // 2))  # jax compiles once per shape
        compiled = globals().setdefault("compiled", jax.jit(with_gradient))
        loss[rows], grad[rows] = compiled(x[rows], np.asarray(targets)[rows])
    return loss, grad


def liger_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int,
    reduction: str = "none",
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    softcap: float = 0.0,
    z_loss: float = 0.0,
) -> Tensor:
    """Liger's Triton kernel. On the CPU it needs Triton's interpreter."""
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

    if logits.is_cpu and (softcap or str(logits.dtype) == "torch.bfloat16"):
        raise ImportError("Triton's interpreter supports neither bfloat16 nor softcap")
    settings = ignore_index, z_loss, label_smoothing, reduction, softcap or None
    return LigerCrossEntropyFunction.apply(logits, targets, weight, *settings)[0]
