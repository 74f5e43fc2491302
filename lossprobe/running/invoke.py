"""One call of a kernel: fresh tensors in, arrays or a classified failure out."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.kernel import Kernel
from ..core.layouts import VIEWS, Layout
from ..core.result import Result, Status
from .devices import device_module, find_torch
from .signatures import mismatch

if TYPE_CHECKING:
    from torch import Tensor

    from ..core.arrays import Array

_UNINTENDED = (LookupError, ArithmeticError, AttributeError, NameError, RecursionError, SystemError, SystemExit)
_POISONED = (
    r"CUDA error|Triton Error \[|illegal (memory|instruction)|device-side assert|launch fail|misaligned address"
    r"|CU(DNN|BLAS)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)|HIP error|ACL stream synchronize failed|INTERNAL ASSERT"
)
_BAD_KEYWORD = r"unexpected keyword|invalid keyword|multiple values for|incompatible function arguments"
_OUT_OF_MEMORY = r"out of memory|can't allocate memory|RESOURCE_EXHAUSTED|bad_alloc"


@dataclass(frozen=True)
class Request:
    """All that is needed to call a kernel once, as plain data that another environment can read."""

    arguments: dict[str, Any]  # by position; a gradient is taken with respect to the first
    variants: dict[str, Any]  # by keyword
    dtypes: dict[str, str]  # of the tensors among both
    device: str
    gradient: bool
    options: dict[str, object] = field(default_factory=dict)
    layout: Layout = Layout.CONTIGUOUS
    weights: tuple[float, ...] | None = None
    routes: dict[str, str] = field(default_factory=dict)
    profile: bool = False  # look for the route with the profiler too
    warmup: int = 0
    dirt: float | None = None  # left in freed memory before the call

    @property
    def inputs(self) -> dict[str, Any]:
        return {**self.arguments, **self.variants}


def invoke(kernel: Kernel, request: Request) -> Result:
    """Call the kernel, and differentiate a lone loss. Whatever it raises or returns becomes a `Result`."""
    if problem := mismatch(kernel, list(request.arguments), [*request.variants, *request.options]):
        return Result(Status.UNAVAILABLE, problem)
    try:
        try:
            return _call(kernel, request)
        except RuntimeError as error:
            if not request.gradient or "requires grad" not in str(error):
                raise
        return _call(kernel, replace(request, gradient=False))  # it calls .numpy() on its input
    except (Exception, SystemExit) as error:
        message = f"{type(error).__name__}: {str(error).strip()[:1000]}".rstrip(": ")
        status = _status_of(error, message)
        if status is Status.OUT_OF_MEMORY:
            message = f"out of memory: {message}"
        return Result(status, message, error=type(error).__name__, rejected=_rejected_option(error, request))


def _status_of(error: BaseException, message: str) -> Status:
    """Libraries tell these apart only in their messages, so this is the one place that reads them."""
    if isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, message):
        return Status.OUT_OF_MEMORY
    if re.search(_POISONED, message):
        return Status.DIED
    if isinstance(error, _UNINTENDED):
        return Status.BROKE
    return Status.UNAVAILABLE if isinstance(error, ImportError) else Status.REFUSED


def _rejected_option(error: BaseException, request: Request) -> str:
    """Python and pybind11 both name an unexpected keyword in a TypeError."""
    if not (isinstance(error, TypeError) and re.search(_BAD_KEYWORD, str(error))):
        return ""
    named = [name for name in request.options if re.search(rf"\b{re.escape(name)}\b", str(error))]
    return named[-1] if named else ""


def _call(kernel: Kernel, request: Request) -> Result:
    torch = find_torch()
    device = None if request.device == "cpu" else device_module(request.device)
    synchronize = getattr(device, "synchronize", lambda: None)
    for _ in range(request.warmup + 1):
        with contextlib.ExitStack() as stack:
            if torch:
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.enable_grad())
            index = request.device.partition(":")[2]
            if index and device and hasattr(device, "device"):  # for kernels that launch on the current device
                stack.enter_context(device.device(int(index)))
            inputs, leaf = _fresh_inputs(torch, request)
            arguments = [inputs[name] for name in request.arguments]
            variants = {name: inputs[name] for name in request.variants}
            if request.dirt is not None:
                _dirty(torch, request)
            profiler = stack.enter_context(torch.autograd.profiler.profile()) if torch and request.profile else None
            synchronize()
            started = time.perf_counter()
            returned = _outputs(torch, kernel(*arguments, **variants, **request.options))
            outputs, weights = _differentiate(returned, leaf, request.weights)
            synchronize()
            seconds = time.perf_counter() - started
    try:
        arrays, dtypes = zip(*map(_array, outputs))
    except (TypeError, ValueError) as error:
        return Result(Status.UNREADABLE, f"it did not return tensors or arrays: {error}")
    events = [event.name for event in profiler.function_events] if profiler else []
    in_graph = _route(request.routes, _graph(returned[0])) if request.routes else ""
    route = in_graph or _route(request.routes, events)
    return Result(
        outputs=arrays,
        dtypes=dtypes,
        weights=weights,
        options=request.options,
        mutated=tuple(name for name, given in request.inputs.items() if _changed(given, inputs[name])),
        route=route,
        hidden=route != in_graph,
        seconds=seconds,
        detached=not request.gradient,
    )


def _fresh_inputs(torch: ModuleType | None, request: Request) -> tuple[dict[str, Any], Tensor | None]:
    """Copies on the device, and the leaf under the first. That one is no leaf itself, so that it can be written to."""
    inputs = request.inputs
    for name, dtype in request.dtypes.items():
        inputs[name] = np.array(inputs[name])
        if torch:
            inputs[name] = torch.from_numpy(inputs[name]).to(getattr(torch, dtype)).to(request.device)
    if torch is None:
        return inputs, None
    names = list(inputs)
    leaf = inputs[names[0]].requires_grad_(request.gradient)
    if request.gradient:
        inputs[names[0]] = leaf.clone()
    if request.layout in VIEWS:
        position, lay_out = VIEWS[request.layout]
        inputs[names[position]] = lay_out(inputs[names[position]])
    if request.gradient:
        inputs[names[0]].retain_grad()  # for a kernel that calls backward itself
    return inputs, leaf


def _dirty(torch: ModuleType | None, request: Request) -> None:
    """Fill and free blocks of the sizes that a kernel is likely to allocate next."""
    shape = next(iter(request.arguments.values())).shape
    sizes = [int(np.prod(shape)), int(np.prod(shape[:-1])), *shape] + [2**power for power in range(2, 14)]
    blocks = [np.full(size, request.dirt, np.float32) for size in sizes for _ in range(8)]
    if torch:
        blocks += [torch.full((size,), request.dirt).to(request.device) for size in sizes for _ in range(8)]


def _outputs(torch: ModuleType | None, returned: Any) -> list[Any]:
    """What was returned, as a list of outputs. A list of numbers is one output: the losses."""
    if not isinstance(returned, (tuple, list)) or not returned:
        return [returned]
    items = [item for item in returned if item is not None] or [None]
    if not all(isinstance(item, (int, float)) or getattr(item, "shape", None) == () for item in items):
        return items
    if torch and all(map(torch.is_tensor, items)):
        return [torch.stack(items)]
    return [[float(item) for item in items]]  # type: ignore[arg-type]


def _differentiate(
    outputs: list[Any], leaf: Tensor | None, weights: tuple[float, ...] | None
) -> tuple[list[Any], tuple[float, ...] | None]:
    """A lone loss with its gradient, and the upstream weights that backward got. Other outputs stay as they are."""
    loss = outputs[0]
    if len(outputs) > 1 or leaf is None or not (leaf.requires_grad and getattr(loss, "requires_grad", False)):
        return outputs, None
    import torch

    if weights is not None and loss.dim() == 0:
        weights = (weights[0],) * len(weights)
    if weights is not None and loss.numel() not in (1, len(weights)):
        weights = None
    upstream = torch.tensor(weights[: loss.numel()] if weights else [1.0] * loss.numel(), dtype=loss.dtype)
    (grad,) = torch.autograd.grad(loss, leaf, upstream.reshape(loss.shape).to(loss.device), allow_unused=True)
    return ([loss], None) if grad is None else ([loss, grad], weights)


def _graph(loss: object) -> list[str]:
    """The names of the autograd nodes nearest to the loss."""
    root = getattr(loss, "grad_fn", None)
    nodes = [] if root is None else [root]
    for node in nodes:
        if len(nodes) < 200:
            nodes += [child for child, _ in node.next_functions if child is not None and child not in nodes]
    return [node.name() for node in nodes]


def _route(routes: dict[str, str], names: list[str]) -> str:
    """Which of torch's kernels show among these autograd nodes or profiler events."""
    return "+".join(kind for pattern, kind in routes.items() if any(re.fullmatch(pattern, name) for name in names))


def _array(output: Any) -> tuple[Array, str]:
    """An output on the CPU, halves widened, and the name of the dtype that it had."""
    dtype = re.sub(r"^torch\.|<dtype: '|'>", "", str(getattr(output, "dtype", "float64")))
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = (output.float() if dtype == "bfloat16" else output).numpy()
    array = np.asarray(output, np.float32 if dtype in ("float16", "bfloat16") else None)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"got {type(output).__name__}")
    return array, dtype


def _changed(given: object, now: object) -> bool:
    if not isinstance(given, np.ndarray):
        return False
    array, _ = _array(now)
    return not (np.array_equal(given, array) or np.array_equal(given, array, equal_nan=True))
