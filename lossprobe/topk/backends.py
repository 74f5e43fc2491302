"""The built-in routers."""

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
