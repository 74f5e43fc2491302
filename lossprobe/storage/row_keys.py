"""What tells a table's rows apart, in a way that holds from one run, machine or release to the next."""

from collections.abc import Iterable, Sequence

import pandas as pd

from .tables import read_cells

KEY = "key"
_ANSWERS = {"verdict", "cause", "detail", "obstacle", "kernel", "form", "ratio", "non_finite", "finding", "mean loss"}
_COUNTS = {"probes", "right", "refused", "failed", "faults"}  # in the atlas
_CIRCUMSTANCES = {"device", "version", "seconds", "ignored_options", "hazard", "how", "bounded"}
_RESTATEMENTS = {KEY, "case", "origin", "sentence", "N, C, T, L"}
_MEASURES = ("_verdict", "_error", "_budget", "_ratio", "_sum")
_TIE_BREAKS = ("case", "device")


def question_columns(columns: Iterable[str]) -> list[str]:
    """Those that say what was asked of whom: the input's parameters, the backend, and any label of the user's."""
    others = _ANSWERS | _COUNTS | _CIRCUMSTANCES | _RESTATEMENTS
    return [name for name in columns if name not in others and not name.endswith(_MEASURES)]


def keys_of(tables: Sequence[pd.DataFrame]) -> list[pd.Series]:
    """For tables of `read_cells`, a key for each row, from the columns that they share.

    Rows that those do not tell apart go by `case`, then by `device`, and last by their order.
    """
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    keys = [_spelt(table, question_columns(shared)) for table in tables]
    for name in (each for each in _TIE_BREAKS if each in shared):
        tied = {key for each in keys for key in each[each.duplicated()]}
        keys = [each.mask(each.isin(tied), each + "; " + _spelt(table, [name])) for each, table in zip(keys, tables)]
    return list(map(_numbered, keys))


def with_keys(table: pd.DataFrame) -> pd.DataFrame:
    """With the column `key`, unless it has one or holds no verdicts."""
    if KEY in table or "verdict" not in table:
        return table
    (keys,) = keys_of([read_cells(table)])
    return table.assign(**{KEY: keys.to_numpy()}) if len(keys) == len(table) else table


def _spelt(table: pd.DataFrame, columns: list[str]) -> pd.Series:
    rows = table[columns].to_numpy()
    spelt = ["; ".join(f"{name}={cell}" for name, cell in zip(columns, row) if cell) for row in rows]
    return pd.Series(spelt, table.index, dtype=object)


def _numbered(keys: pd.Series) -> pd.Series:
    earlier = keys.groupby(keys).cumcount()
    return pd.Series(
        [f"{key}; #{count + 1}" if count else key for key, count in zip(keys, earlier)], keys.index, object
    )
