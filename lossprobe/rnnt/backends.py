"""The built-in transducer backends."""

from ..core.backend import Backend
from ..core.case import Sizes
from . import kernels


def backends() -> list[Backend]:
    """The most ordinary first."""
    return [
        Backend("torchaudio-cpu", kernels.torchaudio_rnnt, "torchaudio", "cpu"),
        Backend("torchaudio-cuda", kernels.torchaudio_rnnt, "torchaudio", "cuda"),
        Backend("k2", kernels.k2_rnnt, "k2"),
        Backend("warprnnt-numba", kernels.warprnnt_numba_rnnt, "warprnnt_numba", cpu_seconds=_python_loop),
    ]


def _python_loop(sizes: Sizes) -> float:
    """Seconds, for a loop in Python over every node of the lattice."""
    return 1e-3 * sizes["batch"] * sizes["frames"] * (sizes["labels"] + 1)
