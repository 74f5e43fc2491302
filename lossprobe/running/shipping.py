"""Getting a kernel into a child: by file and name, or by cloudpickle, which is taught compiled and Triton kernels."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import linecache
import marshal
import os
import pickle
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path

from ..core.kernel import Kernel, load_file


@dataclass(frozen=True)
class PickledKernel:
    """A pickled kernel, and what a child needs to open it."""

    payload: bytes
    python: tuple[int, ...] | None = None  # the version whose bytecode it holds
    modules: dict[str, str] = field(default_factory=dict)  # where the parent found what the child may not
    libraries: tuple[str, ...] = ()  # loaded into torch.ops
    folder: str = ""
    path: tuple[str, ...] = ()

    @property
    def key(self) -> int:
        """What a child knows it by, once it is loaded."""
        return hash(self.payload)


def extension_file(name: str) -> str:
    """The shared library of a loaded extension module. `cpp_extension.load` may keep it out of sys.modules."""
    maps = Path("/proc/self/maps")
    files = [getattr(sys.modules.get(name), "__file__", None) or ""]
    files += [line.split(None, 5)[-1] for line in maps.read_text().splitlines()] if maps.exists() else []
    return next((file for file in files if Path(file).name == f"{name}.so"), "")


def _attribute(module: str, file: str, name: str) -> Kernel:
    return getattr(load_file(module, file), name)


def _triton(function: types.FunctionType, lines: list[str]) -> Kernel:
    """Triton reads a kernel's source, which for a notebook cell exists only in the parent's line cache."""
    name = function.__code__.co_filename
    linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return importlib.import_module("triton").jit(function)


def _reduce_special(thing: object) -> tuple[object, ...] | None:
    """How to rebuild code, an extension, one of its functions or a Triton kernel. None for anything else."""
    if isinstance(thing, types.CodeType):  # cloudpickle drops the file's name, which a traceback needs
        return marshal.loads, (marshal.dumps(thing),)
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
    return None


def pack_by_file(function: Kernel) -> PickledKernel:
    """One of our self-contained functions, since the package around it needs libraries that the child may lack."""
    return PickledKernel(pickle.dumps((inspect.getfile(function), function.__name__), 4))


def pack(kernel: Kernel, foreign: bool) -> PickledKernel:
    """A user's kernel. `foreign` says that the child is another environment, with packages of its own."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: object) -> object:
            return _reduce_special(thing) or super().reducer_override(thing)

    buffer = io.BytesIO()
    Pickler(buffer, 4).dump(kernel)
    payload = buffer.getvalue()
    torch = None if foreign else sys.modules.get("torch")
    return PickledKernel(
        payload,
        python=sys.version_info[:2] if b"_make_function" in payload else None,
        modules=_imported_modules(foreign),
        libraries=tuple(torch.ops.loaded_libraries) if torch else (),
        folder=os.getcwd(),
        path=(os.getcwd(),) if foreign else (*sys.path, os.getcwd()),
    )


def _imported_modules(foreign: bool) -> dict[str, str]:
    """The file of each top-level module. Of what is installed here, another environment gets only cloudpickle."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or "." in name or name == "__main__":
            continue
        installed = file.startswith((sys.prefix, sys.base_prefix)) or "-packages" in file
        if name == "cloudpickle" or not (foreign and installed):
            found[name] = file
    return found


@dataclass(frozen=True)
class _Finder:
    """Asked last: finds what the parent had imported from outside the child's path."""

    modules: dict[str, str]

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self.modules[name]) if name in self.modules else None


def unpack(pickled: PickledKernel) -> Kernel:
    """The kernel, in the child. This changes the folder and the import path to the parent's."""
    if pickled.python and tuple(pickled.python) != sys.version_info[:2]:
        raise ImportError("it holds the bytecode of another Python version; give it as file.py:function")
    if pickled.folder:
        os.chdir(pickled.folder)
        sys.path[:] = dict.fromkeys([*pickled.path, *sys.path])
        sys.meta_path.append(_Finder(pickled.modules))
    for library in pickled.libraries:
        importlib.import_module("torch").ops.load_library(library)
    kernel = pickle.loads(pickled.payload)
    if isinstance(kernel, tuple):
        file, name = Path(kernel[0]), kernel[1]
        return _attribute(f"lossprobe_{file.parent.name}_{file.stem}", str(file), name)
    return kernel
