"""Python source for a reproducer: our own small functions, and literal arrays."""

import ast
import inspect
import textwrap
from collections.abc import Callable

import numpy as np

from ..core.arrays import Array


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
