"""Heatmaps of a table, and of where one output is wrong. Figures are made without pyplot, so they need no display."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from .verdict import Verdict

__all__ = ["error_map", "heatmap", "png"]

# Blue inside the budget and orange beyond it, with a step between the two.
_RATIO_COLOURS = LinearSegmentedColormap.from_list(
    "budget", [(0, "#f2f7fc"), (0.5, "#2171b5"), (0.5, "#fdd49e"), (0.75, "#ec7014"), (1, "#662506")], 512
)
_RATIO_SCALE = 1e-4, 1e4
_BLANKS = {  # verdicts with no error to show: label, hatching
    Verdict.NOT_RUN: ("not run", "///"),
    Verdict.REFUSED: ("refused", "\\\\\\"),
    Verdict.CRASH: ("crash", "xxx"),
    Verdict.INCONCLUSIVE: ("?", "..."),
    Verdict.WRONG: ("wrong", "xxx"),
}


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=96)
    return buffer.getvalue()


def _plain(text: Any) -> str:
    return str(text).replace("$", r"\$")


def _number(value: float, ratio: bool) -> str:
    if value == 0 or np.isinf(value):
        return f"{value:g}"
    if 0.01 <= value < 1000 and (ratio or value >= 0.1):
        return f"{value:.2f}" if value < 1 else f"{value:.3g}" if value >= 100 else f"{value:.2g}"
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _levels(table: Any, column: str | None) -> list[Any]:
    return [None] if column is None else list(dict.fromkeys(table[column]))


def heatmap(
    table: Any, value: str, x: str, y: str, *, col: str | None = None, row: str | None = None, title: str = ""
) -> Figure:
    """Panels of the worst `value` over `x` and `y`, on one logarithmic scale, from a table that `compare` made.

    A `value` such as "grad_ratio" is drawn against the budget at 1; one such as "grad_error" in its own units.
    A row of panels in which nothing ran is named under the picture instead of being drawn.
    """
    for name in {value, x, y, col, row} - {None, *table.columns}:
        raise ValueError(f"the table has no column {name!r}; it has {', '.join(map(str, table.columns))}")
    part, _, measure = value.partition("_")
    verdict, ratio = (f"{part}_verdict" if f"{part}_verdict" in table else "verdict"), measure == "ratio"
    idle = [each for each in _levels(table, row) if row and (table[table[row] == each].verdict == "not-run").all()]
    idle = idle if len(idle) < len(_levels(table, row)) else []
    table = table[~table[row].isin(idle)] if idle else table
    xs, ys, cols, rows = (_levels(table, column) for column in (x, y, col, row))
    budgets = table[f"{part}_budget"] if measure == "error" and f"{part}_budget" in table else table[value][:0]
    budgets, shown = (each[(each > 1e-200) & (each < np.inf)] for each in (budgets, table[value]))
    span = [*shown, *budgets.nsmallest(1)] or [1.0]
    norm = LogNorm(*_RATIO_SCALE) if ratio else LogNorm(min(span) / 2, max(span) * 2)
    colours = ScalarMappable(norm, _RATIO_COLOURS if ratio else colormaps["viridis_r"])
    margin = 0.075 * max(len(str(each)) for each in ys)
    cell = max(0.55, 0.085 * min(max(len(str(each)) for each in xs), 13))
    width = max(7.0, 2.0 + 0.3 * bool(row) + margin + len(cols) * (cell * len(xs) + 0.15))
    figure = _Picture((width, 1.55 + len(rows) * (0.27 * len(ys) + 0.2)), layout="constrained")
    panels = figure.subplots(len(rows), len(cols), sharex=True, sharey=True, squeeze=False)
    cells = {key: group for key, group in table.groupby([each for each in (y, x, row, col) if each], sort=False)}
    marks = set()
    for (i, j), axes in np.ndenumerate(panels):
        place = tuple(level for level, column in ((rows[i], row), (cols[j], col)) if column)
        for a, b in np.ndindex(len(ys), len(xs)):
            marks.add(_draw_cell(axes, b, a, cells.get((ys[a], xs[b], *place)), value, verdict, colours, ratio))
        if col and i == 0:
            heading = str(cols[j]) if col == "backend" else f"{col} = {cols[j]}"
            axes.set_title(_plain(textwrap.fill(heading, max(int(cell * len(xs) * 14), 24))), size=8.5, pad=3)
        if row and j == len(cols) - 1:
            style = {"rotation": -90, "ha": "left", "va": "center", "ma": "center", "size": 8.5, "weight": "bold"}
            axes.text(len(xs) + 0.08, len(ys) / 2, _plain(textwrap.fill(str(rows[i]), max(3 * len(ys), 10))), **style)
        axes.set(xlim=(0, len(xs)), ylim=(len(ys), 0), frame_on=False)
        axes.set_xticks(np.arange(len(xs)) + 0.5, [_plain(textwrap.fill(str(each), 13)) for each in xs], size=8)
        axes.set_yticks(np.arange(len(ys)) + 0.5, list(map(_plain, ys)), size=8)
        axes.tick_params(length=0)
        axes.set_xlabel(x.replace("_", " ") * (i == len(rows) - 1), size=9)
        axes.set_ylabel(y.replace("_", " ") * (j == 0), size=9)
    _colour_bar(figure, panels, colours, f"{part} error ÷ budget" if ratio else value.replace("_", " "), ratio, budgets)
    key = [Patch(fc="white", ec="#999", hatch=_BLANKS[each][1], label=each) for each in _BLANKS if each in marks]
    key += [Patch(fc="white", ec="black", lw=2, label="wrong")] * ("outlined" in marks)
    key += [Patch(visible=False, label="* a convention is involved")] * (Verdict.CONVENTION in marks)
    key += [Patch(visible=False, label=_plain(textwrap.fill(f"not run: {', '.join(map(str, idle))}", 70)))] * bool(idle)
    if key:
        figure.legend(handles=key, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    figure.suptitle(_plain(textwrap.fill(title, int(width * 11))), size=11, weight="bold")
    return figure


def _draw_cell(axes: Any, x: int, y: int, rows: Any, value: str, verdict: str, colours: Any, ratio: bool) -> str:
    """Returns the mark that the key must explain."""
    worst = Verdict.NOT_RUN if rows is None else max(map(Verdict, rows[verdict]), key=list(Verdict).index)
    if rows is not None and worst in (Verdict.MATCH, Verdict.CONVENTION) and (rows.verdict == "inconclusive").all():
        worst = Verdict.INCONCLUSIVE if rows[value].max() == 0 else worst  # an empty comparison is no agreement
    number = np.nan if rows is None else rows[value].max()
    if np.isnan(number) or worst in (Verdict.INCONCLUSIVE, Verdict.CRASH):
        worst = worst if worst in _BLANKS else Verdict.INCONCLUSIVE
        label, hatch = _BLANKS[worst]
        axes.add_patch(Rectangle((x + 0.02, y + 0.04), 0.96, 0.92, fc="white", ec="#bbb", hatch=hatch, lw=0.5))
        box = {"fc": "white", "ec": "none", "pad": 0.5}
        axes.text(x + 0.5, y + 0.52, label, ha="center", va="center", size=7.5, bbox=box).set_in_layout(False)
        return worst
    colour, wrong = colours.to_rgba(np.clip(number, colours.norm.vmin, colours.norm.vmax)), worst is Verdict.WRONG
    axes.add_patch(Rectangle((x + 0.02, y + 0.04), 0.96, 0.92, fc=colour, ec="black", lw=1.6 * wrong))
    ink = "white" if np.dot(colour[:3], (0.3, 0.59, 0.11)) < 0.5 else "black"
    label = _number(number, ratio) + "*" * (worst is Verdict.CONVENTION)
    axes.text(x + 0.5, y + 0.52, label, ha="center", va="center", size=7.5, color=ink).set_in_layout(False)
    return "outlined" if wrong else worst


def _colour_bar(figure: Figure, panels: Any, colours: Any, label: str, ratio: bool, budgets: Any = ()) -> None:
    aspect = 5 * figure.get_figheight()
    bar = figure.colorbar(colours, ax=panels, extend="both" if ratio else "neither", aspect=aspect, pad=0.02)
    bar.minorticks_off()
    bar.ax.tick_params(labelsize=8)
    if ratio:
        bar.set_ticks([1e-4, 1e-2, 1, 1e2, 1e4], labels=["0.0001", "0.01", "1: budget", "100", "10,000"])
        bar.ax.axhline(1, color="black", lw=2)
    elif len(budgets):
        low, high = np.clip([min(budgets), max(budgets)], colours.norm.vmin, colours.norm.vmax)
        bar.ax.plot([0.5, 0.5], [low, high], "_-", color="#e66101", lw=2, mew=2, ms=10, clip_on=False)
        label += "\n(orange: the range of the budgets)"
    bar.set_label(label, size=9)


def error_map(trial: Any, title: str = "Where is the error?") -> Figure:
    """From the result of `run`: error / budget for each sample, and across the output of the worst one."""
    if not trial.parts:
        raise ValueError(f"there is no output to draw: the verdict is {trial.verdict} ({trial.detail})")
    case, colours = trial.call.case, ScalarMappable(LogNorm(*_RATIO_SCALE), _RATIO_COLOURS.with_extremes(bad="#ccc"))
    figure = _Picture((9, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 2))
    ratios = {name: np.atleast_1d(part.ratios) for name, part in trial.parts.items()}
    ratios = {name: np.moveaxis(each, case.batch_axis * (each.ndim > 2), 0) for name, each in ratios.items()}
    batch = max(map(len, ratios.values()))
    samples = np.array([np.resize(np.fmax.reduce(r.reshape(len(r), -1), 1), batch) for r in ratios.values()]).T
    _image(left, samples, colours, "output", case.axes[case.batch_axis].replace("batch", "sample"), "the worst of each")
    left.set_xticks(range(len(ratios)), list(ratios))
    name, shown = list(ratios.items())[-1]
    if shown.ndim > 2:
        sample = int(np.nan_to_num(samples[:, -1]).argmax())
        across, down = [axis.removesuffix(" + 1") for axis in case.axes if axis != "batch"][:2]
        shown = shown[sample] if shown.ndim == 3 else np.fmax.reduce(shown[sample], -1)
        _image(right, shown.T, colours, across, down, f"{name} of sample {sample}")
    else:
        name, shown = next(iter(ratios.items()))
        _image(right, shown.reshape(len(shown), -1), colours, "position", left.get_ylabel(), name)
    _colour_bar(figure, [left, right], colours, "error ÷ budget (grey: not judged)", True)
    figure.suptitle(_plain(title), size=11, weight="bold")
    return figure


def _image(axes: Any, ratios: Any, colours: Any, across: str, down: str, title: str) -> None:
    height, width = ratios.shape
    for axis, size in enumerate(ratios.shape):  # keep the worst of each block, so that one bad element stays visible
        ratios = np.fmax.reduceat(ratios, np.unique(np.linspace(0, size, 60 + 90 * axis, False).astype(int)), axis)
    style = {"aspect": "auto", "interpolation": "nearest", "extent": (-0.5, width - 0.5, height - 0.5, -0.5)}
    axes.imshow(colours.to_rgba(np.ma.masked_invalid(np.clip(ratios, *_RATIO_SCALE))), **style)
    axes.set(xlabel=across, ylabel=down)
    axes.set_title(title, size=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
