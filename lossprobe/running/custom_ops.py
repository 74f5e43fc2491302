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

from .reducers import mapped_files


def ops_among(words: set[str]) -> list[str]:
    """Each op, other than torch's own, whose namespace and name are both among these."""
    torch = sys.modules.get("torch")
    names = (name.partition(".")[0] for name in (torch._C._dispatch_get_all_op_names() if torch else ()))
    return sorted({name for name in names if words.issuperset(name.split("::")) and not name.startswith("aten::")})


def registration(op: str) -> object:
    """Something whose pickle registers this op when it is loaded."""
    definition = sys.modules["torch"]._library.custom_ops.OPDEFS.get(op)
    if definition:
        functions = definition._init_fn, definition._abstract_fn  # `triton_op` keeps the user's as the second
        if any(getattr(each, "__module__", "") == "__main__" for each in functions):
            return definition
    elif statements := _registering_statements(op):
        variables = vars(sys.modules["__main__"])
        names = {node.id for node in ast.walk(ast.parse(statements)) if isinstance(node, ast.Name)}
        return _Call(exec, (statements, {name: variables[name] for name in names & variables.keys()}))
    return _Call(_import_registrars, (op, _module_files()))


def reduce_op(thing: Any) -> tuple[Any, ...] | None:
    """As `reduce`, for a `torch.library.Library` and for what `custom_op` returns."""
    if not type(thing).__module__.startswith("torch."):
        return None
    if type(thing).__name__ == "Library":
        return _library, (thing.ns, "FRAGMENT" if thing.kind == "DEF" else thing.kind, thing.dispatch_key)
    if type(thing).__name__ != "CustomOpDef":
        return None
    kernels = {
        device: inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]
        for device, wrapper in thing._backend_fns.items()
    }
    state = kernels, thing._abstract_fn, thing._backward_fn, thing._setup_context_fn
    return _custom_op, (thing._namespace, thing._name, thing._schema, thing._init_fn), state, None, None, _complete


@dataclass(frozen=True)
class _Call:
    """It is made when its pickle is loaded."""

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


def _registering_statements(op: str) -> str:
    """The notebook's or script's top-level statements that give the op's name to `torch.library`.

    Those before the last cell that defines the op are left out, since cells get edited and run again.
    """
    main = sys.modules["__main__"]
    kept: list[str] = []
    try:
        cells = vars(main).get("In") or [inspect.getsource(main)]
    except (OSError, TypeError):  # as with `python -c`
        return ""
    is_named = re.compile(rf"['\"]({op}|{op.partition('::')[2]})['\"(.]").search
    for cell in reversed(cells):
        with contextlib.suppress(SyntaxError):
            nodes = [node for node in ast.parse(cell).body if _calls_torch_library(node, vars(main))]
            kept[:0] = found = list(filter(is_named, map(ast.unparse, nodes)))
            if any("define(" in statement for statement in found):
                return "\n".join(kept)
    return ""


def _calls_torch_library(statement: ast.stmt, variables: dict[str, object]) -> bool:
    """As an expression, an assignment or a decorator, also under `if` or `try`."""
    is_definition = isinstance(statement, (ast.FunctionDef, ast.ClassDef))
    parts: list[Any] = getattr(statement, "decorator_list", []) if is_definition else [statement]
    for node in (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call)):
        first, *rest = ast.unparse(node.func).split(".")
        callee = variables.get(first)
        for name in rest:
            callee = getattr(callee, name, None)
        if getattr(callee, "__module__", "") == "torch.library":
            return True
    return False


def _module_files() -> dict[str, str]:
    """The name of the module in each file; "" for an extension that was built here, and is not in sys.modules."""
    system = "/usr/", "/lib", sys.prefix, sys.base_prefix
    files = {file: "" for file in mapped_files() if file.endswith(".so") and not file.startswith(system)}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and name.partition(".")[0] not in ("__main__", "__mp_main__", "lossprobe"):
            files[file] = name
    return files


def _import_registrars(op: str, files: dict[str, str]) -> None:
    """Import those of the parent's modules that name the op: with its namespace, or if that fails, without."""
    torch, (namespace, name) = importlib.import_module("torch"), op.split("::")
    for words in ((name, namespace), (name, "torch")):
        if hasattr(getattr(torch.ops, namespace), name):
            return
        for file, module in files.items():
            with contextlib.suppress(Exception):
                if module not in sys.modules and _holds(file, words):
                    importlib.import_module(module) if module else torch.ops.load_library(file)
    if not hasattr(getattr(torch.ops, namespace), name):
        raise ImportError(f"what registered the op {op} was not found; register it in a file, and import that")


def _holds(file: str, words: tuple[str, ...]) -> bool:
    with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(word.encode()) >= 0 for word in words)
