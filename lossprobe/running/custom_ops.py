"""Registering in a child the torch ops that a kernel names, in the way that the parent got them.

An op comes from `torch.library.custom_op` in a cell, from other calls of `torch.library` in a cell, or from an import.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import mmap
import re
import sys
from dataclasses import dataclass
from typing import Any

from . import cells
from .reducers import is_importable, mapped_files


def ops_among(words: set[str]) -> list[str]:
    """Each op that code with these words may call by name; of torch's own, those that a cell has overridden."""
    if not (torch := sys.modules.get("torch")):
        return []
    names = [name.partition(".")[0].split("::") for name in torch._C._dispatch_get_all_op_names()]
    spaces = words - {"aten"}
    ops = {(space, name) for space, name in names if space in spaces and (name in words or "getattr" in words)}
    for library in cells.variables().values():
        if isinstance(library, torch.library.Library) and library.ns == "aten":
            ops |= {("aten", re.split("[/.]", key)[1]) for key in library._op_impls}
    return sorted(map("::".join, ops))


def registration(op: str) -> list[object]:
    """Steps whose pickles register this op when they are loaded, and raise if it then lacks one of its kernels."""
    definition = sys.modules["torch"]._library.custom_ops.OPDEFS.get(op)
    keys, steps = _dispatch_keys(op), list[object]()
    if definition:  # `triton_op` keeps the user's function as the second of these
        is_defined_here = _any_from_a_cell([definition._init_fn, definition._abstract_fn])
        steps += [definition] if _any_from_a_cell(_functions_of(definition)) else []
    else:
        statements, is_defined_here = cells.registering_statements(op)
        names = {node.id for node in ast.walk(ast.parse(statements)) if isinstance(node, ast.Name)}
        steps.append(
            Step(exec, (statements, {name: cells.variables()[name] for name in names & cells.variables().keys()}))
        )
    imports = [] if is_defined_here else [Step(_import_registrars, (op, keys, _module_files()))]
    return [*imports, *steps, Step(_require, (op, keys))]


def reduce_op(thing: Any) -> tuple[Any, ...] | None:
    """As `reduce`, for a `torch.library.Library` and for what `custom_op` returns."""
    if not type(thing).__module__.startswith("torch."):
        return None
    if type(thing).__name__ == "Library":
        return _library, (thing.ns, "FRAGMENT" if thing.kind == "DEF" else thing.kind, thing.dispatch_key)
    if type(thing).__name__ != "CustomOpDef":
        return None
    if is_importable(thing, thing._init_fn) and not _any_from_a_cell(_functions_of(thing)):
        return getattr, (sys.modules[thing._init_fn.__module__], thing._init_fn.__name__)
    state = _kernels_of(thing), thing._abstract_fn, thing._backward_fn, thing._setup_context_fn
    return _custom_op, (thing._namespace, thing._name, thing._schema, thing._init_fn), state, None, None, _complete


def _kernels_of(op: Any) -> dict[str | None, Any]:
    wrappers = op._backend_fns.items()
    return {device: inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"] for device, wrapper in wrappers}


def _functions_of(op: Any) -> list[object]:
    return [*_kernels_of(op).values(), op._abstract_fn, op._backward_fn, op._setup_context_fn]


def _any_from_a_cell(functions: list[Any]) -> bool:
    return any(getattr(each, "__module__", "") == "__main__" for each in functions)


@dataclass(frozen=True)
class Step:
    """A call that is made when its pickle is loaded."""

    function: Any
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


_KEPT: list[object] = []  # torch forgets an op when the object that registered it is collected


def _library(*arguments: str) -> object:
    _KEPT.append(library := importlib.import_module("torch").library.Library(*arguments))
    return library


def _custom_op(namespace: str, name: str, schema: str, function: Any) -> object:
    custom_ops = importlib.import_module("torch._library.custom_ops")
    _KEPT.append(
        op := custom_ops.OPDEFS.get(f"{namespace}::{name}") or custom_ops.CustomOpDef(namespace, name, schema, function)
    )
    return op


def _complete(op: Any, state: tuple[Any, ...]) -> None:
    """These come after the op itself, since a backward function may call it."""
    kernels, fake, backward, setup_context = state
    for device, kernel in kernels.items():
        op.register_kernel(device, kernel)
    if fake:
        op.register_fake(fake)
    if backward:
        op.register_autograd(backward, setup_context=setup_context)


def _module_files() -> dict[str, str]:
    """The name of the module in each file; "" for an extension that was built here, and is not in sys.modules."""
    system = "/usr/", "/lib", sys.prefix, sys.base_prefix
    files = {file: "" for file in mapped_files() if file.endswith(".so") and not file.startswith(system)}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and name.partition(".")[0] not in ("__main__", "__mp_main__", "lossprobe"):
            files[file] = name
    return files


def _dispatch_keys(op: str) -> set[str]:
    """The "schema" of the op, and the keys of its kernels, such as "CPU" and "Autograd"."""
    dump = importlib.import_module("torch")._C._dispatch_dump(op)
    return set(re.findall(r"(?m)^(schema|[A-Z]\w+)", dump)) - {"Meta"}


def _import_registrars(op: str, keys: set[str], files: dict[str, str]) -> None:
    """Import those of the parent's modules that name the op: with its namespace, or if none defines it, without."""
    torch, (namespace, name) = importlib.import_module("torch"), op.split("::")
    for words in ((name, namespace), (name, "torch")):
        for file, module in files.items() if keys - _dispatch_keys(op) or not keys else ():
            with contextlib.suppress(Exception):
                if module not in sys.modules and _holds(file, words):
                    importlib.import_module(module) if module else torch.ops.load_library(file)
        if hasattr(getattr(torch.ops, namespace), name):
            return


def _require(op: str, keys: set[str]) -> None:
    if missing := keys - _dispatch_keys(op):
        raise ImportError(
            f"what registered {op} for {min(missing)} was not found; register it in a file, and import that"
        )


def _holds(file: str, words: tuple[str, ...]) -> bool:
    with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(word.encode()) >= 0 for word in words)
