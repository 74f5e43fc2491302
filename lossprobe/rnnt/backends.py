"""Which transducer backends there are."""

from ..operation import Backend
from . import kernels

BACKENDS = (
    Backend("torchaudio-cpu", kernels.torchaudio_rnnt, "torchaudio", "cpu"),
    Backend("torchaudio-cuda", kernels.torchaudio_rnnt, "torchaudio", "cuda"),
    Backend("k2", kernels.k2_rnnt, "k2"),
)
