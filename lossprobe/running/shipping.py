"""Getting a kernel into a child: by file and name, or by cloudpickle with its ops, patches and settings.

From a notebook's cell, these travel: closures, modules, extensions from `cpp_extension.load`, Triton kernels,
TorchScript, what `torch.compile` returns, each op that the kernel names, and what a cell assigns to an imported module
or class, as in `Router.forward = mine`. Other changes to a module do not travel. A file is imported as it is on disk.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import linecache
import os
import pickle
import pkgutil
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..core.kernel import Kernel, Named
from .cells import patches
from .custom_ops import Step, ops_among, reduce_op, registration
from .reducers import attribute, reduce


@dataclass(frozen=True)
class PickledKernel:
    """A pickled kernel, and what a child needs to open it."""

    payload: bytes
    python: tuple[int, ...] | None = None  # the version whose bytecode it holds
    modules: dict[str, str] = field(default_factory=dict)  # where the parent found what the child may not
    libraries: tuple[str, ...] = ()  # loaded into torch.ops
    cells: dict[str, list[str]] = field(default_factory=dict)  # their source, for tracebacks, Triton and TorchScript
    settings: tuple[str, ...] = ()  # of torch
    folder: str = ""
    path: tuple[str, ...] = ()

    @property
    def key(self) -> int:
        """What a child knows it by, once it is loaded."""
        return hash(self.payload)


def pack_by_file(function: Kernel) -> PickledKernel:
    """One of our self-contained functions, since the package around it needs libraries that the child may lack."""
    return PickledKernel(pickle.dumps((inspect.getfile(function), function.__name__), 4))


def pack(kernel: Kernel, foreign: bool, settings: tuple[str, ...] = ()) -> PickledKernel:
    """A user's kernel. `foreign` says that the child is another environment, with packages and ops of its own."""
    patched = [] if foreign or isinstance(kernel, Named) else [Step(setattr, each) for each in patches()]
    ops: dict[str, object] = {}
    while True:  # what registers one op may name another
        payload, words, cells = _pickled([*reversed(ops.values()), *patched, kernel])
        if foreign or not (further := [op for op in ops_among(words) if op not in ops]):
            break
        ops.update({op: registration(op) for op in further})
    torch = None if foreign else sys.modules.get("torch")
    return PickledKernel(
        payload,
        python=sys.version_info[:2] if b"_make_function" in payload else None,
        modules=_imported_modules(foreign),
        libraries=tuple(torch.ops.loaded_libraries) if torch else (),
        cells=cells,
        settings=settings,
        folder=os.getcwd(),
        path=(os.getcwd(),) if foreign else (*sys.path, os.getcwd()),
    )


def _pickled(things: list[object]) -> tuple[bytes, set[str], dict[str, list[str]]]:
    """The pickle; the words by which its contents may name an op; and the cells that its code was written in."""
    import cloudpickle

    texts: list[object] = []
    cells: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: object) -> object:
            if isinstance(thing, types.CodeType):
                texts.extend(_names_in(thing))
                if not os.path.isfile(thing.co_filename):
                    cells[thing.co_filename] = linecache.getlines(thing.co_filename)
            reduced = reduce_op(thing) or reduce(thing)
            if reduced and reduced[0] is pkgutil.resolve_name:
                texts.extend(reduced[1])
            elif type(thing).__name__ in ("ScriptFunction", "RecursiveScriptModule"):
                texts.append(getattr(thing, "inlined_graph", ""))
            return reduced or super().reducer_override(thing)

    buffer = io.BytesIO()
    Pickler(buffer, 4).dump(things)
    return buffer.getvalue(), set(re.findall(r"\w+", " ".join(map(str, texts)))), cells


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else [str(constant)]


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
    """The kernel, in the child. This changes the folder, the import path and torch's settings to the parent's."""
    if pickled.python and tuple(pickled.python) != sys.version_info[:2]:
        raise ImportError("it holds the bytecode of another Python version; give it as file.py:function")
    if pickled.folder:
        os.chdir(pickled.folder)
        sys.path[:] = dict.fromkeys([*pickled.path, *sys.path])
        sys.meta_path.append(_Finder(pickled.modules))
    for library in pickled.libraries:
        importlib.import_module("torch").ops.load_library(library)
    for name, lines in pickled.cells.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    if pickled.settings:
        exec("\n".join(["import torch", *pickled.settings]), {})
    loaded = pickle.loads(pickled.payload)
    if isinstance(loaded, tuple):
        file, name = Path(loaded[0]), loaded[1]
        return attribute(f"lossprobe_{file.parent.name}_{file.stem}", str(file), name)
    return loaded[-1]
