"""Finding an operation by its name. Each is a folder of this package that holds a `reference.py`."""

import importlib
import sys
from pathlib import Path

from .core.operation import Operation


def operation_names() -> tuple[str, ...]:
    """In alphabetical order. Nothing is imported to find them."""
    folders = map(Path, sys.modules[__package__].__path__)
    return tuple(sorted(file.parent.name for folder in folders for file in folder.glob("*/reference.py")))


def operation(name: str) -> Operation:
    """The `OPERATION` of the folder of this name."""
    if name not in operation_names():
        raise ValueError(f"unknown operation {name!r}; choose from {', '.join(operation_names())}")
    return importlib.import_module(f"{__package__}.{name}").OPERATION
