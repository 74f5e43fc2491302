"""The built-in cross-entropy backends."""

from ..core.backend import Backend
from . import kernels


def backends() -> list[Backend]:
    """The most ordinary first."""
    return [
        Backend("torch-cpu", kernels.torch_cross_entropy, "torch", "cpu"),
        Backend("torch-cuda", kernels.torch_cross_entropy, "torch", "cuda"),
        Backend("optax", kernels.optax_cross_entropy, "optax", "cpu", variables=(("JAX_PLATFORMS", "cpu"),)),
        Backend("liger-cuda", kernels.liger_cross_entropy, "liger_kernel", "cuda"),
        Backend(
            "liger-interpreted",
            kernels.liger_cross_entropy,
            "liger_kernel",
            "cpu",
            variables=(("TRITON_INTERPRET", "1"),),
            cpu_seconds=lambda sizes: sizes["rows"] * (0.01 + 2e-7 * sizes["classes"]),
        ),
    ]
