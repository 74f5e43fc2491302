"""From a name or a function to a backend, and the list of those that can run here."""

import importlib.util
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .operation import Backend, Operation, operation, operation_names
from .privacy import scrub
from .running.invoke import describe
from .running.shipping import Named
from .running.worker import Worker, pooled

if TYPE_CHECKING:
    import pandas as pd


def resolve(op: Operation, given: Any, name: str = "") -> Backend:
    """A function, a backend's name, "file.py:function" or "module:function". A string may end in "@PYTHON"."""
    if isinstance(given, Backend):
        return given
    if callable(given):
        inner = getattr(given, "adapted", getattr(given, "func", given))
        return Backend(name or getattr(inner, "__name__", getattr(inner, "name", type(inner).__name__)), given)
    if not isinstance(given, str):
        raise ValueError(f"a backend is a name or a function, not {type(given).__name__}")
    where, colon, rest = given.rpartition(":")
    function, _, python = rest.partition("@")
    if colon:
        if where.endswith(".py"):
            if not Path(where).expanduser().is_file():
                raise ValueError(f"there is no file {where}")
            where = str(Path(where).expanduser().resolve())
        backend = Backend(f"{Path(where).name}:{function}", Named(where, function))
    elif not (matches := [backend for backend in op.backends if backend.name == function]):
        known = ", ".join(backend.name for backend in op.backends)
        raise ValueError(f"unknown {op.name} backend {function!r}; choose from {known}, or give file.py:function")
    else:
        backend = replace(matches[0], python=_environment_for(matches[0].library))
    if python:
        path = Path(python).expanduser().absolute()  # not resolved: a virtual environment's python is a link
        path = path / "bin" / "python" if path.is_dir() else path
        backend = replace(backend, name=f"{backend.name}@{path.parent.parent.name}", python=str(path))
    return replace(backend, name=name or backend.name)


def resolve_all(op: Operation, given: Any) -> list[Backend]:
    """A list of backends, or a dict from label to backend; None means every built-in one. Labels come out distinct."""
    given = [backend.name for backend in op.backends] if given is None else given
    given = [given] if isinstance(given, str) or callable(given) else given
    chosen: dict[str, Backend] = {}
    for label, item in given.items() if isinstance(given, Mapping) else [("", item) for item in given]:
        backend = resolve(op, item, label)
        name = backend.name if backend.name not in chosen else f"{backend.name} #{len(chosen) + 1}"
        chosen[name] = replace(backend, name=name)
    if not chosen:
        raise ValueError("there are no backends to compare")
    return list(chosen.values())


def _environment_for(library: str) -> str:
    """The interpreter that has this library, if it is not this one."""
    if chosen := os.environ.get(f"LOSSPROBE_{library.upper()}_PYTHON"):
        return chosen
    built = Path(__file__).parents[1] / ".envs" / library / "bin" / "python"
    return str(built) if built.exists() and not importlib.util.find_spec(library) else ""


def device_of(backend: Backend, asked: Any) -> str:
    """A backend that is tied to a type of device takes only an index from `asked`."""
    asked = str(asked or "cpu")
    return asked if backend.device in ("", asked.partition(":")[0]) else backend.device


def facts_of(backend: Backend, device: str, worker: Worker | None) -> dict[str, str]:
    """Versions and hardware, or a `reason`. Without a worker they are read in this process."""
    if backend.library and not backend.python and not importlib.util.find_spec(backend.library):
        return {"reason": f"{backend.library} is not installed"}
    if backend.python and not Path(backend.python).is_file():
        return {"reason": scrub(f"there is no Python at {backend.python}")}
    facts = worker.describe(backend.library, device) if worker else describe(backend.library, device)
    return {name: scrub(value) for name, value in facts.items()}


def backends() -> "pd.DataFrame":
    """Every built-in backend: op, backend, available, reason, version. Foreign libraries are imported in a child."""
    import pandas as pd

    rows = []
    for op in map(operation, operation_names()):
        for backend in resolve_all(op, None):
            own = backend.library == "torch" and not backend.python
            facts = facts_of(
                backend, device_of(backend, None), None if own else pooled(backend.python, backend.library)
            )
            rows.append((op.name, backend.name, "reason" not in facts, facts.get("reason"), facts.get(backend.library)))
    return pd.DataFrame(rows, columns=["op", "backend", "available", "reason", "version"]).fillna("")
