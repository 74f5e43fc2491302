"""An ipywidgets explorer: a heatmap to choose a cell from, that cell's errors and cause, and its bug report."""

import itertools
import re
from collections.abc import Callable, Iterable
from functools import partial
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
from .jobs import Job, Jobs

_DRAW, _INSPECT, _SAVE = "draw", "inspect", "save"
_NO_CELL = ("choose a cell", None)
_PASSING = (Obstacle.UNAVAILABLE, Obstacle.TOO_LARGE, Obstacle.OUT_OF_MEMORY)  # another try may go better


class Explorer:
    """The controls are read when a button is pressed, and the work is done on another thread.

    The results of built-in backends are remembered. A user's kernel runs anew each time, since any of its files may
    have changed.
    """

    def __init__(self, kernels: dict[str, dict[str, Given]], op: str, device: object, seed: int, folder: Path) -> None:
        self._kernels, self._device, self._seed, self._folder = kernels, device, seed, folder
        self._remembered: dict[Cell, Row] = {}
        self._drawn: tuple[Grid, dict[Cell, Row]] | None = None
        self._jobs = Jobs(self._complain, self._show_busy)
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
        self._cancel = widgets.Button(description="Cancel", disabled=True)
        self._status, self._gaps, self._cause, self._saved = (widgets.HTML() for _ in range(4))
        self._map, self._errors = (widgets.Image(layout={"display": "none", "max_width": "100%"}) for _ in range(2))
        self._reset()
        self.widget = self._wired()

    def _wired(self) -> widgets.Widget:
        draw = widgets.Button(description="Draw", button_style="primary")
        save = widgets.Button(description="Write bug report")
        draw.on_click(lambda _: self._guarded(self._draw))
        save.on_click(lambda _: self._guarded(self._save))
        self._cancel.on_click(lambda _: self._jobs.cancel(self._announce_cancelling))
        self._op.observe(lambda _: self._reset(), "value")
        self._cell.observe(lambda _: self._guarded(self._inspect), "value")
        choices = widgets.VBox([self._op, self._distribution, self._dtype, self._part])
        return widgets.VBox(
            [
                widgets.HBox([choices, self._backends, self._sizes], layout={"flex_flow": "row wrap"}),
                widgets.HBox([draw, self._cancel, self._bar]),
                self._status,
                widgets.Box([self._map]),
                self._gaps,
                widgets.HBox([self._cell, save]),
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
        self._jobs.wait()

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self._complain(error)

    def _complain(self, error: BaseException) -> None:
        message = "Cancelled." if isinstance(error, KeyboardInterrupt) else str(error)
        self._status.value = f'<span style="color: #c2410c">{_lines([message])}</span>'

    def _announce_cancelling(self) -> None:
        self._status.value = "Cancelling…"

    def _show_busy(self, busy: bool) -> None:
        self._cancel.disabled = not busy
        if not busy:
            self._bar.layout.display = "none"

    def _is_own(self, cell: Cell) -> bool:
        return cell.backend in self._kernels.get(cell.op.name, {})

    def _kernel(self, cell: Cell) -> Given:
        return self._kernels.get(cell.op.name, {}).get(cell.backend, cell.backend)

    def _draw(self) -> None:
        """Nothing of the last picture stays, so that no cell of it can be chosen under the next."""
        sizes = {box.description: read_sizes(box.description, box.value) for box in self._sizes.children}
        settings = {"distribution": self._distribution.value.strip(), "dtype": self._dtype.value, "seed": self._seed}
        grid = Grid(operation(self._op.value), self._backends.value, sizes, settings)
        self._jobs.overtake(_DRAW, _INSPECT)
        self._drawn, self._cell.options, self._cell.disabled = None, [_NO_CELL], True
        self._status.value, self._gaps.value, self._saved.value = "Drawing…", "", ""
        _show(self._map, b"")
        self._jobs.submit(_DRAW, partial(self._drawing, grid, self._part.value))

    def _drawing(self, grid: Grid, part: str, job: Job) -> None:
        cells = grid.cells
        rows = {cell: self._remembered[cell] for cell in cells if cell in self._remembered}
        status = f"{len(cells)} cells, {len(rows)} of them remembered."
        try:
            self._fill(rows, cells, job)
        except KeyboardInterrupt:
            status = f"Cancelled after {len(rows)} of {len(cells)} cells."
        if job.overtaken:
            return
        rows = {cell: rows.get(cell) or cell.not_run(Obstacle.STOPPED, "the draw was cancelled") for cell in cells}
        table = grid.table(rows)
        figure = grid.figure(table, part)
        picture = png(figure)
        with self._jobs.showing(job):
            self.table, self.figure, self._drawn = table, figure, (grid, rows)
            self._cell.options = [_NO_CELL, *((f"{grid.label(cell)}: {rows[cell]['verdict']}", cell) for cell in cells)]
            self._cell.index = None  # or the browser, which forgets its choice with the options, is not told of the 0
            self._cell.index, self._cell.disabled = 0, False
            self._status.value = status
            self._gaps.value = _lines([*tables.gaps(table), *tables.absentees(table)])
            _show(self._map, picture)

    def _fill(self, rows: dict[Cell, Row], cells: list[Cell], job: Job) -> None:
        """Add the rows that are missing, one by one. The user's own come first, in case they cancel."""
        missing = sorted((cell for cell in cells if cell not in rows), key=lambda cell: not self._is_own(cell))
        for name, group in itertools.groupby(missing, lambda cell: cell.backend):
            wanted = list(group)
            self._progress(job, name, len(rows), len(cells))
            for cell, row in judged(wanted, self._kernel(wanted[0]), self._device):
                rows[cell] = row
                if not self._is_own(cell) and row["obstacle"] not in _PASSING:
                    self._remembered[cell] = row
                self._progress(job, name, len(rows), len(cells))

    def _progress(self, job: Job, backend: str, done: int, total: int) -> None:
        with self._jobs.showing(job):
            self._bar.max, self._bar.value, self._bar.layout.display = total, done, None
            self._status.value = _lines([f"Running `{backend}`: {done} of {total} cells are done."])

    def _inspect(self) -> None:
        """What was shown of another cell goes at once."""
        self._jobs.overtake(_INSPECT)
        self._status.value = self._cause.value = self._saved.value = ""
        _show(self._errors, b"")
        if not (self._cell.value and self._drawn):
            return
        cell, (grid, rows) = self._cell.value, self._drawn
        self._cause.value = _lines([_verdict_line(grid.label(cell), rows[cell]["verdict"], rows[cell]["detail"])])
        if rows[cell]["verdict"] is not Verdict.NOT_RUN:
            self._status.value = "Looking at that cell…"
            self._jobs.submit(_INSPECT, partial(self._inspecting, cell, grid.label(cell), rows[cell]["verdict"]))

    def _inspecting(self, cell: Cell, label: str, drawn: object, job: Job) -> None:
        clock.check()
        kernel = self._kernel(cell)
        trial = run(cell.case(), kernel, device=device_for(cell.op, kernel, self._device))
        said = [_verdict_line(label, trial.verdict, trial.detail)]
        if trial.verdict is not drawn:
            said.append(f"The heatmap says {drawn}. If you have changed the kernel since, press Draw.")
        picture = png(error_map(trial, f"Where is the error of {label}?")) if trial.parts else b""
        with self._jobs.showing(job):
            self._cause.value, self._status.value = _lines(said), "Looking for the cause…" if trial.failed else "Done."
            _show(self._errors, picture)
        if trial.failed:
            said += [f"{finding.cause}: {finding.summary}" for finding in self._report(cell).findings]
            with self._jobs.showing(job):
                self._cause.value, self._status.value = _lines(said), "Done."

    def _report(self, cell: Cell) -> Report:
        case, kernel = cell.case(), self._kernel(cell)
        report = check(cell.op.name, kernel, device_for(cell.op, kernel, self._device), case.dtype, case)
        clock.check()  # a check that is cancelled gives a partial report
        return report

    def _save(self) -> None:
        if not (self._cell.value and self._drawn):
            raise ValueError("Choose a cell first.")
        cell, (grid, rows) = self._cell.value, self._drawn
        if rows[cell]["verdict"] is Verdict.NOT_RUN:
            raise ValueError(f"That cell did not run, so there is nothing to report: {rows[cell]['detail']}")
        self._status.value = "Writing the bug report…"
        self._jobs.submit(_SAVE, partial(self._saving, cell, grid.label(cell)))

    def _saving(self, cell: Cell, label: str, job: Job) -> None:
        name = re.sub(r"\W+", "_", f"{cell.op.name} {cell.backend} {cell.place(list(cell.op.grid))}")
        folders = (self._folder / (f"{name}_{count}" if count > 1 else name) for count in itertools.count(1))
        folder = self._report(cell).save(next(each for each in folders if not each.exists()))
        (folder / ".gitignore").write_text("*\n")
        # A link to a file would depend on where the notebook's server has its root, so these links hold their files.
        files = {file: (folder / file).read_bytes() for file in ("report.html", "issue.md", "report.zip")}
        with self._jobs.showing(job):
            self._saved.value = html.fill("saved.html", label=label, folder=short_path(folder), files=files)
            self._status.value = "Done."

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.widget)


def _verdict_line(label: str, verdict: object, detail: object) -> str:
    return f"`{label}`: {verdict}. {detail or 'Every element is inside its budget.'}"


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
    explorer._guarded(explorer._draw)
    explorer.wait()
    return explorer
