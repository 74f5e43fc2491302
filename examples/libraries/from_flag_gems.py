"""FlagGems' routers, interpreted.

lossprobe check topk examples/libraries/from_flag_gems.py:interpreted --supports rows=1..16 k=1..8
"""

import contextlib
from unittest import mock

import interpreter
import numpy as np
import torch
from borrowing import borrow
from torch import Tensor

import lossprobe as lp

_softmax = borrow("flag_gems.fused.topk_softmax", "topk_softmax")


def _argmax_of_any_row(values: np.ndarray, axis: int, keepdims: bool = False) -> np.ndarray:
    """The interpreter's own raises on a row of NaN, and the kernel has such rows past the batch, which it drops."""
    return np.argmax(np.where(np.isnan(values), -np.inf, values), axis=axis, keepdims=keepdims)


def _topk_softmax(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights = gating.new_empty((len(gating), k), dtype=torch.float32)
    ids, source_rows = (torch.empty_like(weights, dtype=torch.int32) for _ in range(2))
    with mock.patch("numpy.nanargmax", _argmax_of_any_row) if interpreter.INTERPRETED else contextlib.nullcontext():
        _softmax.topk_softmax(weights, ids, source_rows, gating, renormalize)
    return weights, ids


interpreted = lp.adapt("topk", _topk_softmax, returns=("weights", "ids"))
