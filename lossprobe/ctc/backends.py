"""Which CTC backends there are, and when torch hands a call to cuDNN."""

import numpy as np

from ..operation import Backend
from . import kernels
from .case import Case

ROUTES = {
    r"CtcLossBackward\d|aten::_ctc_loss": "native",
    r"CudnnCtcLossBackward\d|aten::_cudnn_ctc_loss": "cudnn",
    r"MiopenCtcLossBackward\d|aten::miopen_ctc_loss": "miopen",
}


def cudnn_obstacle(case: Case, torch_version: tuple[int, int] | None = None) -> str:
    """The dispatch rule that keeps `kernels.torch_cudnn` from reaching cuDNN on this case, or "" if none does."""
    if torch_version is None:
        import torch

        major, minor = torch.__version__.split(".")[:2]
        torch_version = int(major), int(minor)
    if case.dtype != "float32":
        return f"cuDNN needs float32, not {case.dtype}"
    if case.blank != 0:
        return f"cuDNN needs blank 0, not {case.blank}"
    rules = {
        "fewer than 256 labels": case.target_lengths >= 256,
        "no more labels than frames": case.target_lengths > case.input_lengths,
        "every sample at full length before torch 2.5": (case.input_lengths != len(case.log_probs))
        & (torch_version < (2, 5)),
    }
    for rule, broken in rules.items():
        for sample in np.flatnonzero(broken)[:1]:
            has = f"{case.target_lengths[sample]} labels in {case.input_lengths[sample]} frames"
            return f"cuDNN needs {rule}, and sample {sample} has {has}"
    return ""


BACKENDS = (
    Backend("torch-cpu", kernels.torch_native, "torch", "cpu", route="native"),
    Backend("torch-cuda", kernels.torch_native, "torch", "cuda", route="native"),
    Backend("torch-cudnn", kernels.torch_cudnn, "torch", "cuda", route="cudnn", obstacle=cudnn_obstacle),
    Backend("optax", kernels.optax_ctc, "optax", "cpu"),
    Backend("k2", kernels.k2_ctc, "k2"),
)
