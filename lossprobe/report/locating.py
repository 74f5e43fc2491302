"""How a reproducer finds the user's kernel and files, without spelling out where on their machine those are."""

import inspect
import numbers
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import shipped
from ..core.backend import Backend
from ..core.kernel import Kernel, Named, module_name
from ..core.privacy import from_home, scrub
from ..running.reducers import extension_file
from .source import function_source


@dataclass
class Locator:
    """Writes the lines of one script that lead to local files, and keeps what it takes to run that script here."""

    folder: Path  # that the script will be in
    variables: dict[str, str] = field(default_factory=dict)  # for its environment

    def kernel_lines(self, backend: Backend) -> list[str] | None:
        """They define `kernel`, before any adapter. None for a function that cannot be imported."""
        if backend.library:
            variables = [f"os.environ[{name!r}] = {value!r}" for name, value in backend.variables]
            return [*variables, function_source(backend.kernel, "kernel")]
        located = _locate(backend.kernel)
        if not located or not all(map(str.isidentifier, located.name.split("."))):
            return None
        is_file = located.where.endswith((".py", ".so"))
        root, module = module_name(located.where) if is_file else (os.getcwd(), located.where)
        module = module.removesuffix(".__init__")
        top = module.partition(".")[0]
        lines = [f"kernel = importlib.import_module({module!r}).{located.name}"]
        if is_file or any(Path(root).glob(f"{top}*")):  # otherwise it is installed
            self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
            expression = self._folder_expression(Path(root), located.is_relative)
            lines.insert(0, f"sys.path.insert(1, {expression})")
            lines[1] += f"  # if {top!r} is not found, put its folder on PYTHONPATH"
        if located.where.endswith(".py") and _imports_lossprobe(Path(located.where)):
            lines.append("# That file imports lossprobe itself.")
        return lines

    def _folder_expression(self, root: Path, typed: bool) -> str:
        """It names only folders that the user typed as a relative path, that are ours, or that are in their home."""
        here, working = self.folder.resolve(), Path.cwd()
        may_name = root.is_relative_to(working) and (typed or root.is_relative_to(shipped.ROOT / "examples"))
        if here.is_relative_to(root) or (may_name and here.is_relative_to(working)):
            return f"os.path.join(os.path.dirname(__file__), {os.path.relpath(root, here)!r})"
        return _under_home(root) or repr(os.path.relpath(root) if may_name else ".")

    def option(self, name: str, value: object) -> str:
        """An option's value as Python. All but numbers, booleans and None is read from variables of the environment."""
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{self.option(name, k)}: {self.option(name, v)}" for k, v in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(self.option(name, item) for item in value)}]"
        if isinstance(value, tuple):
            return f"({' '.join(f'{self.option(name, item)},' for item in value)})"
        if isinstance(value, os.PathLike):
            return f"pathlib.Path({self.option(name, os.fspath(value))})"
        if value is None or isinstance(value, numbers.Real | np.bool_):
            return repr(np.asarray(value).item())
        if isinstance(value, str):
            return f"os.environ[{self._variable_for(name, value)!r}]"
        return f"eval({self.option(name, repr(value))})"

    def _variable_for(self, option: str, value: str) -> str:
        name = f"KERNEL_{option.upper()}"
        while self.variables.setdefault(name, value) != value:
            name += "_TOO"
        return name

    @property
    def needs(self) -> list[str]:
        """The variables that whoever runs the script has to set."""
        return [name for name in self.variables if name != "PYTHONPATH"]


def _under_home(path: str | Path) -> str:
    short = from_home(path)
    return f"os.path.expanduser({short!r})" if short and scrub(short) == short else ""


def _locate(kernel: Kernel) -> Named | None:
    """The file or module that a kernel can be imported from, and its name there."""
    if isinstance(kernel, Named):
        return kernel
    module = getattr(kernel, "__module__", None) or ""
    if inspect.isbuiltin(kernel) and (file := extension_file(module)):
        return Named(file, kernel.__name__)
    namespace = getattr(kernel, "__globals__", None) or getattr(sys.modules.get(module), "__dict__", {})
    names = [name for name, value in namespace.items() if value is kernel]
    file = namespace.get("__file__") or ""
    if not names or module == "__main__" or not Path(file).is_file():
        return None
    from_working_folder = Path(file) == Path.cwd().joinpath(*module.split(".")).with_suffix(".py")
    return Named(module if "-packages" in file or from_working_folder else file, names[0])


def _imports_lossprobe(file: Path) -> bool:
    return bool(re.search(r"^(import|from) .*lossprobe", file.read_text(errors="replace"), re.MULTILINE))
