"""What Python can tell of a kernel without calling it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from dataclasses import dataclass, field
from typing import Any

from .kernel import Kernel
from .signature import Signature


@dataclass(frozen=True)
class Parameter:
    """One of a function's parameters."""

    name: str
    by_position: bool
    by_name: bool
    default: str  # the name of its default's type, or "" if it has none


@dataclass(frozen=True)
class Parameters:
    """Those of a function, a torch op or a module's `forward`. The defaults are for one that has no signature."""

    listed: tuple[Parameter, ...] = ()
    more_by_position: bool = True
    more_by_name: bool = True
    attributes: dict[str, object] = field(default_factory=dict)  # a module's numbers, flags and words, or a partial's
    bound: tuple[str, ...] = ()  # the keywords of a partial
    vectors: tuple[str, ...] = ()  # a module's tensors that have one long axis, and are not all 0
    has_matrix: bool = False  # it is a module with a weight matrix, as of a linear layer
    device: str = ""  # of a module's tensors
    is_autograd_apply: bool = False  # the parameters are those of a `forward` that comes after its `ctx`

    @property
    def positional(self) -> list[Parameter]:
        return [each for each in self.listed if each.by_position]


def parameters_of(kernel: Kernel) -> Parameters:
    """A decorator's own parameters count, unless it only hands on *args."""
    try:
        found = _signature(kernel).parameters.values()
        if any(each.kind is each.VAR_POSITIONAL for each in found):
            found = _signature(kernel, follow_wrapped=True).parameters.values()
    except (TypeError, ValueError):  # compiled functions have none
        return Parameters()
    listed = [
        Parameter(
            each.name,
            by_position=each.kind is not each.KEYWORD_ONLY,
            by_name=each.kind is not each.POSITIONAL_ONLY,
            default="" if each.default is each.empty else type(each.default).__name__,
        )
        for each in found
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    bound = kernel.keywords if isinstance(kernel, functools.partial) else {}
    owner = getattr(kernel, "__self__", kernel)
    tensors = _tensors_of(getattr(owner, "func", owner))
    kept = {**getattr(owner, "__dict__", {}), **bound}
    return Parameters(
        tuple(listed),
        more_by_position=any(each.kind is each.VAR_POSITIONAL for each in found),
        more_by_name=any(each.kind is each.VAR_KEYWORD for each in found),
        attributes={name: value for name, value in kept.items() if type(value) in (int, bool, float, str)},
        bound=tuple(bound),
        vectors=tuple(name for name, tensor in tensors.items() if tensor.numel() in tensor.shape and tensor.any()),
        has_matrix=any(tensor.dim() == 2 for tensor in tensors.values()),
        device=next((str(tensor.device) for tensor in tensors.values() if tensor.dim()), ""),
        is_autograd_apply=_forward_with_context(kernel) is not None,
    )


def _tensors_of(module: Any) -> dict[str, Any]:
    """A module's parameters, buffers and other tensors, by name."""
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):  # no module, or its tensors have no values yet
        held = [*module.named_parameters(), *module.named_buffers()]
        held += [(name, value) for name, value in vars(module).items() if hasattr(value, "is_meta")]
        return {name: tensor for name, tensor in held if tensor.numel() and not tensor.is_meta}
    return {}


def mismatch(kernel: Kernel, signature: Signature, keywords: list[str]) -> str:
    """Why the kernel cannot be called in this way and with these keywords, or "" if it can."""
    try:
        own = _signature(kernel)
    except (TypeError, ValueError):
        return ""
    named = [*signature.by_name.values(), *keywords]
    try:
        own.bind(*signature.positional, **dict.fromkeys(named))
    except TypeError:
        wanted = f"({', '.join(signature.positional)}) by position"
        if named:
            wanted += f" and ({', '.join(named)}) by name"
        takes = ", ".join(own.parameters)
        return f"a kernel must take the arguments {wanted}, but this one takes ({takes}); use lp.adapt or a wrapper"
    return ""


def _forward_with_context(kernel: Kernel) -> Kernel | None:
    """If the kernel is the `apply` of an autograd Function whose `forward` takes a `ctx` first: that `forward`."""
    owner: Any = getattr(kernel, "__self__", None)
    inherited = getattr(getattr(owner, "setup_context", None), "__module__", "") == "torch.autograd.function"
    return owner.forward if inherited and kernel.__name__ == "apply" else None


def _signature(kernel: Kernel, follow_wrapped: bool = False) -> inspect.Signature:
    """TorchScript has its parameters in a schema, and a registered op in that of its default overload."""
    if forward := _forward_with_context(kernel):
        return inspect.signature(functools.partial(forward, None))
    overload = getattr(kernel, "_opoverload", getattr(kernel, "default", kernel))
    function = getattr(kernel, "forward", kernel)
    schema: Any = getattr(overload, "_schema", getattr(function, "schema", None))
    if not hasattr(schema, "arguments"):
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    listed = []
    for each in schema.arguments[hasattr(function, "owner") :]:  # a method of TorchScript lists `self`
        default = each.default_value if each.has_default_value() else inspect.Parameter.empty
        listed.append(inspect.Parameter(each.name, kinds[each.kwarg_only], default=default))
    return inspect.Signature(listed)
