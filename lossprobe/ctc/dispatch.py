"""Which of torch's CTC kernels ran, and when torch hands a call to cuDNN.

`torch-cudnn` counts as run only if the autograd graph shows cuDNN. The rule for torch before 2.5 was read from its
source; the other rules were also seen on a GPU.
"""

import numpy as np

from .case import Case

ROUTES = {
    r"CtcLossBackward\d|aten::_ctc_loss": "native",
    r"CudnnCtcLossBackward\d|aten::_cudnn_ctc_loss": "cudnn",
    r"MiopenCtcLossBackward\d|aten::miopen_ctc_loss": "miopen",
}


def cudnn_obstacle(case: Case, torch_version: tuple[int, int] | None = None) -> str:
    """The dispatch rule that keeps the backend `torch-cudnn` from reaching cuDNN on this case, or "" if none does."""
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
    }
    if torch_version < (2, 5):
        rules["every sample at full length before torch 2.5"] = case.input_lengths != len(case.log_probs)
    for rule, broken in rules.items():
        if broken.any():
            sample = np.argmax(broken)
            has = f"{case.target_lengths[sample]} labels in {case.input_lengths[sample]} frames"
            return f"cuDNN needs {rule}, and sample {sample} has {has}"
    return ""
