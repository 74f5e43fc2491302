"""One call of a kernel: fresh tensors in, arrays or a classified failure out."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import platform
import re
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_INTERNAL = (LookupError, ArithmeticError, AttributeError, NameError, RecursionError, SystemError, SystemExit)
_POISONED = (
    r"CUDA error|Triton Error \[|illegal (memory|instruction)|device-side assert|launch fail|misaligned address"
    r"|CU(DNN|BLAS)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)|HIP error|ACL stream synchronize failed|INTERNAL ASSERT"
)
_OUT_OF_MEMORY = r"out of memory|can't allocate memory|RESOURCE_EXHAUSTED|bad_alloc"


@dataclass(frozen=True)
class Request:
    arguments: dict[str, Any]
    dtype: str
    device: str
    gradient: bool
    options: dict[str, Any] = field(default_factory=dict)
    layout: str = "contiguous"
    weights: tuple[float, ...] | None = None
    routes: dict[str, str] = field(default_factory=dict)
    profile: bool = False  # look for the route with the profiler too
    warmup: int = 0
    dirt: float | None = None  # left in freed memory before the call


@dataclass(frozen=True)
class Result:
    status: str = "ok"  # or the value of a Verdict
    message: str = ""
    outputs: tuple[Any, ...] = ()
    dtypes: tuple[str, ...] = ()
    weights: tuple[float, ...] | None = None  # those that backward really got
    mutated: str = ""  # the argument that was written to
    route: str = ""
    seconds: float = float("nan")
    detached: bool = False  # the input did not require a gradient
    fatal: bool = False  # the process cannot be used again
    exhausted: bool = False  # out of time or memory
    unconfirmed: Result | None = None  # a crash on this same call, which a fresh process did not repeat


def transposed(x: Any) -> Any:
    return x.transpose(0, 1).contiguous().transpose(0, 1)


def classes_first(x: Any) -> Any:
    return x.movedim(-1, 0).contiguous().movedim(0, -1)


def sliced(x: Any) -> Any:
    return x.repeat(*[1] * (x.dim() - 1), 2)[..., : x.shape[-1]]


# layout: (which argument, how it is laid out)
LAYOUTS = {
    "a transposed view": (0, transposed),
    "a view whose last axis has the largest stride": (0, classes_first),
    "a slice of a wider buffer": (0, sliced),
    "targets sliced from a wider buffer": (1, sliced),
}


def _torch() -> Any:
    """torch, or None in an environment without it, where kernels get numpy arrays."""
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else None


def _device_module(device: str) -> Any:
    """`torch.cuda` or its like. A vendor's plug-in, such as torch_npu, is imported when its device is asked for."""
    torch, kind = importlib.import_module("torch"), device.partition(":")[0]
    if not hasattr(torch, kind):
        importlib.import_module(f"torch_{kind}")
    return getattr(torch, kind)


def describe(library: str, device: str) -> dict[str, str]:
    """Versions and hardware, or else a `reason` why the library or the device cannot be used."""
    facts = {"python": platform.python_version()}
    try:
        for name in dict.fromkeys([library] * bool(library) + ["torch"] * bool(importlib.util.find_spec("torch"))):
            module = importlib.import_module(name)
            facts[name] = str(getattr(module, "__version__", getattr(module, "__dev_version__", "unknown")))
    except Exception as error:
        return {"reason": f"importing {name} failed: {type(error).__name__}: {error}"}
    if device == "cpu":
        return facts
    kind, _, index = device.partition(":")
    try:
        module = _device_module(device)
        count = getattr(module, "device_count", lambda: 1)() if module.is_available() else 0
        if int(index or 0) >= count:
            return {**facts, "reason": f"torch sees {count or 'no'} {kind} device{'s' * (count > 1)}"}
        facts["hardware"] = module.get_device_name(int(index or 0)) if hasattr(module, "get_device_name") else kind
        if kind == "cuda":
            torch = _torch()
            facts.update(CUDA=str(torch.version.cuda), cuDNN=str(torch.backends.cudnn.version()))
    except Exception as error:
        return {**facts, "reason": f"device {device} is unavailable: {type(error).__name__}: {error}"}
    return facts


def invoke(kernel: Any, request: Request) -> Result:
    if problem := _signature_problem(kernel, request):
        return Result("not-run", problem)
    try:
        try:
            return _call(kernel, request)
        except RuntimeError as error:
            if not request.gradient or "requires grad" not in str(error):
                raise
        return _call(kernel, replace(request, gradient=False))  # it calls .numpy() on its input
    except (Exception, SystemExit) as error:
        message = f"{type(error).__name__}: {str(error).strip()[:1000]}".rstrip(": ")
        if isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, message):
            return Result("inconclusive", f"out of memory: {message}", exhausted=True)
        poisoned = bool(re.search(_POISONED, message))
        if poisoned or isinstance(error, _INTERNAL):
            return Result("crash", message, fatal=poisoned)
        return Result("not-run" if isinstance(error, ImportError) else "refused", message)


def _signature_problem(kernel: Any, request: Request) -> str:
    try:
        signature = inspect.signature(kernel, follow_wrapped=False)
    except (TypeError, ValueError):  # compiled functions have none
        return ""
    try:
        signature.bind(*request.arguments, **request.options)
    except TypeError:
        wanted, taken = ", ".join(request.arguments), ", ".join(signature.parameters)
        return f"a kernel must take the arguments ({wanted}) by position, but this one takes ({taken})"
    return ""


def _inputs(torch: Any, request: Request) -> tuple[list[Any], Any]:
    """Fresh arguments, and the leaf under the first. That one is no leaf itself, so that it can be written to."""
    arguments: list[Any] = [np.array(a) if isinstance(a, np.ndarray) else a for a in request.arguments.values()]
    if torch is None:
        return arguments, None
    arguments = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments]
    arguments[0] = arguments[0].to(getattr(torch, request.dtype))
    arguments = [a.to(request.device) if torch.is_tensor(a) else a for a in arguments]
    leaf = arguments[0].requires_grad_(request.gradient)
    arguments[0] = leaf.clone() if request.gradient else leaf
    if request.layout in LAYOUTS:
        position, lay_out = LAYOUTS[request.layout]
        arguments[position] = lay_out(arguments[position])
    return arguments, leaf


def _dirty(torch: Any, request: Request) -> None:
    """Fill and free blocks of the sizes that a kernel is likely to allocate next."""
    shape = next(iter(request.arguments.values())).shape
    sizes = [int(np.prod(shape)), int(np.prod(shape[:-1])), *shape] + [2**power for power in range(2, 14)]
    blocks = [np.full(size, request.dirt, np.float32) for size in sizes for _ in range(8)]
    if torch:
        blocks += [torch.full((size,), request.dirt).to(request.device) for size in sizes for _ in range(8)]


def _call(kernel: Any, request: Request) -> Result:
    torch = _torch()
    module = None if request.device == "cpu" else _device_module(request.device)
    current = getattr(module, "device", None) if ":" in request.device else None  # for kernels that launch there
    synchronize = getattr(module, "synchronize", lambda: None)
    profile = torch and request.profile
    for _ in range(request.warmup + 1):
        with contextlib.ExitStack() as stack:
            if torch:
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.enable_grad())
            if current:
                stack.enter_context(current(int(request.device.partition(":")[2])))
            arguments, leaf = _inputs(torch, request)
            if request.dirt is not None:
                _dirty(torch, request)
            profiler = stack.enter_context(torch.autograd.profiler.profile()) if profile else None
            if getattr(arguments[0], "requires_grad", False):
                arguments[0].retain_grad()  # for a kernel that calls backward itself
            synchronize()
            started = time.perf_counter()
            returned = _outputs(torch, kernel(*arguments, **request.options))
            outputs, weights = _differentiate(torch, returned, leaf, request.weights)
            synchronize()
            seconds = time.perf_counter() - started
    names = _graph(returned[0]) if request.routes else []
    names += [event.name for event in profiler.function_events] if profiler else []
    route = "+".join(kind for pattern, kind in request.routes.items() if any(re.fullmatch(pattern, n) for n in names))
    try:
        arrays, dtypes = zip(*map(_array, outputs))
    except (TypeError, ValueError) as error:
        return Result("wrong", f"it did not return tensors or arrays: {error}")
    changed = [name for (name, old), new in zip(request.arguments.items(), arguments) if _changed(old, new)]
    return Result("ok", "", arrays, dtypes, weights, ", ".join(changed), route, seconds, not request.gradient)


def _outputs(torch: Any, returned: Any) -> list[Any]:
    if not isinstance(returned, (tuple, list)) or not returned:
        return [returned]
    items = [item for item in returned if item is not None] or [None]
    if all(isinstance(item, (int, float)) or getattr(item, "shape", None) == () for item in items):  # a list of losses
        return [torch.stack(items) if torch and all(map(torch.is_tensor, items)) else [float(i) for i in items]]
    return items


def _differentiate(torch: Any, outputs: list[Any], leaf: Any, weights: Any) -> tuple[list[Any], Any]:
    loss = outputs[0]
    if len(outputs) > 1 or not (getattr(loss, "requires_grad", False) and leaf.requires_grad):
        return outputs, None
    if weights is not None and loss.dim() == 0:
        weights = (weights[0],) * len(weights)
    if weights is not None and loss.numel() not in (1, len(weights)):
        weights = None
    upstream = torch.tensor(weights[: loss.numel()] if weights else [1.0] * loss.numel(), dtype=loss.dtype)
    (grad,) = torch.autograd.grad(loss, leaf, upstream.reshape(loss.shape).to(loss.device), allow_unused=True)
    return ([loss], None) if grad is None else ([loss, grad], weights)


def _graph(loss: Any) -> list[str]:
    """The autograd nodes nearest to the loss."""
    nodes = [node for node in [getattr(loss, "grad_fn", None)] if node is not None]
    for node in nodes:
        if len(nodes) < 200:
            nodes += [child for child, _ in node.next_functions if child is not None and child not in nodes]
    return [node.name() for node in nodes]


def _array(output: Any) -> tuple[Any, str]:
    dtype = re.sub(r"^torch\.|<dtype: '|'>", "", str(getattr(output, "dtype", "float64")))
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = (output.float() if dtype == "bfloat16" else output).numpy()
    array = np.asarray(output, np.float32 if dtype in ("float16", "bfloat16") else None)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"got {type(output).__name__}")
    return array, dtype


def _changed(old: Any, new: Any) -> bool:
    if not isinstance(old, np.ndarray):
        return False
    now = _array(new)[0]
    return not (np.array_equal(old, now) or np.array_equal(old, now, equal_nan=True))
