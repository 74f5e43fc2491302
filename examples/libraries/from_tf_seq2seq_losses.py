"""The CTC loss of tf-seq2seq-losses, with TensorFlow's gradient.

lossprobe check ctc examples/libraries/from_tf_seq2seq_losses.py:classic --supports frames=1..300 labels=0..64
"""

import numpy as np
import tensorflow as tf
from tf_seq2seq_losses import classic_ctc_loss
from torch import Tensor

import lossprobe as lp

_ANY_SIZES = [tf.TensorSpec([None] * 3), *(tf.TensorSpec([None] * axes, tf.int32) for axes in (2, 1, 1, 0))]


@tf.function(input_signature=_ANY_SIZES)
def _with_gradient(
    logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor, lengths: tf.Tensor, blank: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = classic_ctc_loss(labels, logits, lengths, frames, blank)
    return loss, tape.gradient(loss, logits)


def _classic(logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int) -> tuple[np.ndarray, ...]:
    with tf.device("CPU"):
        return tuple(map(np.asarray, _with_gradient(*map(np.asarray, (logits, targets, frames, labels)), blank)))


classic = lp.adapt("ctc", _classic, layout="batch-first")
