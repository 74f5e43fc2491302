"""Python source for a reproducer: our own small functions, the import of a user's kernel, and literal arrays."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..backend.builtin import Backend
from ..core.arrays import Array
from ..core.kernel import Kernel, Named, module_name
from ..core.privacy import scrub, user_name
from ..running.shipping import extension_file


def function_source(function: Callable[..., object], name: str = "") -> str:
    """A self-contained function, perhaps under another name, without its annotations and docstring."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    tree.name = name or tree.name
    body = tree.body[1:] if ast.get_docstring(tree) else tree.body
    tree.body = [line for line in body if ast.unparse(line) not in ("import torch", "import numpy as np")]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return "\n".join(line for line in ast.unparse(tree).splitlines() if line.strip())


def literal(values: Array) -> str:
    """Exactly, given `inf` and `nan`: the shortest digits that give the same values in their own dtype."""
    if np.ndim(values):
        return f"[{', '.join(map(literal, values))}]"
    return str(values + values.dtype.type(0))


def kernel_source(backend: Backend) -> list[str] | None:
    """The lines that define `kernel`, before any adapter. None for a function that cannot be imported."""
    if backend.library:
        variables = [f"os.environ[{name!r}] = {value!r}" for name, value in backend.variables]
        return [*variables, function_source(backend.kernel, "kernel")]
    located = _locate(backend.kernel)
    if not located or not all(map(str.isidentifier, located.name.split("."))):
        return None
    is_file = located.where.endswith((".py", ".so"))
    folder, module = module_name(located.where) if is_file else (str(Path.cwd()), located.where)
    module = module.removesuffix(".__init__")
    lines = [f"kernel = importlib.import_module({module!r}).{located.name}"]
    if is_file or any(Path(folder).glob(module.partition(".")[0] + "*")):  # otherwise it is installed
        lines.insert(0, f"sys.path.insert(1, {_path(folder)})")
    if located.where.endswith(".py") and _imports_lossprobe(Path(located.where)):
        lines.append("# That file imports lossprobe itself.")
    return lines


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
    return Named(module if "-packages" in file else file, names[0])


def _imports_lossprobe(file: Path) -> bool:
    return bool(re.search(r"^(import|from) .*lossprobe", file.read_text(errors="replace"), re.MULTILINE))


def _path(path: str) -> str:
    """An expression for a path that does not spell out whose it is."""
    home, user = Path.home(), user_name()
    if Path(path).is_relative_to(home) and len(home.parts) > 1:
        return f"os.path.expanduser({str('~' / Path(path).relative_to(home))!r})"
    if user and user in path and scrub(path) != path:
        return f"__import__('getpass').getuser().join({path.split(user)!r})"
    return repr(path)
