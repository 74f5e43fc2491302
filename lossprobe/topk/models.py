"""The routers of well-known models, as `supports` declares them. Sizes that route differently have a row each.

The settings follow the makers' code and copies of the published configurations. Those of MiniMax-M2 and LongCat-Flash
are transformers' defaults. Given half logits, megatron-core 0.16 and the DeepSeek-V4 router of transformers 5.27 can
rank half scores, and so fail with `low-precision`; Megatron's moe_router_dtype="fp32" avoids that.
"""

from typing import Any


def _model(experts: int, k: int, scoring: str, **others: object) -> dict[str, Any]:
    return {"experts": experts, "k": k, "scoring": scoring, **others}


MODELS = {
    "Mixtral": _model(8, 2, "softmax", renormalize=True),
    "Qwen3-MoE": _model(128, 8, "softmax", renormalize=True),  # 30B and 235B
    "Qwen3-Next": _model(512, 10, "softmax", renormalize=True),
    "gpt-oss-20b": _model(32, 4, "softmax", renormalize=True),  # a softmax of the top k comes to the same
    "gpt-oss-120b": _model(128, 4, "softmax", renormalize=True),
    "Grok-1": _model(8, 2, "softmax", renormalize=False),  # as xAI has it; some ports add softcap=30
    "Llama 4 Scout": _model(16, 1, "sigmoid", renormalize=False),
    "DeepSeek-V2": _model(160, 6, "softmax", renormalize=False, groups=8, top_groups=3, scale=16.0),
    "DeepSeek-V3": _model(256, 8, "sigmoid", renormalize=True, bias=True, groups=8, top_groups=4, scale=2.5),
    "DeepSeek-V4-Flash": _model(256, 6, "sqrtsoftplus", renormalize=True, bias=True, scale=1.5),
    "DeepSeek-V4-Pro": _model(384, 6, "sqrtsoftplus", renormalize=True, bias=True, scale=2.5),
    "Kimi K2": _model(384, 8, "sigmoid", renormalize=True, bias=True, scale=2.827),
    "GLM-4.5": _model(160, 8, "sigmoid", renormalize=True, bias=True, scale=2.5),
    "GLM-4.5-Air": _model(128, 8, "sigmoid", renormalize=True, bias=True),
    "MiniMax-M2": _model(256, 8, "sigmoid", renormalize=True, bias=True),
    "ERNIE 4.5 21B": _model(64, 6, "softmax", renormalize=True, bias=True),
    "ERNIE 4.5 300B": _model(64, 8, "softmax", renormalize=True, bias=True),
    "LongCat-Flash": _model(768, 12, "softmax", renormalize=False, bias=True, scale=6.0),  # 256 of them do nothing
}
