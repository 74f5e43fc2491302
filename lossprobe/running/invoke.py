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
from ..core.layouts import VIEWS, Layout, strided
from ..core.parameters import mismatch
from ..core.result import Result, Status
from ..core.signature import Signature, called, items_of
from ..core.usage import Usage
from .copies import Copies
from .devices import find_torch, selected, settle, synchronize
from .dirt import dirty
from .errors import ending, needs_detaching, rejected_option, result_of
from .outputs import as_array, as_tensor, from_dlpack, item, listed, needs_dlpack

if TYPE_CHECKING:
    from torch import Tensor

    from ..core.arrays import Array


@dataclass(frozen=True)
class Request:
    """All that is needed to call a kernel once, as plain data that another environment can read."""

    arguments: dict[str, Any]  # as documented; a gradient is taken with respect to the first
    variants: dict[str, Any]  # by keyword
    dtypes: dict[str, str]  # of the tensors among both
    signature: Signature
    device: str
    gradient: bool
    options: dict[str, object] = field(default_factory=dict)
    layout: Layout = Layout.CONTIGUOUS
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the user's own, each followed by its offset
    weights: tuple[float, ...] | None = None
    routes: dict[str, str] = field(default_factory=dict)
    profile: bool = False  # look for the route with the profiler too
    warmup: int = 0
    dirt: float | None = None  # left in freed memory before the call
    copies: Copies | None = None
    usage: Usage = Usage.ALONE
    batch_axes: dict[str, int] = field(default_factory=dict)  # of the inputs that have one
    loss_only: bool = False  # what it hands back for a gradient may be a placeholder, and is dropped
    no_grad: bool = False  # unless a gradient is asked for, it runs under torch.no_grad(), as in validation and serving
    objective: Kernel | None = None  # of the outputs. If it is given, a second call takes its gradient

    @property
    def other(self) -> Request:
        """For the other batch of a `Usage`."""
        scores, arguments = next(iter(self.arguments)), dict(self.arguments)
        for name in arguments.keys() & self.batch_axes.keys():
            arguments[name] = np.flip(arguments[name], self.batch_axes[name])
        arguments[scores] = np.flip(arguments[scores], -1)
        return replace(self, arguments=arguments, usage=Usage.ALONE, profile=False, dirt=None, objective=None)

    @property
    def inputs(self) -> dict[str, Any]:
        return {**self.arguments, **self.variants}

    @property
    def by_keyword(self) -> dict[str, str]:
        """The kernel's name for each variant that has no place among its arguments."""
        return {name: self.signature.keyword(name) for name in self.variants if name not in self.signature.arguments}

    def passed(self, inputs: dict[str, Any], apply: Kernel = called) -> dict[str, Any]:
        """The inputs in the kernel's own forms. The layout comes last, since translating would erase it.

        A reproducer is written by this function and by `call` too, with source text in place of tensors.
        """
        passed = self.signature.translated(inputs, apply)
        for name, strides in self.strides.items():
            passed[name] = apply(strided, passed[name], *strides)
        if self.layout in VIEWS:
            position, lay_out = VIEWS[self.layout]
            name = list(inputs)[position]
            passed[name] = apply(lay_out, passed[name])
        return passed

    def call(self, kernel: Kernel, passed: dict[str, Any], apply: Kernel = called) -> Any:
        """What the kernel returns for those."""
        variants = {theirs: passed[ours] for ours, theirs in self.by_keyword.items()}
        return self.signature.call(kernel, passed, {**self.options, **variants}, apply)


def invoke(kernel: Kernel, request: Request) -> Result:
    """Call the kernel, and differentiate a lone loss. Whatever it raises or returns becomes a `Result`.

    An objective's gradient gets a call of its own, since a kernel may take another path when it is trained.
    """
    if problem := mismatch(kernel, request.signature, [*request.by_keyword.values(), *request.options]):
        return Result(Status.UNAVAILABLE, problem)
    result = _call_catching_errors(kernel, request)
    if not (request.objective and find_torch() and result.status is Status.ANSWERED):
        return result
    training = replace(_call_catching_errors(kernel, replace(request, gradient=True, warmup=0)), trained=True)
    if training.status in (Status.REFUSED, Status.UNAVAILABLE):
        return result.with_error_of(training)
    return replace(result, training=training) if training.status is Status.ANSWERED else training


def _call_catching_errors(kernel: Kernel, request: Request) -> Result:
    """The result of one call, whatever it raises. It says so if a gradient was asked for and none came."""
    try:
        try:
            result = _call(kernel, request)
        except Exception as error:
            if not (request.gradient and needs_detaching(error)):
                raise
            result = _call(kernel, replace(request, gradient=False))
    except (Exception, SystemExit) as error:
        rejected = rejected_option(error, [*request.variants, *request.options])
        return replace(result_of(error, request.device), rejected=rejected)
    has_gradient = result.gradient is not None if request.objective else len(result.outputs) > 1
    if request.gradient and not (has_gradient or result.error):
        return replace(result, no_gradient="its output has no autograd graph")
    return result


def _call(kernel: Kernel, request: Request) -> Result:
    torch, signature = find_torch(), request.signature
    if (signature.steps or signature.buffers) and not torch:
        raise ImportError("this signature needs torch in the kernel's environment")
    if request.usage is Usage.AFTER_ANOTHER:
        with contextlib.suppress(Exception):  # it may refuse that one, as for its order
            _call(kernel, request.other)
    for _ in range(request.warmup + 1):
        with contextlib.ExitStack() as stack:
            if torch:
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.set_grad_enabled(request.gradient or not request.no_grad))
            stack.enter_context(selected(request.device))
            inputs, leaf = _fresh_inputs(torch, request)
            passed = request.passed(inputs) if torch else inputs
            if torch and request.gradient:
                passed[next(iter(inputs))].retain_grad()  # for a kernel that calls backward itself
            before = _contents(request, passed)
            if request.dirt is not None:
                name, scores = next(iter(request.arguments.items()))
                dirty(torch, request.device, scores, request.dtypes[name], request.dirt)
            watching = torch.autograd.profiler.profile() if torch and request.profile else contextlib.nullcontext()
            with watching as profiler:
                synchronize(request.device)
                started = time.perf_counter()
                everything = request.call(kernel, passed)
                returned = listed(torch, signature.picked(everything))
                if request.loss_only:
                    returned = returned[:1]
                if request.usage is Usage.INTERLEAVED and torch:
                    returned = _across_another_forward(torch, kernel, request.other, returned)
                outputs, weights, gradient, raised = returned, None, None, None
                try:
                    if request.usage is Usage.TWICE:
                        _differentiate(returned, leaf, (2.0,) * int(np.prod(np.shape(returned[0]))), keep_graph=True)
                    outputs, weights = _differentiate(returned, leaf, request.weights)
                    gradient = _of_objective(request, returned, inputs, leaf)
                except Exception as error:  # the forward pass can still be judged
                    raised = result_of(error, request.device)
                    if raised.status is not Status.REFUSED:
                        return raised
                synchronize(request.device)
                seconds = time.perf_counter() - started
            settle(request.device)
    events = [event.name for event in profiler.function_events] if profiler else []
    in_graph = route_among(request.routes, _graph(returned[0])) if request.routes else ""
    route = in_graph or route_among(request.routes, events)
    result = Result(
        weights=weights,
        gradient=None if gradient is None else as_array(gradient),
        options=request.options,
        items=tuple(map(item, items_of(everything))),
        mutated=tuple(name for name in before if _changed(before[name], passed[name])),
        route=route,
        hidden=route != in_graph,
        seconds=seconds,
        detached=not request.gradient and request.usage is not Usage.NO_GRADIENT,
    )
    if raised:
        result = result.with_error_of(raised)
    try:
        if any(map(needs_dlpack, outputs)):
            result, outputs = replace(result, dlpack=True), list(map(from_dlpack, outputs))
        if len(returned) > 1 and signature.converts_outputs:
            result, outputs = replace(result, restored=True), _restored(signature, outputs, inputs)
        return _with_outputs(result, outputs, request.copies)
    except (TypeError, ValueError) as error:
        return Result(Status.UNREADABLE, f"it did not return tensors or arrays: {error}", items=result.items)


def _across_another_forward(torch: ModuleType, kernel: Kernel, other: Request, returned: list[Any]) -> list[Any]:
    """Only a backward pass that is still to come has to survive it. An output may live in a buffer that is reused."""
    if len(returned) > 1 or not getattr(returned[0], "requires_grad", False):
        return returned
    loss = returned[0].clone()
    with contextlib.suppress(Exception):
        other.call(kernel, other.passed(_fresh_inputs(torch, other)[0]))
    return [loss]


def _restored(signature: Signature, outputs: list[Any], inputs: dict[str, Any]) -> list[Any]:
    """Outputs whose shapes do not allow it stay as they are, for the judge to say so."""
    tensors = list(map(as_tensor, outputs))
    try:
        return list(signature.restored(tensors, inputs))
    except (IndexError, RuntimeError) as error:
        if ending(error, "cpu")[0] is Status.OUT_OF_MEMORY:
            raise
        return outputs


def _with_outputs(result: Result, outputs: list[Any], copies: Copies | None) -> Result:
    """Of many copies, only a few leave the device."""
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
        inputs[name] = np.array(inputs[name], dtype if "int" in dtype and not torch else None)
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
    return inputs, leaf


def _contents(request: Request, passed: dict[str, Any]) -> dict[str, Array]:
    """What each tensor holds before the call. Many copies are too large to keep."""
    if request.copies:
        return {}
    translated = {step.reads[0] for step in request.signature.steps}
    given = request.inputs
    return {name: as_array(passed[name])[0].copy() if name in translated else given[name] for name in request.dtypes}


def _differentiate(
    outputs: list[Any], leaf: Tensor | None, weights: tuple[float, ...] | None, keep_graph: bool = False
) -> tuple[list[Any], tuple[float, ...] | None]:
    """A lone loss with its gradient, and the upstream weights that backward got. Other outputs stay as they are."""
    loss = outputs[0]
    if len(outputs) > 1 or leaf is None or not (leaf.requires_grad and getattr(loss, "requires_grad", False)):
        return outputs, None
    import torch

    if weights is not None and loss.numel() == 1:
        weights = (weights[0],) * len(weights)
    if weights is not None and loss.numel() not in (1, len(weights)):
        weights = None
    total = loss.sum()  # its upstream gradient has a stride of 0, as in training. For grad_outputs, torch imports sympy
    if weights:
        upstream = torch.tensor(weights[: loss.numel()], dtype=loss.dtype, device="cpu")
        total = (loss * upstream.reshape(loss.shape).to(loss.device)).sum()
    (grad,) = torch.autograd.grad(total, leaf, retain_graph=keep_graph, allow_unused=True)
    return ([loss], None) if grad is None else ([loss, grad], weights)


def _of_objective(request: Request, returned: list[Any], inputs: dict[str, Any], leaf: Tensor | None) -> Tensor | None:
    """None if the outputs have no graph that leads to the input, or have shapes that the judge will object to."""
    if not (
        request.objective and request.gradient and leaf is not None and getattr(returned[0], "requires_grad", False)
    ):
        return None
    import torch

    try:
        tensors = [each if torch.is_tensor(each) else as_tensor(each) for each in returned]
        total = request.objective(*request.signature.restored(tensors, inputs))
    except (IndexError, RuntimeError, TypeError, ValueError):
        return None
    return torch.autograd.grad(total, leaf, allow_unused=True)[0]


def _graph(loss: object) -> list[str]:
    """The names of the autograd nodes nearest to the loss."""
    root = getattr(loss, "grad_fn", None)
    nodes = [] if root is None else [root]
    for node in nodes:
        if len(nodes) < 200:
            nodes += [child for child, _ in node.next_functions if child is not None and child not in nodes]
    return [node.name() for node in nodes]


def route_among(routes: dict[str, str], names: list[str]) -> str:
    """Which of torch's kernels show among these autograd nodes or profiler events."""
    return "+".join(kind for pattern, kind in routes.items() if any(re.fullmatch(pattern, name) for name in names))


def _changed(given: Array, now: object) -> bool:
    array, _ = as_array(now)
    return not (np.array_equal(given, array) or np.array_equal(given, array, equal_nan=True))
