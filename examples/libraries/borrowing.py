"""Running a little of an installed package without importing the rest, which would need a GPU or much else.

The code that runs is the package's own, read from where pip put it. No `__init__.py` above it runs, so nothing reports
usage; the variables below make sure of that.
"""

import ast
import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

os.environ.update(DO_NOT_TRACK="1", VLLM_NO_USAGE_STATS="1", HF_HUB_DISABLE_TELEMETRY="1")


def location(module: str) -> Path:
    """Of a module's file without its suffix, or of a package's folder."""
    package, *inner = module.split(".")
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"{package} is not installed")
    return Path(next(iter(spec.submodule_search_locations)), *inner)


def borrow(module: str, name: str, **stand_ins: object) -> ModuleType:
    """A module that holds `name`, and those top-level statements of its file that it needs, but for the stand-ins."""
    file = location(module).with_suffix(".py")
    statements = ast.parse(file.read_bytes()).body
    needed = {name, "annotations"}  # the latter keeps an import from __future__
    while True:
        kept = [each for each in statements if _defined(each) & (needed - stand_ins.keys())]
        used = {node.id for each in kept for node in ast.walk(each) if isinstance(node, ast.Name)}
        if used <= needed:
            break
        needed |= used
    borrowed = ModuleType(module)
    vars(borrowed).update(stand_ins, __file__=str(file))
    exec(compile(ast.Module(kept, []), file, "exec"), vars(borrowed))
    if not hasattr(borrowed, name):
        raise ImportError(f"this version of {module} has no {name}")
    return borrowed


def _defined(statement: ast.stmt) -> set[str]:
    """The names that it binds, unless it does so under a condition."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    return set()


@contextlib.contextmanager
def empty_parents(module: str) -> Iterator[None]:
    """Within the block this module can be imported, while the packages above it stay empty."""
    parts = module.split(".")
    parents = {".".join(parts[:depth]) for depth in range(1, len(parts))} - sys.modules.keys()
    for name, folder in {name: location(name) for name in parents}.items():
        sys.modules[name] = parent = ModuleType(name)
        parent.__path__ = [str(folder)]
    try:
        yield
    finally:
        for name in parents:
            del sys.modules[name]
