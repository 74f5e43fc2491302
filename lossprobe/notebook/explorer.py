"""An ipywidgets explorer: a heatmap to choose a cell from, that cell's errors and cause, and its bug report."""

import itertools
import re
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import ipywidgets as widgets
import pandas as pd
from matplotlib.figure import Figure

from ..backend.resolve import Given
from ..core import clock
from ..core.arrays import SPACING
from ..core.backend import chosen_device
from ..core.privacy import scrub, short_path
from ..core.verdict import Obstacle, Verdict
from ..operations import operation, operation_names
from ..report import html, tables
from ..report.error_map import error_map
from ..report.pictures import png
from ..report.report import Report
from ..sweep import run
from ..table import Row
from ..verify import check
from .grid import Cell, Grid, device_for, judged, read_sizes

_NO_CELL = ("choose a cell", None)
_PASSING = (Obstacle.UNAVAILABLE, Obstacle.TOO_LARGE, Obstacle.OUT_OF_MEMORY)  # another try may go better


class Explorer:
    """Each press is carried out to its end, or to the time limit, before the next.

    The results of built-in backends are remembered. A user's kernel runs anew each time, since it may have changed.
    """

    def __init__(self, kernels: dict[str, dict[str, Given]], op: str, device: object, seed: int, folder: Path) -> None:
        self._kernels = {op: {label: _latest(each) for label, each in own.items()} for op, own in kernels.items()}
        self._device, self._seed, self._folder = device, seed, folder
        self._remembered: dict[Cell, Row] = {}
        self._shown: dict[Cell, tuple[str, Row]] = {}  # the label and row of each cell of the picture
        self._working = threading.RLock()  # JupyterLab runs callbacks on another thread than cells
        self.table = pd.DataFrame()
        self.figure: Figure | None = None

        self._op = widgets.Dropdown(options=operation_names(), value=op, description="operation")
        self._backends = widgets.SelectMultiple(description="backends", rows=7)
        self._distribution = widgets.Combobox(description="distribution")
        self._dtype = widgets.Dropdown(options=list(SPACING), value="float32", description="dtype")
        self._part = widgets.Dropdown(description="output")
        self._sizes = widgets.VBox()
        self._cell = widgets.Dropdown(options=[_NO_CELL], description="cell", layout={"width": "36em"})
        self._bar = widgets.IntProgress(layout={"display": "none"})
        self._seconds = widgets.BoundedFloatText(120, min=0.001, max=86400, description="seconds")
        self._draw_button = widgets.Button(description="Draw", button_style="primary")
        self._save_button = widgets.Button(description="Write bug report")
        self._status, self._gaps, self._cause, self._saved = (widgets.HTML() for _ in range(4))
        self._map, self._errors = (widgets.Image(layout={"display": "none", "max_width": "100%"}) for _ in range(2))
        self._reset()
        self.widget = self._wired()

    def _wired(self) -> widgets.Widget:
        self._draw_button.on_click(lambda _: self._do(self._draw))
        self._save_button.on_click(lambda _: self._do(self._save))
        self._cell.observe(lambda _: self._do(self._inspect) if self._cell.value else self._clear_cell(), "value")
        self._op.observe(lambda _: self._reset(), "value")
        choices = widgets.VBox([self._op, self._distribution, self._dtype, self._part, self._seconds])
        return widgets.VBox(
            [
                widgets.HBox([choices, self._backends, self._sizes], layout={"flex_flow": "row wrap"}),
                widgets.HBox([self._draw_button, self._bar]),
                self._status,
                widgets.Box([self._map]),
                self._gaps,
                widgets.HBox([self._cell, self._save_button]),
                self._saved,
                self._cause,
                widgets.Box([self._errors]),
            ]
        )

    def _reset(self) -> None:
        """The controls of the chosen operation."""
        op = operation(self._op.value)
        ours, own = [backend.name for backend in op.backends()], list(self._kernels.get(op.name, {}))
        self._backends.options = list(dict.fromkeys(own + ours))
        kind = chosen_device(self._device).partition(":")[0]
        on_device = [backend.name for backend in op.backends() if backend.device == kind]
        self._backends.value = list(dict.fromkeys((on_device or ours)[:1] + own))
        self._distribution.options, self._distribution.value = op.distributions, "softmax"
        self._part.options = [output.name for output in op.outputs]
        self._part.value = max(op.outputs, key=lambda output: output.gradient and op.differentiable).name
        self._sizes.children = [
            widgets.Text(", ".join(map(str, sizes)), description=name, style={"description_width": "7em"})
            for name, sizes in op.grid.items()
        ]

    def wait(self) -> None:
        """Until the work in hand is done."""
        with self._working:
            pass

    def _do(self, action: Callable[[], None]) -> None:
        """Carry out a press, with the buttons off. Whatever goes wrong is shown."""
        controls = self._draw_button, self._save_button, self._cell
        with self._working, clock.limit(self._seconds.value):
            for control in controls:
                control.disabled = True
            try:
                action()
            except (Exception, KeyboardInterrupt) as error:
                said = f"Stopped: {clock.Stop.of(error).value}." if isinstance(error, KeyboardInterrupt) else str(error)
                self._status.value = f'<span style="color: #c2410c">{_lines([said])}</span>'
            self._bar.layout.display = "none"
            for control in controls:
                control.disabled = False

    def _is_own(self, cell: Cell) -> bool:
        return cell.backend in self._kernels.get(cell.op.name, {})

    def _kernel(self, cell: Cell) -> Given:
        return self._kernels[cell.op.name][cell.backend]() if self._is_own(cell) else cell.backend

    def _grid(self) -> Grid:
        """What the controls ask for, under both values of each flag, such as `renormalize`."""
        op = operation(self._op.value)
        sizes = {box.description: read_sizes(box.description, box.value) for box in self._sizes.children}
        flags = {each.name: (False, True) for each in op.case.declared() if each.default is False and not each.variant}
        settings = {"distribution": self._distribution.value.strip(), "dtype": self._dtype.value, "seed": self._seed}
        return Grid(op, self._backends.value, {**sizes, **flags}, settings)

    def _draw(self) -> None:
        """Nothing of the last picture stays, so that no cell of it can be chosen under the next."""
        grid = self._grid()
        self._cell.options, self._gaps.value = [_NO_CELL], ""
        _show(self._map, b"")
        rows = {cell: self._remembered[cell] for cell in grid.cells if cell in self._remembered}
        status = f"{len(grid.cells)} cells, {len(rows)} of them remembered."
        try:
            self._fill(rows, grid.cells)
        except KeyboardInterrupt as interrupt:
            status = f"Stopped after {len(rows)} of {len(grid.cells)} cells: {clock.Stop.of(interrupt).value}."
        rows = {cell: rows.get(cell) or cell.not_run(Obstacle.STOPPED, "the draw was stopped") for cell in grid.cells}
        self.table = grid.table(rows)
        self.figure = grid.figure(self.table, self._part.value)
        self._shown = {cell: (grid.label(cell), row) for cell, row in rows.items()}
        choices = [(f"{label}: {row['verdict']}", cell) for cell, (label, row) in self._shown.items()]
        self._cell.options = [_NO_CELL, *choices]
        self._cell.index = None  # or the browser, which forgets its choice with the options, is not told of the 0
        self._cell.index = 0
        self._status.value = status
        self._gaps.value = _lines([*tables.gaps(self.table), *tables.absentees(self.table)])
        _show(self._map, png(self.figure))

    def _fill(self, rows: dict[Cell, Row], cells: list[Cell]) -> None:
        """Add the rows that are missing, one by one. The user's own come first, in case the time runs out."""
        missing = sorted((cell for cell in cells if cell not in rows), key=lambda cell: not self._is_own(cell))
        self._bar.max, self._bar.value, self._bar.layout.display = len(cells), len(rows), None
        for name, group in itertools.groupby(missing, lambda cell: cell.backend):
            wanted = list(group)
            self._status.value = _lines([f"Running `{name}`…"])
            for cell, row in judged(wanted, self._kernel(wanted[0]), self._device):
                rows[cell] = row
                self._bar.value = len(rows)
                if not self._is_own(cell) and row["obstacle"] not in _PASSING:
                    self._remembered[cell] = row

    def _clear_cell(self) -> None:
        self._status.value = self._cause.value = self._saved.value = ""
        _show(self._errors, b"")

    def _inspect(self) -> None:
        """Run the chosen cell again, and show its errors and their cause."""
        self._clear_cell()
        cell = self._cell.value
        label, row = self._shown[cell]
        if row["verdict"] is Verdict.NOT_RUN:
            self._cause.value = _lines([_verdict_line(label, row["verdict"], row["detail"])])
            return
        self._status.value, kernel = "Looking at that cell…", self._kernel(cell)
        trial = run(cell.case(), kernel, device=device_for(cell.op, kernel, self._device))
        said = [_verdict_line(label, trial.verdict, trial.detail)]
        if trial.verdict is not row["verdict"]:
            said.append(f"The heatmap says {row['verdict']}. If you have changed the kernel since, press Draw.")
        self._cause.value = _lines(said)
        _show(self._errors, png(error_map(trial, f"Where is the error of {label}?")) if trial.parts else b"")
        if trial.failed:
            self._status.value = "Looking for the cause…"
            self._cause.value = _lines(
                [*said, *(f"{each.cause}: {each.summary}" for each in self._report(cell).findings)]
            )
        self._status.value = "Done."

    def _report(self, cell: Cell) -> Report:
        case, kernel = cell.case(), self._kernel(cell)
        report = check(cell.op.name, kernel, device_for(cell.op, kernel, self._device), case.dtype, case)
        clock.check()  # a check that is stopped gives a partial report
        return report

    def _save(self) -> None:
        if not (cell := self._cell.value):
            raise ValueError("Choose a cell first.")
        label, row = self._shown[cell]
        if row["verdict"] is Verdict.NOT_RUN:
            raise ValueError(f"That cell did not run, so there is nothing to report: {row['detail']}")
        self._status.value = "Writing the bug report…"
        name = re.sub(r"\W+", "_", f"{cell.op.name} {cell.backend} {cell.place(list(dict(cell.sizes)))}")
        folders = (self._folder / (f"{name}_{count}" if count > 1 else name) for count in itertools.count(1))
        folder = self._report(cell).save(next(each for each in folders if not each.exists()))
        (folder / ".gitignore").write_text("*\n")
        # A link to a file would depend on where the notebook's server has its root, so these links hold their files.
        files = {file: (folder / file).read_bytes() for file in ("report.html", "issue.md", "report.zip")}
        self._saved.value = html.fill("saved.html", label=label, folder=short_path(folder), files=files)
        self._status.value = "Done."

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.widget)


def _latest(kernel: Given) -> Callable[[], Given]:
    """Looks up a notebook's kernel by its name each time, since its cell may be edited and run again."""
    variables = vars(sys.modules["__main__"])
    names = [name for name in (getattr(kernel, "__name__", ""), "kernel") if variables.get(name) is kernel]
    return lambda: next((new for name in names if (new := variables.get(name, kernel)) is not kernel), kernel)


def _verdict_line(label: str, verdict: object, detail: object) -> str:
    return f"`{label}`: {verdict}. {detail or 'Every element is right, up to rounding.'}"


def _lines(texts: Iterable[str]) -> str:
    return "<br>".join(html.inline(scrub(text)) for text in texts)


def _show(image: widgets.Image, data: bytes) -> None:
    image.value, image.layout.display = data, None if data else "none"


def explore(
    kernels: dict[str, dict[str, Given]] | None = None,
    *,
    op: str = "",
    device: object = None,
    seed: int = 0,
    folder: str | Path = "outputs",
) -> Explorer:
    """The explorer, with its first heatmap drawn. `kernels` adds the user's own, as {operation: {label: kernel}}."""
    first, *_ = [operation(name) for name in (op or operation_names()[0], *(kernels or {}))]
    explorer = Explorer(kernels or {}, first.name, device, seed, Path(folder).expanduser())
    explorer._draw_button.click()
    return explorer
