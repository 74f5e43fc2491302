"""Which built-in backends can run here."""

import pandas as pd

from ..operations import operation, operation_names
from .builtin import built_in
from .resolve import resolve
from .setup import set_up


def backends() -> pd.DataFrame:
    """Every built-in backend: op, backend, available, reason, version. Foreign libraries are imported in a child."""
    rows = []
    for op in map(operation, operation_names()):
        for backend in built_in(op):
            subject = set_up(op, resolve(op, backend.name)).start()
            rows.append((op.name, backend.name, not subject.problem, subject.problem, subject.version))
    return pd.DataFrame(rows, columns=["op", "backend", "available", "reason", "version"])
