"""What a backend is, and the built-in ones."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .. import ctc, rnnt, topk
from ..core.case import Case, Sizes
from ..core.kernel import Kernel
from ..core.operation import Operation
from ..running.worker import Variables
from .libraries.from_k2 import k2_ctc, k2_rnnt
from .libraries.from_keras import keras_ctc
from .libraries.from_optax import optax_ctc
from .libraries.from_tensorflow import tensorflow_dense, tensorflow_sparse
from .libraries.from_torch import torch_cudnn, torch_native, torch_topk
from .libraries.from_torchaudio import torchaudio_rnnt
from .libraries.from_transformers import transformers_router
from .libraries.from_warprnnt_numba import warprnnt_numba_rnnt

AUTO = "auto"
_JAX_ON_CPU = (("JAX_PLATFORMS", "cpu"),)
_NO_TELEMETRY = (("HF_HUB_DISABLE_TELEMETRY", "1"),)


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
    cpu_seconds: Callable[[Sizes], float] | None = None  # a rough guess at one call, if it is slow on a CPU
    as_configured: Callable[["Backend"], "Backend"] | None = None  # fills in what depends on this machine
    named: bool = True  # False if it is in a sweep only for being built in

    def device_for(self, asked: object) -> str:
        """A backend that is tied to a type of device takes only an index from `asked`."""
        device = str(asked or AUTO)
        if device == AUTO:
            set_apart = self.library and self.python  # as `make k2` builds it, with a torch too old for recent GPUs
            return self.device or ("cpu" if set_apart else chosen_device(AUTO))
        return device if self.device in ("", device.partition(":")[0]) else self.device

    def seconds_for(self, case: Case, device: str) -> float:
        """0 unless it is known to be slow."""
        return self.cpu_seconds(case.sizes) if self.cpu_seconds and device == "cpu" else 0


def chosen_device(asked: object) -> str:
    """The device's name. "auto", or none, is the GPU if torch sees one."""
    if str(asked or AUTO) != AUTO:
        return str(asked)
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _dense_transitions(sizes: Sizes) -> float:
    """Each frame takes a matrix of every state by every state, and each state is spread over the classes."""
    states = 2 * sizes["labels"] + 2
    return sizes["frames"] * (2e-4 + 5e-9 * sizes["batch"] * states * (states + sizes["classes"] / 2))


def _python_loop(sizes: Sizes) -> float:
    return 1e-3 * sizes["batch"] * sizes["frames"] * (sizes["labels"] + 1)


def _on_its_framework(backend: Backend) -> Backend:
    """Keras runs on the one that KERAS_BACKEND names, or that this process's Keras is on, or else on a usual one."""
    usual = "tensorflow" if importlib.util.find_spec("tensorflow") else "jax"
    keras = sys.modules.get("keras")
    framework = os.environ.get("KERAS_BACKEND") or (keras.backend.backend() if keras else usual)
    variables = ("KERAS_BACKEND", framework), *(_JAX_ON_CPU if framework == "jax" else ())
    slow = _dense_transitions if framework == "tensorflow" else None
    return replace(backend, variables=variables, cpu_seconds=slow)


_BUILT_IN = {
    ctc.OPERATION: (
        Backend("torch-cpu", torch_native, "torch", "cpu", route="native"),
        Backend("torch-cuda", torch_native, "torch", "cuda", route="native"),
        Backend("torch-cudnn", torch_cudnn, "torch", "cuda", route="cudnn", dispatch_rule=ctc.cudnn_obstacle),
        Backend("optax", optax_ctc, "optax", "cpu", variables=_JAX_ON_CPU),
        Backend("k2", k2_ctc, "k2"),
        Backend("tensorflow-sparse", tensorflow_sparse, "tensorflow", "cpu"),
        Backend("tensorflow-dense", tensorflow_dense, "tensorflow", "cpu", cpu_seconds=_dense_transitions),
        Backend("keras", keras_ctc, "keras", "cpu", as_configured=_on_its_framework),
    ),
    rnnt.OPERATION: (
        Backend("torchaudio-cpu", torchaudio_rnnt, "torchaudio", "cpu"),
        Backend("torchaudio-cuda", torchaudio_rnnt, "torchaudio", "cuda"),
        Backend("k2", k2_rnnt, "k2"),
        Backend("warprnnt-numba", warprnnt_numba_rnnt, "warprnnt_numba", cpu_seconds=_python_loop),
    ),
    topk.OPERATION: (
        Backend("torch-cpu", torch_topk, "torch", "cpu"),
        Backend("torch-cuda", torch_topk, "torch", "cuda"),
        Backend("transformers", transformers_router, "transformers", variables=_NO_TELEMETRY),
    ),
}


def built_in(op: Operation) -> tuple[Backend, ...]:
    """An operation's own backends, the most ordinary first."""
    return tuple(each.as_configured(each) if each.as_configured else each for each in _BUILT_IN.get(op, ()))
