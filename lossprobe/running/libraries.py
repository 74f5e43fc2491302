"""Which installed libraries a kernel is, or calls, so that a report can give their versions."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_OF_NO_INTEREST = {"torch", "lossprobe", "builtins", *getattr(sys, "stdlib_module_names", ())}  # or always told


def versions_behind(kernel: object) -> dict[str, str]:
    """By distribution. The user's own code is followed until it reaches an installed package."""
    found: dict[str, str] = {}
    waiting, seen = [kernel], {}
    for thing in waiting:
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        with contextlib.suppress(Exception):  # lazy modules and proxies can raise anything when they are looked at
            package = _package_of(thing)
            waiting += _held_by(thing)
            if package in _OF_NO_INTEREST:
                continue
            if installed := _versions_of(package):
                found.update(installed)
            else:
                waiting += _named_by(thing)
    return found


@functools.lru_cache
def _installed_as(package: str, folder: str) -> dict[str, str]:
    """The distributions that put this package into that folder. A package's own `__version__` can lag behind."""
    beside = [*importlib.metadata.distributions(name=package, path=[folder])]
    beside = beside or [*importlib.metadata.distributions(path=[folder])]
    owners = [each for each in beside if re.search(rf"(?m)^{package}[/.]", each.read_text("RECORD") or "")]
    if not owners:  # an editable install leaves its files where they are
        named = importlib.metadata.distributions(name=package)
        owners = [each for each in named if '"editable": true' in (each.read_text("direct_url.json") or "")]
    return {each.metadata["Name"]: each.version for each in owners}


def _versions_of(package: str) -> dict[str, str]:
    """Nothing for the user's own code, even under the name of something installed."""
    spec = None if package == "__main__" else importlib.util.find_spec(package)
    if spec is None:
        return {}
    return _installed_as(package, os.path.dirname(next(iter(spec.submodule_search_locations or [spec.origin or ""]))))


def _package_of(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(name or "builtins").partition(".")[0]


def _held_by(thing: Any) -> list[object]:
    """What a wrapper wraps, whoever wrote the wrapper."""
    if isinstance(thing, functools.partial):
        return [thing.func, *filter(callable, [*thing.args, *thing.keywords.values()])]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, (ModuleType, type)) or not callable(thing):
        return []
    own = getattr(thing, "__dict__", {})
    return list(filter(callable, [*own.values(), *own.get("_modules", {}).values()]))


def _named_by(thing: object) -> Iterator[object]:
    """What a function's code mentions, and the functions of a module, a class or an object."""
    if isinstance(thing, FunctionType):
        yield from _mentioned(thing.__code__, thing.__globals__)
        yield from (cell.cell_contents for cell in thing.__closure__ or ())
    elif isinstance(thing, (ModuleType, type)):
        members = [getattr(each, "__func__", each) for each in vars(thing).values() if _is_code(each)]
        yield from [*members, *getattr(thing, "__bases__", ())]
    else:
        yield type(thing)


def _is_code(member: object) -> bool:
    return isinstance(member, (FunctionType, staticmethod, classmethod, type))


def _mentioned(code: CodeType, namespace: dict[str, object]) -> Iterator[object]:
    """Its globals, and an empty module for each that it imports, since that may not have been imported yet."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield ModuleType(instruction.argval)
        elif instruction.opname == "LOAD_GLOBAL":
            yield namespace.get(instruction.argval)
        elif isinstance(instruction.argval, CodeType):
            yield from _mentioned(instruction.argval, namespace)
