"""The unfused router of megatron-core. It refuses the variants that Megatron has no way to ask for.

lossprobe check topk examples/libraries/from_megatron.py:router --model GLM-4.5
"""

from borrowing import borrow
from torch import Tensor

import lossprobe as lp

_moe = borrow(
    "megatron.core.transformer.moe.moe_utils",
    "topk_routing_with_score_function",
    HAVE_TE=False,  # Transformer Engine, which has the fused kernels
    RouterReplay=object,
)


def _route(
    gating: Tensor,
    k: int,
    renormalize: bool,
    *,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    group_top: int | None = None,
    scale: float = 1.0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    if softcap:
        raise ValueError("Megatron has no soft cap")
    if scoring == "softmax" and bias is not None:
        raise ValueError("Megatron adds no bias to a softmax")
    if scoring != "softmax" and renormalize != (k > 1):
        raise ValueError("Megatron renormalises such scores exactly when k > 1")
    if groups > 1 and (group_top or (1 if bias is None else 2)) != k // top_groups:
        raise ValueError(f"Megatron scores a group by its {k // top_groups} best experts, and this model does not")
    if groups > 1 and scoring == "softmax" and renormalize and k // top_groups > 1:
        raise ValueError("Megatron scores groups by their logits when it renormalises a softmax")
    grouping = (groups, top_groups) if groups > 1 else (None, None)
    return _moe.topk_routing_with_score_function(gating, k, not renormalize, *grouping, scale, scoring, bias)


router = lp.adapt("topk", _route, returns=("weights", "mask"))
