"""The built-in routers.

`transformers` runs the class of the model that `supports` or the option `model` names. Without a model, it takes the
first class that has the case's settings, which for a plain router is Qwen3-MoE's. Version 5.27 has a class for every
known model but Grok-1. In 5.0 and 5.12 about half of the classes route, and in 4.57 only Llama 4's does.
"""

from ..core.backend import Backend
from . import kernels

_NO_TELEMETRY = (("HF_HUB_DISABLE_TELEMETRY", "1"),)


def backends() -> list[Backend]:
    """The most ordinary first."""
    return [
        Backend("torch-cpu", kernels.torch_topk, "torch", "cpu"),
        Backend("torch-cuda", kernels.torch_topk, "torch", "cuda"),
        Backend("transformers", kernels.transformers_router, "transformers", variables=_NO_TELEMETRY),
    ]
