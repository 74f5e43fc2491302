"""The built-in top-k backend. It is self-contained: it runs in other environments and is pasted into reproducers."""

from __future__ import annotations

from typing import Any


def torch_topk(gating: Any, k: int, renormalize: bool) -> Any:
    import torch

    weights, ids = gating.softmax(-1, dtype=torch.promote_types(gating.dtype, torch.float32)).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids
