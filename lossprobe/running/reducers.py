"""How to rebuild, in a child, what a notebook's cell may hold and cloudpickle cannot send."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import io
import marshal
import pkgutil
import sys
import types
from pathlib import Path
from typing import Any

from ..core.kernel import Kernel, load_file

_TRITON_OPTIONS = "version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline"


def extension_file(name: str) -> str:
    """The shared library of a loaded extension module. `cpp_extension.load` may keep it out of sys.modules."""
    files = [getattr(sys.modules.get(name), "__file__", None) or "", *mapped_files()]
    return next((file for file in files if Path(file).name == f"{name}.so"), "")


def mapped_files() -> list[str]:
    """Those that this process has mapped into memory, on Linux."""
    maps = Path("/proc/self/maps")
    return list({line.split(None, 5)[-1]: 0 for line in maps.read_text().splitlines()}) if maps.exists() else []


def attribute(module: str, file: str, name: str) -> Kernel:
    """Of the module in that file."""
    return getattr(load_file(module, file), name)


def reduce(thing: Any) -> tuple[Any, ...] | None:
    """A function and its arguments, as `__reduce__` gives them. None for what cloudpickle is left to send."""
    library = type(thing).__module__.partition(".")[0]
    if isinstance(thing, types.CodeType):  # cloudpickle drops the file's name, which a traceback needs
        return marshal.loads, (marshal.dumps(thing),)
    if isinstance(thing, types.ModuleType):
        if Path(str(vars(thing).get("__file__"))).name == f"{thing.__name__}.so":
            return load_file, (thing.__name__, thing.__file__)
        return None if type(thing) is types.ModuleType else (pkgutil.resolve_name, (thing.__name__,))  # as torch.ops
    if isinstance(thing, types.BuiltinFunctionType) and not isinstance(thing.__self__, types.ModuleType):
        return (
            (attribute, (thing.__module__, file, thing.__name__))
            if (file := extension_file(thing.__module__))
            else None
        )
    if isinstance(thing, functools._lru_cache_wrapper) and not is_importable(thing, thing.__wrapped__):
        return _cached, (thing.__wrapped__, thing.cache_parameters())
    if library == "triton" and inspect.isfunction(getattr(thing, "fn", None)):
        return _reduce_triton(thing)
    return _reduce_torch(thing, sys.modules["torch"]) if "torch" in sys.modules else None


def is_importable(wrapper: object, function: Any) -> bool:
    """Whether a child finds the wrapper under its function's name."""
    module = sys.modules.get(function.__module__)
    return function.__module__ != "__main__" and getattr(module, getattr(function, "__name__", ""), None) is wrapper


def _cached(function: Kernel, parameters: dict[str, Any]) -> Kernel:
    return functools.lru_cache(**parameters)(function)


def _reduce_triton(kernel: Any) -> tuple[Any, ...] | None:
    if is_importable(kernel, kernel.fn):
        return getattr, (sys.modules[kernel.fn.__module__], kernel.fn.__name__)
    if type(kernel).__name__ not in ("JITFunction", "InterpretedFunction"):
        return None
    kept = getattr(kernel, "kwargs", vars(kernel))  # the interpreter keeps them apart
    return _triton, (kernel.fn, {name: kept[name] for name in _TRITON_OPTIONS if name in kept})


def _triton(function: Kernel, options: dict[str, object]) -> Kernel:
    return importlib.import_module("triton").jit(function, **options)


def _reduce_torch(thing: Any, torch: Any) -> tuple[Any, ...] | None:
    """An op, TorchScript, or what `torch.compile` or `torch.compiler.disable` has made."""
    if isinstance(thing, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return pkgutil.resolve_name, (f"torch.ops.{thing}",)
    if isinstance(thing, (torch.jit.ScriptFunction, torch.jit.ScriptModule)):
        saved = thing.save_to_buffer()
        return (
            (_scripted, (saved,))
            if isinstance(thing, torch.nn.Module)
            else (_ScriptFunction, (saved, str(thing.schema)))
        )
    if isinstance(thing, torch.nn.Module) and vars(thing).get("_compiled_call_impl"):  # its own pickle drops that
        return _compiled_in_place, (copy.copy(thing), _compile_options(_context_of(thing._compiled_call_impl)))
    if isinstance(thing, torch.nn.Module) and "dynamo_ctx" in vars(thing):
        return _compiled, (thing._orig_mod, _compile_options(thing.dynamo_ctx))
    if inspect.isfunction(thing) and thing.__code__.co_filename.endswith("_dynamo/eval_frame.py"):
        original = vars(thing).get("_torchdynamo_orig_callable")
        if original and not is_importable(thing, original):
            return _compiled, (original, _compile_options(_context_of(thing)))
    return None


def _scripted(saved: bytes) -> Kernel:
    return importlib.import_module("torch").jit.load(io.BytesIO(saved))


class _ScriptFunction:
    """TorchScript saves a function as a module, without the defaults of its parameters."""

    def __init__(self, saved: bytes, schema: str) -> None:
        self._module, self.schema = _scripted(saved), sys.modules["torch"]._C.parse_schema(schema)

    def __call__(self, *given: object, **named: object) -> object:
        left = self.schema.arguments[len(given) :]
        return self._module(
            *given, **{each.name: each.default_value for each in left if each.has_default_value()} | named
        )


def _context_of(compiled: Kernel) -> Any:
    return dict(zip(compiled.__code__.co_freevars, compiled.__closure__ or ()))["self"].cell_contents


def _compile_options(context: Any) -> dict[str, object] | None:
    """The keywords of dynamo's `optimize`, from the chain of wrappers around the backend. None for `disable`."""
    if not context.callback:
        return None
    backend, is_whole = context.callback, False
    while not type(backend).__name__.startswith("_TorchCompile"):
        is_whole |= vars(backend).get("_one_graph", False)
        backend = vars(backend).get("_torchdynamo_orig_backend") or backend._torchdynamo_orig_callable  # its older name
    return {"backend": backend, "nopython": is_whole, "dynamic": backend.dynamic}


def _compiled(function: Kernel, options: dict[str, object] | None) -> Kernel:
    dynamo = importlib.import_module("torch._dynamo")
    return dynamo.optimize(**options)(function) if options else dynamo.disable(function)


def _compiled_in_place(module: Any, options: dict[str, object]) -> Kernel:
    module._compiled_call_impl = _compiled(module._call_impl, options)
    return module
