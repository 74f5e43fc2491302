"""What a backend is, and the built-in ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import ctc, rnnt, topk
from ..core.kernel import Kernel
from ..core.operation import Operation
from ..running.worker import Variables
from .libraries import from_k2, from_optax, from_torch, from_torchaudio

AUTO = "auto"


@dataclass(frozen=True)
class Backend:
    """A kernel with its label, and where it must run."""

    name: str
    kernel: Kernel
    library: str = ""  # empty for a user's kernel
    device: str = ""  # the type of device that it is tied to
    python: str = ""  # another environment's interpreter
    route: str = ""  # the torch kernel that must be seen to run
    dispatch_rule: Callable[[Any], str] | None = None  # predicts from a case why that kernel will not
    adapter: Callable[[Kernel], Kernel] | None = None  # gives `kernel` our signature
    stated: Mapping[str, Any] = field(default_factory=dict)  # the keywords of `adapt`
    variables: Variables = ()  # for its child's environment

    def device_for(self, asked: object) -> str:
        """A backend that is tied to a type of device takes only an index from `asked`."""
        device = str(asked or "cpu")
        if device == AUTO:
            set_apart = self.library and self.python  # as `make k2` builds it, with a torch too old for recent GPUs
            return self.device or ("cpu" if set_apart else chosen_device(AUTO))
        return device if self.device in ("", device.partition(":")[0]) else self.device


def chosen_device(asked: object) -> str:
    """The device's name. "auto" is the GPU if torch sees one, and no device is the CPU."""
    if str(asked) != AUTO:
        return str(asked or "cpu")
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


_BUILT_IN = {
    ctc.OPERATION: (
        Backend("torch-cpu", from_torch.torch_native, "torch", "cpu", route="native"),
        Backend("torch-cuda", from_torch.torch_native, "torch", "cuda", route="native"),
        Backend(
            "torch-cudnn", from_torch.torch_cudnn, "torch", "cuda", route="cudnn", dispatch_rule=ctc.cudnn_obstacle
        ),
        Backend("optax", from_optax.optax_ctc, "optax", "cpu", variables=(("JAX_PLATFORMS", "cpu"),)),
        Backend("k2", from_k2.k2_ctc, "k2"),
    ),
    rnnt.OPERATION: (
        Backend("torchaudio-cpu", from_torchaudio.torchaudio_rnnt, "torchaudio", "cpu"),
        Backend("torchaudio-cuda", from_torchaudio.torchaudio_rnnt, "torchaudio", "cuda"),
        Backend("k2", from_k2.k2_rnnt, "k2"),
    ),
    topk.OPERATION: (
        Backend("torch-cpu", from_torch.torch_topk, "torch", "cpu"),
        Backend("torch-cuda", from_torch.torch_topk, "torch", "cuda"),
    ),
}


def built_in(op: Operation) -> tuple[Backend, ...]:
    """An operation's own backends, the most ordinary first."""
    return _BUILT_IN.get(op, ())
