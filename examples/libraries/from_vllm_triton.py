"""The Triton project's routing kernel, in the copy that vLLM ships, interpreted. It always renormalises.

lossprobe check topk examples/libraries/from_vllm_triton.py:interpreted --supports renormalize=true k=1,2,4,8 rows=1..40
"""

import sys
from collections.abc import Callable
from typing import Any

import interpreter
from borrowing import borrow, location
from torch import Tensor

import lossprobe as lp

sys.path.insert(0, str(location("vllm.third_party")))  # its files import each other as `triton_kernels`
_topk = borrow("vllm.third_party.triton_kernels.topk", "topk")


class _OnTorchTensors:
    """The interpreter does not know the package's own class of tensors."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return lambda x, *rest, **keywords: self.kernel[grid](x.storage.data, *rest, **keywords)


if interpreter.INTERPRETED:
    vars(_topk).update(_topk_forward=_OnTorchTensors(_topk._topk_forward))


def _route(gating: Tensor, k: int) -> tuple[Tensor, Tensor, object]:
    return _topk.topk(gating, k, apply_softmax=True)


interpreted = lp.adapt("topk", _route, arguments=("gating", "k"), returns=("weights", "ids", None))
