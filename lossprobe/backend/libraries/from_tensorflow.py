"""The two unrelated implementations behind `tf.nn.ctc_loss`. The type of the labels chooses between them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def tensorflow_sparse(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[object, object]:
    """The C++ kernel, on the CPU."""
    import numpy as np
    import tensorflow as tf

    in_bfloat16 = "bfloat16" in str(log_probs.dtype)  # which torch cannot hand to numpy
    scores = np.asarray(log_probs.float()).astype(tf.bfloat16.as_numpy_dtype) if in_bfloat16 else np.asarray(log_probs)
    labelled = np.arange(targets.shape[1]) < np.asarray(target_lengths)[:, None]
    with tf.device("CPU"):
        labels = tf.SparseTensor(np.argwhere(labelled), np.asarray(targets, "int32")[labelled], labelled.shape)
        logits = tf.constant(scores)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = tf.nn.ctc_loss(labels, logits, None, np.asarray(input_lengths, "int32"), blank_index=blank)
        return loss.numpy(), tape.gradient(loss, logits).numpy()


def tensorflow_dense(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[object, object]:
    """The loop of ordinary ops, on the CPU. As a graph it is some thirty times faster than in eager mode."""
    import numpy as np
    import tensorflow as tf

    def with_gradient(logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor, lengths: tf.Tensor) -> object:
        labels *= tf.sequence_mask(lengths, tf.shape(labels)[1], tf.int32)  # its documentation asks for zero padding
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = tf.nn.ctc_loss(labels, logits, lengths, frames, blank_index=blank)
        return loss, tape.gradient(loss, logits)

    in_bfloat16 = "bfloat16" in str(log_probs.dtype)  # which torch cannot hand to numpy
    scores = np.asarray(log_probs.float()).astype(tf.bfloat16.as_numpy_dtype) if in_bfloat16 else np.asarray(log_probs)
    inputs = [scores, *(np.asarray(each, "int32") for each in (targets, input_lengths, target_lengths))]
    any_sizes = [tf.TensorSpec([None] * each.ndim, each.dtype) for each in inputs]
    graphs = globals().setdefault("graphs", {})  # kept between calls
    graph = graphs.setdefault((blank, inputs[0].dtype), tf.function(with_gradient, any_sizes, autograph=False))
    with tf.device("CPU"):
        loss, grad = graph(*inputs)
    return loss.numpy(), grad.numpy()
