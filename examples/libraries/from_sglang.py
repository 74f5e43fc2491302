"""SGLang's router in plain torch, and its fused Triton router, interpreted.

lossprobe check topk examples/libraries/from_sglang.py:torch_native
lossprobe check topk examples/libraries/from_sglang.py:interpreted --supports rows=1..16 k=1..8
"""

from types import SimpleNamespace

import interpreter  # noqa: F401
from borrowing import borrow
from torch import Tensor

import lossprobe as lp

_native = borrow("sglang.srt.layers.moe.topk", "fused_topk_torch_native")
_covers_nothing = SimpleNamespace(covered=lambda *_: False)
_fused = borrow(
    "sglang.kernels.ops.moe.moe_fused_gate",
    "moe_fused_gate",
    moe_route_radix=_covers_nothing,  # these two are CUDA fast paths, so the Triton kernel takes every call
    moe_route_warp=_covers_nothing,
    current_arch=lambda: SimpleNamespace(cuda=None),
    is_arch_support_pdl=lambda: False,
    debug_kernel_api=lambda function: function,
    _fill_dp_pad_rows=None,
)


def _torch_native(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    return _native.fused_topk_torch_native(gating, gating, k, renormalize)  # of the hidden states it reads the length


def _fused_gate(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    return _fused.moe_fused_gate(gating, None, k, "softmax", renormalize=renormalize)


torch_native = lp.adapt("topk", _torch_native, returns=("weights", "ids"))
interpreted = lp.adapt("topk", _fused_gate, returns=("weights", "ids"))
