"""Which of two numerical kernels is wrong, is it only rounding, and why?

The public interface is the names below, `plots`, `page`, and the `__all__` of each operation's folder.
Everything loads on first use: child processes import this file in environments that hold only numpy.
"""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Cause": "verdict",
    "Verdict": "verdict",
    "assert_correct": "checking.check",
    "backends": "backend",
    "check": "checking.check",
    "compare": "sweep",
    "explore": "explorer",
    "load": "storage",
    "reference": "operation",
    "run": "trial",
    "save": "storage",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}.{name}":
            raise
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
