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
from .copies import Copies
from .devices import find_torch, selected, settle, synchronize
from .dirt import dirty
from .errors import ending, needs_detaching, rejected_option
from .outputs import as_array, from_dlpack, listed, needs_dlpack
from .signatures import mismatch

if TYPE_CHECKING:
    from torch import Tensor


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
    copies: Copies | None = None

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
        except Exception as error:
            if not (request.gradient and needs_detaching(error)):
                raise
        return _call(kernel, replace(request, gradient=False))
    except (Exception, SystemExit) as error:
        status, message = ending(error, request.device)
        rejected = rejected_option(error, list(request.options))
        return Result(status, message, error=type(error).__name__, rejected=rejected)


def _call(kernel: Kernel, request: Request) -> Result:
    torch = find_torch()
    for _ in range(request.warmup + 1):
        with contextlib.ExitStack() as stack:
            if torch:
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.enable_grad())
            stack.enter_context(selected(request.device))
            inputs, leaf = _fresh_inputs(torch, request)
            arguments = [inputs[name] for name in request.arguments]
            variants = {name: inputs[name] for name in request.variants}
            if request.dirt is not None:
                name, scores = next(iter(request.arguments.items()))
                dirty(torch, request.device, scores, request.dtypes[name], request.dirt)
            watching = torch.autograd.profiler.profile() if torch and request.profile else contextlib.nullcontext()
            with watching as profiler:
                synchronize(request.device)
                started = time.perf_counter()
                returned = listed(torch, kernel(*arguments, **variants, **request.options))
                outputs, weights = _differentiate(returned, leaf, request.weights)
                synchronize(request.device)
                seconds = time.perf_counter() - started
            settle(request.device)
    events = [event.name for event in profiler.function_events] if profiler else []
    in_graph = _route(request.routes, _graph(returned[0])) if request.routes else ""
    route = in_graph or _route(request.routes, events)
    given = {} if request.copies else request.inputs
    result = Result(
        weights=weights,
        options=request.options,
        mutated=tuple(name for name in given if _changed(given[name], inputs[name])),
        route=route,
        hidden=route != in_graph,
        seconds=seconds,
        detached=not request.gradient,
    )
    try:
        return _with_outputs(result, outputs, request.copies)
    except (TypeError, ValueError) as error:
        return Result(Status.UNREADABLE, f"it did not return tensors or arrays: {error}")


def _with_outputs(result: Result, outputs: list[Any], copies: Copies | None) -> Result:
    """Of many copies, only a few leave the device."""
    if any(map(needs_dlpack, outputs)):
        result, outputs = replace(result, dlpack=True), list(map(from_dlpack, outputs))
    if copies is None:
        arrays, dtypes = zip(*map(as_array, outputs))
        return replace(result, outputs=arrays, dtypes=dtypes)
    if problem := copies.misfit(outputs):
        return Result(Status.UNREADABLE, problem)
    first, *others = (
        _with_outputs(replace(result, copy=copy), copies.cut(outputs, copy), None) for copy in copies.telling(outputs)
    )
    return replace(first, other_copies=tuple(others))


def _fresh_inputs(torch: ModuleType | None, request: Request) -> tuple[dict[str, Any], Tensor | None]:
    """Copies on the device, and the leaf under the first. That one is no leaf itself, so that it can be written to."""
    inputs = request.inputs
    for name, dtype in request.dtypes.items():
        inputs[name] = np.array(inputs[name])
        if torch:
            inputs[name] = torch.from_numpy(inputs[name]).to(getattr(torch, dtype)).to(request.device)
        if request.copies:
            inputs[name] = request.copies.repeat(name, inputs[name])
    if torch is None:
        return inputs, None
    names = list(inputs)
    leaf = inputs[names[0]].requires_grad_(request.gradient)
    if request.gradient and not request.copies:  # there, a clone would cost gigabytes
        inputs[names[0]] = leaf.clone()
    if request.layout in VIEWS:
        position, lay_out = VIEWS[request.layout]
        inputs[names[position]] = lay_out(inputs[names[position]])
    if request.gradient:
        inputs[names[0]].retain_grad()  # for a kernel that calls backward itself
    return inputs, leaf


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


def _changed(given: object, now: object) -> bool:
    if not isinstance(given, np.ndarray):
        return False
    array, _ = as_array(now)
    return not (np.array_equal(given, array) or np.array_equal(given, array, equal_nan=True))
