"""torch, its devices, and what can be said of them."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import platform
import sys
from types import ModuleType

from .libraries import versions_behind


def find_torch() -> ModuleType | None:
    """torch, or None in an environment without it, where kernels get numpy arrays."""
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else None


def device_module(device: str) -> ModuleType:
    """`torch.cuda` or its like. A vendor's plug-in, such as torch_npu, is imported when its device is asked for."""
    torch, kind = importlib.import_module("torch"), device.partition(":")[0]
    if not hasattr(torch, kind):
        importlib.import_module(f"torch_{kind}")
    return getattr(torch, kind)


def selected(device: str) -> contextlib.AbstractContextManager[object]:
    """Load the device's plug-in, and make a numbered device the current one, for kernels that launch there."""
    module, index = None if device == "cpu" else device_module(device), device.partition(":")[2]
    return module.device(int(index)) if module and index and hasattr(module, "device") else contextlib.nullcontext()


def synchronize(device: str) -> None:
    """Wait for the work on an accelerator."""
    if device != "cpu" and hasattr(module := device_module(device), "synchronize"):
        module.synchronize()


def settle(device: str) -> None:
    """Raise if an accelerator no longer works, or if a launch on it failed and nobody has noticed yet."""
    if device != "cpu":
        with selected(device):
            synchronize(device)
            importlib.import_module("torch").ones(1, device=device).cpu()


def describe(library: str, device: str) -> tuple[dict[str, str], str]:
    """This process's versions and the hardware behind `device`; and why that or `library` cannot be used, if so."""
    facts = {"python": platform.python_version()}
    names = [library] if library else []
    if importlib.util.find_spec("torch"):
        names.append("torch")
    for name in names:
        try:
            module = importlib.import_module(name)
        except Exception as error:
            return {}, f"importing {name} failed: {type(error).__name__}: {error}"
        facts[name] = str(getattr(module, "__version__", getattr(module, "__dev_version__", "")))
        facts[name] = facts[name] or next(iter(versions_behind(module).values()), "unknown")
    if library not in ("", "torch"):  # what it computes with, as optax does with JAX
        facts.update({name: sys.modules[name].__version__ for name in ("jax", "tensorflow") if sys.modules.get(name)})
    try:
        return (facts, "") if device == "cpu" else _with_hardware(facts, device)
    except Exception as error:
        return facts, f"device {device} is unavailable: {type(error).__name__}: {error}"


def _with_hardware(facts: dict[str, str], device: str) -> tuple[dict[str, str], str]:
    kind, _, number = device.partition(":")
    module, index = device_module(device), int(number or 0)
    count = getattr(module, "device_count", lambda: 1)() if module.is_available() else 0
    if index >= count:
        return facts, f"torch sees {count or 'no'} {kind} {'devices' if count > 1 else 'device'}"
    facts["hardware"] = module.get_device_name(index) if hasattr(module, "get_device_name") else kind
    if kind == "cuda":
        torch = importlib.import_module("torch")
        facts.update(CUDA=str(torch.version.cuda), cuDNN=_cudnn_version(torch))
    return facts, ""


def _cudnn_version(torch: ModuleType) -> str:
    try:
        return str(torch.backends.cudnn.version())
    except RuntimeError as error:  # the wrong cuDNN is on the library path, which most kernels never notice
        return f"unusable: {str(error).strip().splitlines()[0]}"
