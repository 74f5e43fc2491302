"""The routers of transformers and megatron-core, behind lossprobe's signature. Their own code does the routing.

    lp.check("topk", "real_routers.py:transformers_router", supports="GLM-4.5", options={"model": "GLM-4.5"})
    lp.check("topk", "real_routers.py:megatron_router", supports="GLM-4.5")

Neither library is a dependency. One that is missing is reported as not run.
"""

import importlib
import warnings
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

_CLASSES = {
    "Mixtral": ("mixtral", "MixtralTopKRouter"),
    "Qwen3-MoE": ("qwen3_moe", "Qwen3MoeTopKRouter"),
    "Qwen3-Next": ("qwen3_next", "Qwen3NextTopKRouter"),
    "gpt-oss": ("gpt_oss", "GptOssTopKRouter"),
    "Llama 4 Scout": ("llama4", "Llama4Router"),
    "DeepSeek-V2": ("deepseek_v2", "DeepseekV2TopkRouter"),
    "DeepSeek-V3": ("deepseek_v3", "DeepseekV3TopkRouter"),
    "DeepSeek-V4": ("deepseek_v4", "DeepseekV4TopKRouter"),
    "Kimi K2": ("deepseek_v3", "DeepseekV3TopkRouter"),
    "GLM-4.5": ("glm4_moe", "Glm4MoeTopkRouter"),
    "GLM-4.5-Air": ("glm4_moe", "Glm4MoeTopkRouter"),
    "MiniMax-M2": ("minimax_m2", "MiniMaxM2TopKRouter"),
    "ERNIE 4.5": ("ernie4_5_moe", "Ernie4_5_MoeTopKRouter"),
    "LongCat-Flash": ("longcat_flash", "LongcatFlashTopkRouter"),
}
_OLDEST = 5, 27  # before that, some of these classes leave the routing to their caller


class _InputIsLogits(torch.overrides.TorchFunctionMode):
    """Skips a router's linear layer. An identity weight would make NaN of a row with -inf."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is torch.nn.functional.linear else func(*args, **(kwargs or {}))


def transformers_router(
    gating: Tensor,
    k: int,
    renormalize: bool,
    *,
    model: str,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The router class of this model. It reads what its configuration has of these settings."""
    experts = gating.shape[1]
    config = SimpleNamespace(
        **dict.fromkeys(("hidden_size", "num_experts", "num_local_experts", "n_routed_experts"), experts),
        num_experts_per_tok=k,
        norm_topk_prob=renormalize,
        scoring_func=scoring,
        n_group=groups,
        topk_group=top_groups,
        topk_method="group_limited_greedy",
        routed_scaling_factor=scale,
        zero_expert_num=0,
        moe_norm_min=1e-12,
    )
    router = _router_class(model)(config)
    holder = getattr(router, "moe_statics", router)
    kept = getattr(holder, "e_score_correction_bias", None)
    if kept is not None:
        kept.data = (gating.new_zeros(experts) if bias is None else bias).reshape(kept.shape)
    with _InputIsLogits():
        out = router(gating, bias) if model == "MiniMax-M2" else router(gating)
    return tuple(out[0].topk(k)) if model == "Llama 4 Scout" else out[1:]  # that one has a weight for every expert


def _router_class(model: str) -> Any:
    import transformers

    if tuple(map(int, transformers.__version__.split(".")[:2])) < _OLDEST:
        raise ImportError(f"it takes transformers {_OLDEST[0]}.{_OLDEST[1]} or later, not {transformers.__version__}")
    if model not in _CLASSES:
        raise ImportError(f"transformers has no router for {model}")
    folder, name = _CLASSES[model]
    return getattr(importlib.import_module(f"transformers.models.{folder}.modeling_{folder}"), name)


def megatron_router(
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
    """The unfused router. It refuses the variants that Megatron has no way to ask for."""
    with warnings.catch_warnings(action="ignore"):  # that its fused kernels are missing
        from megatron.core.transformer.moe.moe_utils import topk_routing_with_score_function

    if softcap:
        raise ValueError("Megatron has no soft cap")
    if scoring == "softmax" and bias is not None:
        raise ValueError("Megatron adds no bias to a softmax")
    if scoring != "softmax" and renormalize != (k > 1):
        raise ValueError("Megatron renormalises such scores exactly when k > 1")
    if groups > 1 and (group_top or (1 if bias is None else 2)) != k // top_groups:
        raise ValueError(f"Megatron scores a group by its k // top_groups = {k // top_groups} best experts")
    if groups > 1 and scoring == "softmax" and renormalize and k // top_groups > 1:
        raise ValueError("Megatron scores groups by their logits when it renormalises a softmax")
    grouping = (groups, top_groups) if groups > 1 else (None, None)
    weights, mask = topk_routing_with_score_function(gating, k, not renormalize, *grouping, scale, scoring, bias)
    ids = mask.nonzero()[:, 1].reshape(-1, k)
    return weights.gather(1, ids), ids
