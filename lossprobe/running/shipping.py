"""Getting a kernel into a child: by file and name, or by cloudpickle, which is taught compiled and Triton kernels."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import io
import linecache
import os
import pickle
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Named:
    """`file.py:function` or `module:function`. It is imported only where it runs."""

    where: str
    name: str

    def load(self) -> Any:
        is_file = self.where.endswith(".py")
        folder, module = module_name(self.where) if is_file else (os.getcwd(), self.where)
        if folder not in sys.path:
            sys.path.insert(0, folder)  # for its neighbours
        loaded = load_file(module, self.where) if is_file and "." not in module else importlib.import_module(module)
        try:
            return functools.reduce(getattr, self.name.split("."), loaded)
        except AttributeError:
            raise ImportError(f"{module} has no {self.name}") from None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.load()(*arguments, **options)


@dataclass(frozen=True)
class Parcel:
    payload: bytes
    python: tuple[int, ...] | None = None  # the version whose bytecode it holds
    modules: dict[str, str] = field(default_factory=dict)  # where the parent found what the child may not
    libraries: tuple[str, ...] = ()  # loaded into torch.ops
    folder: str = ""
    path: tuple[str, ...] = ()


def module_name(file: str) -> tuple[str, str]:
    """The folder to import a file from, and its dotted name there."""
    path = Path(file)
    folder, parts = path.parent, [path.stem]
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    return str(folder), ".".join(parts)


def load_file(name: str, file: str) -> Any:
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


def extension_file(name: Any) -> str:
    """The shared library of a loaded extension module. `cpp_extension.load` may keep it out of sys.modules."""
    maps = Path("/proc/self/maps")
    files = [getattr(sys.modules.get(name), "__file__", None) or ""]
    files += [line.split(None, 5)[-1] for line in maps.read_text().splitlines()] if maps.exists() else []
    return next((file for file in files if Path(file).name == f"{name}.so"), "")


def _attribute(module: str, file: str, name: str) -> Any:
    return getattr(load_file(module, file), name)


def _triton(function: Any, lines: list[str]) -> Any:
    """Triton reads a kernel's source, which for a notebook cell exists only in the parent's line cache."""
    name = function.__code__.co_filename
    linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return importlib.import_module("triton").jit(function)


def _reduce_special(thing: Any) -> Any:
    if isinstance(thing, types.ModuleType) and getattr(thing, "__file__", None):
        if Path(str(thing.__file__)).name == f"{thing.__name__}.so":
            return load_file, (thing.__name__, thing.__file__)
    elif isinstance(thing, types.BuiltinFunctionType) and not isinstance(thing.__self__, types.ModuleType):
        if file := extension_file(thing.__module__):
            return _attribute, (thing.__module__, file, thing.__name__)
    elif type(thing).__module__.startswith("triton.") and inspect.isfunction(function := getattr(thing, "fn", None)):
        module = sys.modules.get(function.__module__)
        if function.__module__ != "__main__" and getattr(module, function.__name__, None) is thing:
            return getattr, (module, function.__name__)
        if type(thing).__name__ in ("JITFunction", "InterpretedFunction"):
            return _triton, (function, linecache.getlines(function.__code__.co_filename))
    return NotImplemented


def pack_builtin(function: Any) -> Parcel:
    """By file alone, since the package around it needs libraries that the child's environment may lack."""
    return Parcel(pickle.dumps((inspect.getfile(function), function.__name__), 4))


def pack(kernel: Any, foreign: bool) -> Parcel:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            special = _reduce_special(thing)
            return super().reducer_override(thing) if special is NotImplemented else special

    buffer = io.BytesIO()
    Pickler(buffer, 4).dump(kernel)
    payload = buffer.getvalue()
    files = {name: getattr(m, "__dict__", {}).get("__file__") for name, m in list(sys.modules.items())}
    modules = {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and "." not in name and name != "__main__"
        if name == "cloudpickle" or not (foreign and file.startswith((sys.prefix, sys.base_prefix)))
        if name == "cloudpickle" or not (foreign and "-packages" in file)
    }
    libraries = () if foreign or "torch" not in sys.modules else tuple(sys.modules["torch"].ops.loaded_libraries)
    python = sys.version_info[:2] if b"_make_function" in payload else None
    path = (os.getcwd(),) if foreign else (*sys.path, os.getcwd())
    return Parcel(payload, python, modules, libraries, os.getcwd(), path)


@dataclass(frozen=True)
class _Finder:
    """Asked last: finds what the parent had imported from outside the child's path."""

    modules: dict[str, str]

    def find_spec(self, name: str, *_: Any) -> Any:
        return importlib.util.spec_from_file_location(name, self.modules[name]) if name in self.modules else None


def unpack(parcel: Parcel) -> Any:
    if parcel.python and tuple(parcel.python) != sys.version_info[:2]:
        raise ImportError("it holds the bytecode of another Python version; give it as file.py:function")
    if parcel.folder:
        os.chdir(parcel.folder)
        sys.path[:] = dict.fromkeys([*parcel.path, *sys.path])
        sys.meta_path.append(_Finder(parcel.modules))
    for library in parcel.libraries:
        importlib.import_module("torch").ops.load_library(library)
    kernel = pickle.loads(parcel.payload)
    if isinstance(kernel, tuple):
        return _attribute("lossprobe_" + Path(kernel[0]).parent.name, *kernel)
    return kernel.load() if isinstance(kernel, Named) else kernel
