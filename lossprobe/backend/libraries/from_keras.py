"""Keras's CTC loss, which is another implementation on each framework that Keras runs on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def keras_ctc(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int) -> object:
    """With the gradient of the framework that KERAS_BACKEND names. On numpy there is none."""
    import keras
    import ml_dtypes
    import numpy as np

    def loss_of(logits: object, labels: object, frames: object, lengths: object) -> Any:
        return keras.ops.ctc_loss(labels, keras.ops.transpose(logits, (1, 0, 2)), lengths, frames, blank)

    if "float64" in str(log_probs.dtype):
        raise TypeError("Keras computes this loss in float32 whatever it is given, so give it float32")
    labels, frames, lengths = (np.asarray(each, "int32") for each in (targets, input_lengths, target_lengths))
    labels = np.where(np.arange(labels.shape[1]) < lengths[:, None], labels, blank)  # the blank is its mask
    if keras.backend.backend() == "torch":
        with keras.device("cpu"):
            return loss_of(log_probs, labels, frames, lengths)
    in_bfloat16 = "bfloat16" in str(log_probs.dtype)  # which torch cannot hand to numpy
    scores = np.asarray(log_probs.float()).astype(ml_dtypes.bfloat16) if in_bfloat16 else np.asarray(log_probs)
    inputs = scores, labels, frames, lengths
    kept = globals().setdefault("compiled", {})  # between calls
    if keras.backend.backend() == "jax":
        import jax

        def with_vjp(logits: object, *rest: object) -> object:
            loss, backward = jax.vjp(lambda logits: loss_of(logits, *rest), logits)
            return loss, *backward(jax.numpy.ones_like(loss))

        logits = np.pad(inputs[0], ((0, -len(log_probs) % 32), (0, 0), (0, 0)))  # jax compiles once per shape
        labels = np.pad(labels, ((0, 0), (0, 32 - labels.shape[1] % 32)), constant_values=blank)
        loss, grad = kept.setdefault(blank, jax.jit(with_vjp))(logits, labels, frames, lengths)
        return np.asarray(loss), np.asarray(grad)[: len(log_probs)]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        def with_tape(logits: object, *rest: object) -> object:
            with tf.GradientTape() as tape:
                tape.watch(logits)
                loss = loss_of(logits, *rest)
            return loss, tape.gradient(loss, logits)

        any_sizes = [tf.TensorSpec([None] * each.ndim, each.dtype) for each in inputs]
        graph = kept.setdefault((blank, inputs[0].dtype), tf.function(with_tape, any_sizes, autograph=False))
        with tf.device("CPU"):
            return tuple(map(np.asarray, graph(*inputs)))
    return loss_of(*inputs)
