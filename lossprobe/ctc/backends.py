"""The built-in CTC backends.

optax gets its input padded to a multiple of 32 frames and labels. Keras computes in float32 whatever it is given, so it
refuses float64. A backend with `cpu_seconds` is slow: a check leaves out the probes that would take it over half a
second, and lists them as not covered. The user's own cases always run.
"""

import importlib.util
import os
import sys

from ..core.backend import Backend
from ..core.case import Sizes
from . import kernels
from .dispatch import cudnn_obstacle

_JAX_ON_CPU = (("JAX_PLATFORMS", "cpu"),)


def backends() -> list[Backend]:
    """The most ordinary first."""
    return [
        Backend("torch-cpu", kernels.torch_native, "torch", "cpu", route="native"),
        Backend("torch-cuda", kernels.torch_native, "torch", "cuda", route="native"),
        Backend("torch-cudnn", kernels.torch_cudnn, "torch", "cuda", route="cudnn", dispatch_rule=cudnn_obstacle),
        Backend("optax", kernels.optax_ctc, "optax", "cpu", variables=_JAX_ON_CPU),
        Backend("k2", kernels.k2_ctc, "k2"),
        Backend("tensorflow-sparse", kernels.tensorflow_sparse, "tensorflow", "cpu"),
        Backend("tensorflow-dense", kernels.tensorflow_dense, "tensorflow", "cpu", cpu_seconds=_dense_transitions),
        _keras(),
    ]


def _keras() -> Backend:
    """Keras runs on the framework that KERAS_BACKEND names, or that this process's Keras is on, or on a usual one."""
    usual = "tensorflow" if importlib.util.find_spec("tensorflow") else "jax"
    keras = sys.modules.get("keras")
    framework = os.environ.get("KERAS_BACKEND") or (keras.backend.backend() if keras else usual)
    variables = ("KERAS_BACKEND", framework), *(_JAX_ON_CPU if framework == "jax" else ())
    slow = _dense_transitions if framework == "tensorflow" else None
    return Backend("keras", kernels.keras_ctc, "keras", "cpu", variables=variables, cpu_seconds=slow)


def _dense_transitions(sizes: Sizes) -> float:
    """Seconds. Each frame takes a matrix of every state by every state, and each state is spread over the classes."""
    states = 2 * sizes["labels"] + 2
    return sizes["frames"] * (2e-4 + 5e-9 * sizes["batch"] * states * (states + sizes["classes"] / 2))
