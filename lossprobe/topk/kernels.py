"""The libraries' routers, called with the documented signature.

Each function imports what it needs in its body and nothing from this package, because it runs in other environments
and is pasted into reproducers. Its keyword arguments are its `options`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def torch_topk(
    gating: Tensor,
    k: int,
    renormalize: bool,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    bias_on: str = "scores",
    groups: int = 1,
    top_groups: int = 1,
    group_top: int | None = None,
    scale: float = 1.0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """torch's router: the scores in at least float32, then `topk`."""
    import torch

    x = gating.to(torch.promote_types(gating.dtype, torch.float32))
    if softcap:
        x = softcap * (x / softcap).tanh()
    if bias is not None and bias_on == "logits":
        x = x + bias
    if scoring == "softmax":
        scores = x.softmax(-1)
    else:
        scores = x.sigmoid() if scoring == "sigmoid" else torch.nn.functional.softplus(x).sqrt()
    merit = scores + bias if bias is not None and bias_on == "scores" else scores
    if groups > 1:
        members = merit.unflatten(1, (groups, -1))
        top = min(group_top or (1 if bias is None else 2), members.shape[2])
        kept = members.topk(top).values.sum(2).topk(top_groups).indices
        lost = torch.ones_like(members[..., 0], dtype=torch.bool).scatter(1, kept, False)
        merit = members.masked_fill(lost[..., None], -torch.inf).flatten(1)
    ids = merit.topk(k).indices
    weights = scores.gather(1, ids)
    if renormalize:  # the chosen scores can all underflow
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return scale * weights, ids


def transformers_router(
    gating: Tensor,
    k: int,
    renormalize: bool,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
    model: str = "",
) -> tuple[Tensor, Tensor]:
    """transformers' class for `model`, or else the first with these settings. It refuses what that cannot be asked."""
    import importlib
    import types

    import torch

    routers = {  # its folder and name, its scoring, and what it can be asked for
        "Qwen3-MoE": ("qwen3_moe", "Qwen3MoeTopKRouter", "softmax", "renormalised raw"),
        "Qwen3-Next": ("qwen3_next", "Qwen3NextTopKRouter", "softmax", "renormalised raw"),
        "Mixtral": ("mixtral", "MixtralTopKRouter", "softmax", "renormalised"),
        "gpt-oss": ("gpt_oss", "GptOssTopKRouter", "softmax", "renormalised"),
        "DeepSeek-V2": ("deepseek_v2", "DeepseekV2TopkRouter", "softmax", "raw grouped scaled"),
        "ERNIE 4.5": ("ernie4_5_moe", "Ernie4_5_MoeTopKRouter", "softmax", "renormalised biased"),
        "LongCat-Flash": ("longcat_flash", "LongcatFlashTopkRouter", "softmax", "raw biased scaled"),
        "DeepSeek-V3": ("deepseek_v3", "DeepseekV3TopkRouter", "sigmoid", "renormalised raw biased grouped scaled"),
        "Kimi K2": ("deepseek_v3", "DeepseekV3TopkRouter", "sigmoid", "renormalised raw biased grouped scaled"),
        "GLM-4.5": ("glm4_moe", "Glm4MoeTopkRouter", "sigmoid", "renormalised raw biased grouped scaled"),
        "MiniMax-M2": ("minimax_m2", "MiniMaxM2TopKRouter", "sigmoid", "renormalised biased"),
        "Llama 4 Scout": ("llama4", "Llama4Router", "sigmoid", "raw"),
        "DeepSeek-V4": ("deepseek_v4", "DeepseekV4TopKRouter", "sqrtsoftplus", "renormalised biased scaled"),
    }
    if gating.dtype == torch.float64:
        raise TypeError("transformers' routers score in float32 whatever they are given, so give them float32")
    model = next((name for name in routers if model.lower().startswith(name.lower())), model)  # of any size
    if model and model not in routers:
        raise ImportError(f"transformers has no router for {model}; it has {', '.join(routers)}")
    asked = {"renormalised" if renormalize else "raw": True, "biased": bias is not None}
    asked.update({"grouped": groups > 1, "scaled": scale != 1})
    needs = [word for word in asked if asked[word]]
    able = [name for name, (_, _, own, has) in routers.items() if own == scoring and set(needs) <= set(has.split())]
    if not able or (model and model not in able):
        words = {"raw": "renormalize=False", "renormalised": "renormalize=True", "biased": "a bias"}
        words.update(grouped="groups", scaled="a scale")
        whose = f"transformers' router for {model} cannot" if model else "no router of transformers can"
        raise ValueError(f"{whose} be asked for {scoring} scores with {' and '.join(words[each] for each in needs)}")
    if scoring == "sigmoid" and groups > 1 and bias is None:
        raise ValueError("transformers scores a group of sigmoids by its two best, which here takes a bias")
    model, experts = model or able[0], gating.shape[1]
    folder, name, *_ = routers[model]
    module = importlib.import_module(f"transformers.models.{folder}.modeling_{folder}")
    other_version = ImportError(f"this transformers has no class that routes for {model} in the way of 5.27")

    class InputIsLogits(torch.overrides.TorchFunctionMode):  # an identity weight would make NaN of a row with -inf
        def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
            return arguments[0] if function is torch.nn.functional.linear else function(*arguments, **(keywords or {}))

    sizes = dict.fromkeys(("hidden_size", "num_experts", "num_local_experts", "n_routed_experts"), experts)
    settings = {"num_experts_per_tok": k, "norm_topk_prob": renormalize, "scoring_func": scoring}
    settings.update({"n_group": groups, "topk_group": top_groups, "routed_scaling_factor": scale})
    fixed = {"topk_method": "group_limited_greedy", "zero_expert_num": 0, "moe_norm_min": 1e-12}
    try:
        router = getattr(module, name)(types.SimpleNamespace(**sizes, **settings, **fixed))
    except AttributeError:
        raise other_version from None
    bias = torch.zeros(experts, device=gating.device) if bias is None else bias
    kept = getattr(getattr(router, "moe_statics", router), "e_score_correction_bias", None)
    if kept is not None:
        kept.data = bias.reshape(kept.shape)
    with InputIsLogits():
        out = router(gating, bias) if model == "MiniMax-M2" else router(gating)
    if model == "Llama 4 Scout":  # it has a weight for every expert
        return tuple(out[0].topk(k))
    if not (isinstance(out, tuple) and len(out) == 3):  # logits, weights and ids
        raise other_version
    return out[1:]
