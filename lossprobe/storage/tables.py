"""A table of results as a CSV file, also after a spreadsheet has saved it again."""

import io
import os
import re
from pathlib import Path

import pandas as pd

from ..core.privacy import scrub, short_path

_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet takes text that starts so for one
_HEADING = re.compile(r'(^|[,;\t])[ "]*verdict[ "]*($|[,;\t])', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,\d+E[+-]\d+|\d+,(\d{1,2}|\d{4,}))", re.IGNORECASE)


def as_csv(table: pd.DataFrame) -> str:
    """Its text names nobody, and stays text in a spreadsheet."""

    def as_text(value: object) -> object:
        value = shareable(value)
        return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value

    return table.map(as_text).rename(columns=as_text).to_csv(index=False)


def shareable(value: object) -> object:
    """One cell, with no absolute path and no name of the user's."""
    if isinstance(value, str | os.PathLike):
        is_path = not isinstance(value, str) or (os.path.isabs(value) and ": " not in value)
        return scrub(short_path(value) if is_path else os.fspath(value))
    return scrub(str(value)) if isinstance(value, list | tuple | dict) else value


def read_cells(source: pd.DataFrame | str | os.PathLike[str]) -> pd.DataFrame:
    """A table's cells as text, spelt alike whoever saved them. An empty one is "". The index numbers the rows."""
    if isinstance(source, pd.DataFrame):
        return _cells(as_csv(source), "the table")
    path = Path(source).expanduser()
    try:
        return _cells(path.read_text(encoding="utf-8-sig"), path.name)
    except UnicodeDecodeError:
        raise ValueError(f'{path.name} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"') from None


def _cells(text: str, name: str) -> pd.DataFrame:
    """From the first line that names the column `verdict`. Rows are numbered as a spreadsheet numbers them."""
    lines = text.splitlines()
    skipped = next((at for at, line in enumerate(lines) if _HEADING.search(line)), None)
    if skipped is None:
        raise ValueError(f"{name} is not a table of results: no line names a column `verdict`")
    separator, as_they_are = max(",;\t", key=lines[skipped].count), {"dtype": str, "na_filter": False}
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=separator, skiprows=skipped, header=None, skip_blank_lines=False, **as_they_are
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{name} is not a CSV file; is a comma not in quotes? {error}") from None
    cells = cells.map(str.strip).set_axis(cells.index + skipped + 1)
    heading = cells.iloc[0] if "verdict" in cells.iloc[0].to_numpy() else cells.iloc[0].str.lower()
    is_named = ~(heading.str.fullmatch(r"(Unnamed: \d+)?") | heading.duplicated())
    cells = cells.set_axis(heading.map(_unguarded).tolist(), axis=1).iloc[1:].loc[:, is_named.to_numpy()]
    cells = cells[cells.ne("").any(axis=1)]
    measures = cells.filter(regex="(error|ratio)$").to_numpy().flat
    decimal_comma = any(map(_DECIMAL_COMMA.fullmatch, measures))
    return cells.map(lambda cell: _plain(_unguarded(cell), decimal_comma))


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell


def _plain(cell: str, decimal_comma: bool) -> str:
    """Booleans and numbers in one spelling: TRUE is True, and both 4.0 and 4,0 are 4."""
    if cell.lower() in ("true", "false"):
        return cell.capitalize()
    point, group = ",." if decimal_comma else ".,"
    digits = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    if not re.fullmatch(rf"[+-]?{digits}([{point}]\d+)?(E[+-]?\d+)?", cell, re.IGNORECASE):
        return cell
    number = cell.replace(group, "").replace(point, ".")
    return str(int(number)) if number.lstrip("+-").isdecimal() else f"{float(number):.15g}"
