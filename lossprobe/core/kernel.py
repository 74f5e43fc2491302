"""The ways to name a kernel without holding its function: by file or module."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Callable  # noqa: UP035

Kernel = Callable[..., Any]


@dataclass(frozen=True)
class Named:
    """`file.py:function` or `module:function`. It is imported only where it runs."""

    where: str
    name: str
    python: str = ""  # what followed an @
    is_relative: bool = False  # the file was given by a relative path

    @staticmethod
    def parse(text: str) -> Named:
        """From "file.py:function" or "module:function", which may end in "@PYTHON". Without a colon, `where` is ""."""
        where, _, rest = text.rpartition(":")
        name, _, python = rest.partition("@")
        if not where.endswith(".py"):
            return Named(where, name, python)
        file = Path(where).expanduser()
        if not file.is_file():
            searched = "" if file.is_absolute() else f" in the working folder, {os.getcwd()!r}"
            raise ValueError(f"there is no file {where!r}{searched}")
        return Named(str(file.resolve()), name, python, is_relative=not file.is_absolute())

    def load(self) -> Kernel:
        is_file = self.where.endswith(".py")
        folder, module = module_name(self.where) if is_file else (os.getcwd(), self.where)
        if folder not in sys.path:
            sys.path.insert(0, folder)  # for its neighbours
        loaded: Any = (
            load_file(module, self.where) if is_file and "." not in module else importlib.import_module(module)
        )
        try:
            return functools.reduce(getattr, self.name.split("."), loaded)
        except AttributeError:
            raise ImportError(f"{module} has no {self.name}") from None

    def __call__(self, *arguments: object, **options: object) -> object:
        return self.load()(*arguments, **options)


def module_name(file: str) -> tuple[str, str]:
    """The folder to import a file from, and its dotted name there."""
    path = Path(file)
    folder, parts = path.parent, [path.stem]
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    return str(folder), ".".join(parts)


def load_file(name: str, file: str) -> ModuleType:
    """Import a source file or an extension under `name`, unless it already is."""
    if getattr(sys.modules.get(name), "__file__", None) == file:
        return sys.modules[name]
    if not file.endswith(".py"):
        importlib.import_module("torch")  # an extension needs its symbols
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python module")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        if sys.modules[name] is module:
            del sys.modules[name]
        raise
    return module
