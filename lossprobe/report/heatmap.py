"""A sweep's table as panels of coloured cells."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ..core.verdict import RIGHT, Verdict
from .pictures import RATIO_CAPTION, RATIO_COLOURS, RATIO_SCALE, Picture, as_text, colour_bar

_BLANKS = {  # verdicts with no error to show: label, hatching
    Verdict.NOT_RUN: ("not run", "///"),
    Verdict.REFUSED: ("refused", "\\\\\\"),
    Verdict.CRASH: ("crash", "xxx"),
    Verdict.INCONCLUSIVE: ("?", "..."),
    Verdict.WRONG: ("wrong", "xxx"),
}
_KEY = {Verdict.NOT_RUN: "not run", Verdict.REFUSED: "refused: it raised an error"}


def heatmap(
    table: pd.DataFrame, value: str, x: str, y: str, *, col: str | None = None, row: str | None = None, title: str = ""
) -> Figure:
    """Panels of the worst `value` over `x` and `y`, on one logarithmic scale, from a table that `compare` made.

    A `value` such as "grad_ratio" is drawn against the budget at 1; one such as "grad_error" in its own units.
    A row or column of panels in which nothing ran is named under the picture instead of being drawn.
    Rows of pairs are left out if they would share a cell with those against the reference. To draw the pairs, pass only
    their rows: each is then labelled with both backends.
    Any other table of numbers will do too. It has no verdicts, and a cell that it lacks gets a dash.
    """
    if missing := [name for name in (value, x, y, col, row) if name is not None and name not in table]:
        raise ValueError(f"the table has no column {missing[0]!r}; it has {', '.join(map(str, table.columns))}")
    idle: list[Hashable] = []
    if {"backend", "against"} <= set(table):
        table = _with_pairs_apart(table, [each for each in (x, y, col, row) if each])
    if "verdict" in table:
        for panels_by in filter(None, (row, col)):
            levels = _idle_levels(table, panels_by)
            table = table[~table[panels_by].isin(levels)]
            idle += levels if panels_by in ("backend", "pair") else [f"{panels_by} = {level}" for level in levels]
    xs, ys, cols, rows = (_levels(table, column) for column in (x, y, col, row))
    painter = _Painter.of(table, value)

    margin = 0.075 * max(len(str(each)) for each in ys) + (0.3 if row else 0)
    cell = max(0.55, 0.075 * max(len(line) for each in xs for line in _wrapped(str(each), 13).split("\n")))
    width = max(4.8, 2.0 + margin + len(cols) * (cell * len(xs) + 0.15))
    figure = Picture((width, 1.55 + len(rows) * (0.27 * len(ys) + 0.2)), layout="constrained")
    panels = figure.subplots(len(rows), len(cols), sharex=True, sharey=True, squeeze=False)
    cells = {key: group for key, group in table.groupby([each for each in (y, x, row, col) if each], sort=False)}
    for (i, j), axes in np.ndenumerate(panels):
        place = tuple(level for level, column in ((rows[i], row), (cols[j], col)) if column)
        for a, b in np.ndindex(len(ys), len(xs)):
            painter.draw(axes, b, a, cells.get((ys[a], xs[b], *place)))
        _label_axes(axes, xs, ys, x if i == len(rows) - 1 else "", y if j == 0 else "")
        if col and i == 0:
            heading = str(cols[j]) if col == "backend" else f"{col} = {cols[j]}"
            axes.set_title(_wrapped(heading, max(int(cell * len(xs) * 14), 24)), size=8.5, pad=3)
        if row and j == len(cols) - 1:
            style = {"rotation": -90, "ha": "left", "va": "center", "ma": "center", "size": 8.5, "weight": "bold"}
            axes.text(len(xs) + 0.08, len(ys) / 2, _wrapped(str(rows[i]), max(3 * len(ys), 12)), **style)

    colour_bar(figure, list(panels.flat), painter.colours, painter.label, painter.ratio, painter.budgets)
    if key := painter.key(idle):
        figure.legend(handles=key, loc="outside lower center", ncols=int(width // 2.1), frameon=False, fontsize=8)
    figure.suptitle(as_text(textwrap.fill(title, int(width * 10))), size=11, weight="bold")
    figure.caption = RATIO_CAPTION if painter.ratio else f"A darker cell has a larger {value.replace('_', ' ')}."
    return figure


def _with_pairs_apart(table: pd.DataFrame, places: list[str]) -> pd.DataFrame:
    """The table such that no cell or label passes off the gap between two backends as the error of one."""
    is_pair = table.against != "reference"
    if is_pair.groupby([table[each] for each in places], dropna=False).nunique().gt(1).any():
        return table[~is_pair]
    if "against" in places:
        return table
    return table.assign(backend=table.backend.mask(is_pair, table.backend.astype(str) + " against " + table.against))


def _wrapped(label: str, width: int) -> str:
    """A label on several lines. A long name such as "file.py:function" breaks at its colon, and never in a word."""
    words = label.replace(".py:", ".py: ") if len(label) > width else label
    return as_text(textwrap.fill(words, width, break_on_hyphens=False, break_long_words=False))


def _levels(table: pd.DataFrame, column: str | None) -> list[Hashable]:
    return [None] if column is None else list(dict.fromkeys(table[column]))


def _idle_levels(table: pd.DataFrame, column: str) -> list[Hashable]:
    """The levels in which nothing ran, unless that is all of them."""
    levels = _levels(table, column)
    idle = [level for level in levels if (table[table[column] == level].verdict == Verdict.NOT_RUN).all()]
    return idle if len(idle) < len(levels) else []


def _label_axes(axes: Axes, xs: list[Hashable], ys: list[Hashable], across: str, down: str) -> None:
    axes.set(xlim=(0, len(xs)), ylim=(len(ys), 0), frame_on=False)
    axes.set_xticks(np.arange(len(xs)) + 0.5, [_wrapped(str(each), 13) for each in xs], size=8)
    axes.set_yticks(np.arange(len(ys)) + 0.5, list(map(as_text, ys)), size=8)
    axes.tick_params(length=0)
    axes.set_xlabel(_axis_name(across), size=9)
    axes.set_ylabel(_axis_name(down), size=9)


def _axis_name(column: str) -> str:
    return "implementation" if column == "backend" else column.replace("_", " ")


@dataclass
class _Painter:
    """Draws the cells of one picture, and remembers which marks its key must explain."""

    value: str
    verdict: str | None  # the column that goes with it
    ratio: bool
    label: str
    colours: ScalarMappable
    budgets: list[float]
    hatched: set[Verdict]
    coloured: set[Verdict]

    @staticmethod
    def of(table: pd.DataFrame, value: str) -> "_Painter":
        def drawable(column: str) -> list[float]:
            return [number for number in table[column] if 1e-200 < number < np.inf]

        part, _, measure = value.partition("_")
        verdict = next((name for name in (f"{part}_verdict", "verdict") if name in table), None)
        if measure == "ratio":
            colours = ScalarMappable(LogNorm(*RATIO_SCALE), RATIO_COLOURS)
            label = f"{'gradient' if part == 'grad' else part} error ÷ budget"
            return _Painter(value, verdict, True, label, colours, [], set(), set())
        budgets = drawable(f"{part}_budget") if measure == "error" and f"{part}_budget" in table else []
        span = drawable(value) + sorted(budgets)[:1] or [1.0]
        colours = ScalarMappable(LogNorm(min(span) / 2, max(span) * 2), colormaps["viridis_r"])
        return _Painter(value, verdict, False, value.replace("_", " "), colours, budgets, set(), set())

    def draw(self, axes: Axes, x: int, y: int, rows: pd.DataFrame | None) -> None:
        worst, number = self._worst(rows)
        corner, centre = (x + 0.02, y + 0.04), (x + 0.5, y + 0.52)
        if np.isnan(number) and not self.verdict:
            axes.text(*centre, "–", ha="center", va="center", size=7.5).set_in_layout(False)
            return
        if np.isnan(number) or worst in (Verdict.INCONCLUSIVE, Verdict.CRASH):
            self.hatched.add(worst := worst if worst in _BLANKS else Verdict.INCONCLUSIVE)
            label, hatch = _BLANKS[worst]
            axes.add_patch(Rectangle(corner, 0.96, 0.92, fc="white", ec="#bbb", hatch=hatch, lw=0.5))
            box = {"fc": "white", "ec": "none", "pad": 0.5}
            axes.text(*centre, label, ha="center", va="center", size=7.5, bbox=box).set_in_layout(False)
            return
        self.coloured.add(worst)
        colour = self.colours.to_rgba(np.clip(number, self.colours.norm.vmin, self.colours.norm.vmax))
        axes.add_patch(Rectangle(corner, 0.96, 0.92, fc=colour, ec="black", lw=1.6 if worst is Verdict.WRONG else 0))
        ink = "white" if np.dot(colour[:3], (0.3, 0.59, 0.11)) < 0.5 else "black"
        label = _number(number, self.ratio) + ("*" if worst is Verdict.CONVENTION else "")
        axes.text(*centre, label, ha="center", va="center", size=7.5, color=ink).set_in_layout(False)

    def _worst(self, rows: pd.DataFrame | None) -> tuple[Verdict, float]:
        if rows is None:
            return Verdict.NOT_RUN, np.nan
        if not self.verdict:
            return Verdict.MATCH, rows[self.value].max()
        worst, number = max(map(Verdict, rows[self.verdict]), key=list(Verdict).index), rows[self.value].max()
        if worst in RIGHT and number == 0 and (rows.verdict == Verdict.INCONCLUSIVE).all():
            return Verdict.INCONCLUSIVE, number  # an empty comparison is no agreement
        return worst, number

    def key(self, idle: list[Hashable]) -> list[Patch]:
        hatched = [each for each in _BLANKS if each in self.hatched]
        key = [Patch(fc="white", ec="#999", hatch=_BLANKS[each][1], label=_KEY.get(each, each)) for each in hatched]
        if Verdict.WRONG in self.coloured:
            key.append(Patch(fc="white", ec="black", lw=2, label="wrong"))
        if Verdict.CONVENTION in self.coloured:
            key.append(Patch(visible=False, label="* right, in its own convention"))
        if idle:
            key.append(Patch(visible=False, label=as_text(textwrap.fill(f"not run: {', '.join(map(str, idle))}", 45))))
        return key


def _number(value: float, ratio: bool) -> str:
    if value == 0 or np.isinf(value):
        return f"{value:g}"
    if 0.01 <= value < 999.5 and (ratio or value >= 0.1):
        return f"{value:.2f}" if value < 1 else f"{value:.3g}" if value >= 99.5 else f"{value:.2g}"
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
