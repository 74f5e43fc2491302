"""optax's CTC loss."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def optax_ctc(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[object, object]:
    """Under `jit` on the CPU, with JAX's own gradient."""
    import jax
    import numpy as np
    import optax

    x = np.asarray(log_probs).transpose(1, 0, 2)
    if x.dtype.itemsize < 4:
        raise TypeError("optax's stand-in for log 0, -1e5, does not fit in half precision")
    jax.config.update("jax_enable_x64", x.dtype == np.float64)
    frames, labels = (n // 32 * 32 + 32 for n in (x.shape[1], targets.shape[1]))  # jax compiles once per shape
    with jax.default_device(jax.devices("cpu")[0]):
        rest = (
            (np.arange(frames) >= np.asarray(input_lengths)[:, None]).astype(x.dtype),
            np.pad(np.asarray(targets), ((0, 0), (0, labels - targets.shape[1]))),
            (np.arange(labels) >= np.asarray(target_lengths)[:, None]).astype(x.dtype),
        )
        ctc_loss = jax.jit(optax.ctc_loss, static_argnames="blank_id")
        padded = np.pad(x, ((0, 0), (0, frames - x.shape[1]), (0, 0)))
        loss, backward = jax.vjp(lambda logits: ctc_loss(logits, *rest, blank_id=blank), padded)
        (grad,) = backward(np.ones(len(x), loss.dtype))
    return np.asarray(loss), np.asarray(grad)[:, : x.shape[1]].transpose(1, 0, 2)
