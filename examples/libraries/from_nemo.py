"""NeMo's three transducer losses, each on the CPU. Its CUDA kernels are not run.

lossprobe check rnnt examples/libraries/from_nemo.py:numba_loss --supports batch=1..4 frames=1..12 labels=0..6
"""

import importlib

import torch
from borrowing import borrow, empty_parents
from torch import Tensor

import lossprobe as lp

_FOLDER = "nemo.collections.asr.parts.numba.rnnt_loss"
with empty_parents(_FOLDER):
    _numba = importlib.import_module(f"{_FOLDER}.rnnt_pytorch")
    _numpy = importlib.import_module(f"{_FOLDER}.rnnt_numpy")
_TYPES = dict.fromkeys(("LabelsType", "LengthsType", "LogprobsType", "LossType", "NeuralType"))  # never used here
_pytorch = borrow("nemo.collections.asr.losses.rnnt_pytorch", "RNNTLossPytorch", Loss=torch.nn.Module, **_TYPES)


def _with_numba(
    logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int, reduction: str = "none"
) -> Tensor:
    return _numba.RNNTLossNumba(blank, reduction)(logits, targets, frames, labels)


def _with_autograd(
    logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int, reduction: str = "none"
) -> Tensor:
    return _pytorch.RNNTLossPytorch(blank, reduction)(logits, targets, frames, labels)


def _with_numpy(logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int) -> Tensor:
    return _numpy.RNNTLoss(blank)(logits, targets, frames, labels)


numba_loss = lp.adapt("rnnt", _with_numba, integers="int64")
pytorch_loss = lp.adapt("rnnt", _with_autograd, integers="int64")
numpy_loss = lp.adapt("rnnt", _with_numpy, integers="int64")
