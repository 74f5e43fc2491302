"""Reading the notebook's cells, or the script, for what they have done to imported modules and to torch's ops."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_NOT_PATCHED = {"__main__", "lossprobe", *getattr(sys, "stdlib_module_names", ())}


def variables() -> dict[str, Any]:
    """The notebook's or the script's."""
    return vars(sys.modules["__main__"])


def patches() -> list[tuple[object, str, object]]:
    """Each attribute of an imported module or class that a cell assigns to, with its owner and its value now."""
    found = {}
    for target in (each for cell in _cells() for each in _assigned(cell)):
        path, _, name = target.rpartition(".")
        with contextlib.suppress(Exception):  # it may be gone, or refuse to be read
            owner = _resolved(path)
            home = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
            is_setting = home.startswith("torch.backends")  # those travel as settings, in an order that matters
            if isinstance(owner, (ModuleType, type)) and home.partition(".")[0] not in _NOT_PATCHED and not is_setting:
                found[target] = (
                    owner,
                    name,
                    inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name),
                )
    return list(found.values())


def registering_statements(op: str) -> tuple[str, bool]:
    """The top-level statements that give the op's name to `torch.library`, and whether they define it.

    Those before the last cell that defines it are left out, since cells get edited and run again.
    """
    is_named = re.compile(rf"['\"]({op}|{op.partition('::')[2]})['\"(.]").search
    kept: list[str] = []
    bound_later: set[str] = set()
    for cell in reversed(_cells()):
        for statement in reversed(_parsed(cell).body):
            calls = list(_library_calls(statement))
            if any(is_named(ast.unparse(call)) for call in calls):
                if again := _names(calls, ast.Load) & bound_later:
                    raise ValueError(f"`{min(again)}` has been set again since it was used to register the op {op}")
                kept.insert(0, ast.unparse(statement))
            bound_later |= (
                {statement.name} if isinstance(statement, ast.FunctionDef) else _names([statement], ast.Store)
            )
        if any("define(" in each for each in kept):
            return "\n".join(kept), True
    return "\n".join(kept), False


def _cells() -> list[str]:
    try:
        cells = variables().get("In") if "get_ipython" in variables() else None
        return cells or [inspect.getsource(sys.modules["__main__"])]
    except (OSError, TypeError):  # as with `python -c`
        return []


@functools.lru_cache(None)
def _parsed(cell: str) -> ast.Module:
    try:
        return ast.parse(cell)
    except SyntaxError:
        return ast.Module([], [])


def _resolved(path: str) -> Any:
    """What a dotted name stands for now, or None. Nothing is called."""
    first, *rest = path.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), rest, variables().get(first))


def _assigned(cell: str) -> Iterator[str]:
    """The dotted names in `a.b = …` and `setattr(a, "b", …)`; and in `a.b[key] = …`, if that is a plain dict."""
    for node in ast.walk(_parsed(cell)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield ast.unparse(node)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if type(_resolved(ast.unparse(node.value))) is dict:
                yield ast.unparse(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr" and len(node.args) == 3:
            yield f"{ast.unparse(node.args[0])}.{getattr(node.args[1], 'value', '')}"


def _library_calls(statement: ast.stmt) -> Iterator[ast.Call]:
    """Its calls of `torch.library`, also as a decorator, or under `if` or `try`."""
    is_definition = isinstance(statement, (ast.FunctionDef, ast.ClassDef))
    parts: list[Any] = getattr(statement, "decorator_list", []) if is_definition else [statement]
    for node in (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call)):
        if getattr(_resolved(ast.unparse(node.func)), "__module__", "") == "torch.library":
            yield node


def _names(nodes: list[Any], context: type) -> set[str]:
    walked = (each for node in nodes for each in ast.walk(node))
    return {each.id for each in walked if isinstance(each, ast.Name) and isinstance(each.ctx, context)}
