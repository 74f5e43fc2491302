"""The libraries' CTC losses, called with the documented signature.

Each function imports what it needs in its body and nothing from this package, because it runs in other environments
and is pasted into reproducers. Its keyword arguments are its `options`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def torch_native(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    zero_infinity: bool = False,
) -> Tensor:
    """torch's CTC loss with cuDNN off."""
    import torch

    # Not cudnn.flags(), which reads every other setting too, and raises once fp32_precision has been set.
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        arguments = log_probs, targets, input_lengths, target_lengths, blank
        return torch.nn.functional.ctc_loss(*arguments, reduction=reduction, zero_infinity=zero_infinity)
    finally:
        torch.backends.cudnn.enabled = enabled


def torch_cudnn(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    zero_infinity: bool = False,
) -> Tensor:
    """torch's CTC loss, called in the one way that reaches cuDNN."""
    import torch

    # Only concatenated int32 targets reach cuDNN.
    targets = torch.cat([row[:length] for row, length in zip(targets, target_lengths.tolist())]).int()
    input_lengths, target_lengths = input_lengths.int(), target_lengths.int()
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, True
    try:
        return torch.nn.CTCLoss(blank, reduction, zero_infinity)(log_probs, targets, input_lengths, target_lengths)
    finally:
        torch.backends.cudnn.enabled = enabled


def optax_ctc(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[object, object]:
    """optax's loss, under `jit` on the CPU, with JAX's own gradient."""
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


def k2_ctc(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    output_beam: float = 1e10,
    graph: str = "ctc_graph",
) -> Tensor:
    """k2's loss, through a `DenseFsaVec`, by default with the beam wide open."""
    import k2
    import torch

    if blank != 0:
        raise ValueError("k2's blank is always 0")
    order = torch.argsort(input_lengths.cpu(), descending=True)  # k2 wants the longest segment first
    segments = torch.stack([order, torch.zeros_like(order), input_lengths.cpu().long()[order]], 1).int()
    labels = [targets[n, : target_lengths[n]].tolist() for n in order.tolist()]
    if graph == "ctc_graph":
        fsa = k2.ctc_graph(labels)
    elif graph == "ctc_topo":
        fsa = k2.compose(k2.arc_sort(k2.ctc_topo(log_probs.shape[2] - 1)), k2.linear_fsa(labels))
    else:
        raise ValueError(f"graph must be ctc_graph or ctc_topo, not {graph!r}")
    dense = k2.DenseFsaVec(log_probs.transpose(0, 1), segments)
    options = {"output_beam": output_beam, "reduction": reduction, "target_lengths": target_lengths[order]}
    loss = k2.ctc_loss(fsa.to(log_probs.device), dense, **options)
    return loss[torch.argsort(order)] if reduction == "none" else loss


def tensorflow_sparse(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[object, object]:
    """TensorFlow's C++ kernel, which sparse labels reach. It runs on the CPU."""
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
    """TensorFlow's loop of ordinary ops, which dense labels reach. As a graph it is some thirty times faster."""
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


def keras_ctc(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int) -> object:
    """Keras's loss, with the gradient of the framework that KERAS_BACKEND names. On numpy there is none."""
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
