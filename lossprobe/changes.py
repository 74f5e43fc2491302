"""Did the upgrade, or the other GPU, change anything?"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from .core.verdict import Verdict
from .storage.row_keys import KEY, keys_of, question_columns
from .storage.tables import read_cells

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Row = dict[str, Any]
_GROWTH = 10 * (1 - 1e-9)  # tenfold, whatever digits a file has kept
_NEGLIGIBLE = 0.01  # of the budget. It stands in for an error of exactly 0, of which any other is a multiple.
_COLUMNS = ["change", "old_verdict", "new_verdict", "measure", "old", "new", "detail", KEY]


def diff(old: Source, new: Source) -> pd.DataFrame:
    """The rows whose verdict changed or whose error grew tenfold, and those that only one table has.

    Each table is one that `compare` made, a report's `probes`, or the path of a CSV file of one. The result has the
    columns that name a row, and then `change`: "verdict", "error", "removed" or "added". `measure` is the column that
    changed, with its `old` and `new` values. `attrs["compared"]` counts the rows that both tables have.

    An error has grown if an output's largest error, or its ratio under the same budget, is ten times as large. If the
    old error was 0, the row is listed once the new error reaches a tenth of its budget. Rows are paired by the case's
    parameters, `backend`, `against` and any added column, whatever their order, device and versions.

    A file that a spreadsheet saved again may have semicolons, decimal commas, TRUE and fewer digits. A number or a
    verdict that can no longer be read, or a budget that was rounded to 0, is an error that names its row.
    """
    names = _name(old, "the old table"), _name(new, "the new table")
    tables = [read_cells(old), read_cells(new)]
    old_keys, new_keys = keys_of(tables)
    before = dict(zip(old_keys, _rows(tables[0], names[0])))
    after = dict(zip(new_keys, _rows(tables[1], names[1])))
    naming = question_columns(name for name in tables[0] if name in tables[1])
    if not before.keys() & after.keys():
        raise ValueError(f"{names[0]} and {names[1]} have no row in common{_mismatch(tables, naming)}")

    rows = []
    for key, row in (before | after).items():
        if change := _change(before.get(key), after.get(key)):
            verdicts = {
                "old_verdict": before.get(key, {}).get("verdict"),
                "new_verdict": after.get(key, {}).get("verdict"),
            }
            rows.append(
                {name: row[name] for name in naming} | verdicts | change | {"detail": row.get("detail"), KEY: key}
            )
    changes = pd.DataFrame(rows, columns=list(dict.fromkeys([*naming, *_COLUMNS])))
    changes[naming] = changes[naming].map(_typed)
    changes.attrs["compared"] = len(before.keys() & after.keys())
    if len(before) == len(after):  # so any rows that are left over may be the same ones, under other names
        unmatched = [tables[0][~old_keys.isin(new_keys)], tables[1][~new_keys.isin(old_keys)]]
        changes.attrs["unmatched"] = _mismatch(unmatched, naming)
    return changes


def _name(source: Source, otherwise: str) -> str:
    return otherwise if isinstance(source, pd.DataFrame) else Path(source).name


def _is_measure(column: str) -> bool:
    """The largest error of an output, in its own units or in budgets."""
    return column == "ratio" or (
        column.endswith(("_error", "_ratio")) and not column.endswith(("_rel_error", "_mean_error"))
    )


def _rows(cells: pd.DataFrame, name: str) -> Iterator[Row]:
    """With numbers as numbers. A cell that has been mangled is an error, since it could hide a change."""
    numeric = [column for column in cells if _is_measure(column) or column.endswith("_budget")]
    for number, row in cells.to_dict("index").items():
        if row["verdict"] not in list(Verdict):
            raise ValueError(f"{name}, row {number}: {row['verdict']!r} is not a verdict")
        for column in numeric:
            try:
                row[column] = float(row[column] or "nan")
            except ValueError:
                raise ValueError(f"{name}, row {number}: {column} is {row[column]!r}, which is not a number") from None
        for part in (column.removesuffix("_budget") for column in numeric if row[column] == 0):
            if 0 < row.get(f"{part}_ratio", 0) < math.inf:
                raise ValueError(f"{name}, row {number}: {part}_budget was rounded to 0; save it with all its digits")
        yield row


def _change(old: Row | None, new: Row | None) -> Row:
    if old is None or new is None:
        return {"change": "added" if old is None else "removed"}
    for column in ("verdict", *(name for name in old if name.endswith("_verdict"))):
        if old[column] and new.get(column) and old[column] != new[column]:
            return {"change": "verdict", "measure": column, "old": old[column], "new": new[column]}
    for column in (name for name in old if _is_measure(name) and name in new):
        if _has_grown(column, old, new):
            return {"change": "error", "measure": column, "old": old[column], "new": new[column]}
    return {}


def _has_grown(column: str, old: Row, new: Row) -> bool:
    part, _, measure = column.rpartition("_")
    budget, ratio = f"{part}_budget", f"{part}_ratio"
    if measure == "error":
        if old[column] == 0 and old.get(ratio, 0) > 0:  # a spreadsheet has rounded it away, and the ratio must tell
            return new.get(ratio, 0) >= _GROWTH * old[ratio]
        least = _NEGLIGIBLE * old.get(budget, 0)
    else:
        # A ratio also grows when a release of ours tightens the budget, which says nothing of the kernel.
        if part and not math.isclose(old.get(budget, math.nan), new.get(budget, math.nan), rel_tol=1e-3):
            return False
        least = _NEGLIGIBLE
    return new[column] > old[column] and new[column] >= _GROWTH * (old[column] or least)


def _typed(cell: str) -> object:
    if cell in ("True", "False"):
        return cell == "True"
    return int(cell) if cell.isdecimal() else cell


def _mismatch(tables: list[pd.DataFrame], naming: list[str]) -> str:
    """A clause on a column that keeps these rows from pairing up, or ""."""
    for column in naming:
        ours, theirs = (list(dict.fromkeys(filter(None, table[column]))) for table in tables)
        if ours and theirs and not set(ours) & set(theirs):
            return f": {column} is {ours[0]!r} in the old and {theirs[0]!r} in the new"
    return ""


def in_words(changes: pd.DataFrame) -> str:
    """What `lossprobe diff` prints of the result of `diff`."""
    counts, compared = changes.change.value_counts(), changes.attrs["compared"]
    lines = [
        f"Of {compared:,} rows in both tables, {counts.get('verdict', 0):,} changed their verdict, "
        f"and in {counts.get('error', 0):,} more the error grew tenfold."
    ]
    if "removed" in counts or "added" in counts:
        removed, added, why = counts.get("removed", 0), counts.get("added", 0), changes.attrs.get("unmatched", "")
        lines.append(f"{removed:,} rows are only in the old table, and {added:,} only in the new{why}.")
    for row in changes.sort_values("change", ascending=False, kind="stable").to_dict("records"):
        lines += ["", _happened(row), f"  {row[KEY]}"]
        if isinstance(row["detail"], str) and row["detail"]:
            lines.append(f"  {row['detail'].splitlines()[0]}")
    return "\n".join(lines)


def _happened(row: Row) -> str:
    if row["change"] == "verdict":
        return f"{row['measure']}: {row['old']} -> {row['new']}"
    if row["change"] == "error":
        return f"{row['measure']}: {row['old']:.3g} -> {row['new']:.3g}, and still {row['new_verdict']}"
    return f"{row['change']}: {row['new_verdict'] if row['change'] == 'added' else row['old_verdict']}"
