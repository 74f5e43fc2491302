"""SpeechBrain's transducer loss, with its CUDA kernels in numba's simulator.

lossprobe check rnnt examples/libraries/from_speechbrain.py:simulated --supports batch=1..3 frames=1..8 labels=0..4

The simulator starts a Python thread for each CUDA thread. It shows the kernels' indexing and logic, but not a GPU's
rounding or its races. An index out of bounds raises IndexError there, where a GPU would read or write in silence.
"""

import os
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from borrowing import borrow
from torch import Tensor

import lossprobe as lp

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
sys.setswitchinterval(1e-5)  # the kernels' threads spin on a lock, and each would keep Python's for 5 ms
_loss = borrow("speechbrain.integrations.numba.transducer_loss", "TransducerLoss")


class _OnArrays:
    """The simulator takes its own arrays. They share the tensors' memory and strides, as a GPU's would."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def __getitem__(self, grid: tuple[int, int]) -> Callable[..., None]:
        from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

        def launch(*given: Any) -> None:
            self.kernel[grid](*(FakeCUDAArray(each.numpy()) if torch.is_tensor(each) else each for each in given))

        return launch


for _name in ("cu_kernel_forward", "cu_kernel_backward", "cu_kernel_compute_grad"):
    setattr(_loss, _name, _OnArrays(getattr(_loss, _name)))


def _transducer(
    logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int, reduction: str = "none"
) -> Tensor:
    with mock.patch.object(Tensor, "is_cuda", True):  # which the module insists on
        return _loss.TransducerLoss(blank, reduction)(logits, targets, frames, labels)


simulated = lp.adapt("rnnt", _transducer, scores="logits")
