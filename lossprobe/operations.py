"""Finding an operation by its name. Each is a folder of this package that holds a `reference.py`."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .core.operation import Operation

if TYPE_CHECKING:
    from .core.checks import Checks


def operation_names() -> tuple[str, ...]:
    """The shortest first, and then alphabetically. Nothing is imported to find them."""
    folders = map(Path, sys.modules[__package__].__path__)
    names = sorted(file.parent.name for folder in folders for file in folder.glob("*/reference.py"))
    return tuple(sorted(names, key=len))


def operation(name: str) -> Operation:
    """The `OPERATION` of the folder of this name."""
    if name not in operation_names():
        raise ValueError(f"unknown operation {name!r}; choose from {', '.join(operation_names())}")
    return importlib.import_module(f"{__package__}.{name}").OPERATION


def checks_of(op: Operation) -> "Checks":
    """The `CHECKS` of the operation's `checks.py`. A sweep loads it only to work out a signature."""
    module = f"{__package__}.{op.name}.checks"
    if module not in sys.modules and not importlib.util.find_spec(module):
        raise ValueError(f"{op.name} has no probes yet, so it can be compared but not checked")
    return importlib.import_module(module).CHECKS
