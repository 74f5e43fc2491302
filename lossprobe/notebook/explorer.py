"""An ipywidgets explorer: a heatmap to choose a cell from, that cell's errors and cause, and its bug report."""

import itertools
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import ipywidgets as widgets
import pandas as pd
from markupsafe import escape
from matplotlib.figure import Figure

from ..backend.builtin import built_in, chosen_device
from ..backend.resolve import Given, resolve
from ..core.arrays import SPACING
from ..core.privacy import scrub
from ..operations import operation, operation_names
from ..publish.error_map import error_map
from ..publish.heatmap import heatmap
from ..publish.pictures import png
from ..publish.report import Report
from ..sweep import compare, run
from ..table import Row
from ..verify import check

_Made = TypeVar("_Made")
Cell = tuple[str, str, tuple[tuple[str, object], ...]]  # operation, backend, the generator's keywords


class Explorer:
    """The controls are read when a button is pressed. The work is done on one other thread, and remembered."""

    def __init__(self, kernels: dict[str, dict[str, Given]], op: str, device: object, seed: int, folder: Path) -> None:
        self._kernels, self._device, self._seed, self._folder = kernels, device, seed, folder
        self._rows: dict[Cell, Row] = {}
        self._details: dict[Cell, tuple[bytes, str]] = {}
        self._reports: dict[Cell, Report] = {}
        self._thread, self._latest = ThreadPoolExecutor(1), 0
        self._job: Future[None] | None = None
        self.table = pd.DataFrame()
        self.figure: Figure | None = None
        self._op = widgets.Dropdown(options=operation_names(), value=op, description="operation")
        self._backends = widgets.SelectMultiple(description="backends", rows=7)
        self._distribution = widgets.Combobox(description="distribution")
        self._dtype = widgets.Dropdown(options=list(SPACING), value="float32", description="dtype")
        self._part = widgets.Dropdown(description="output")
        self._sizes = widgets.VBox()
        self._cell = widgets.Dropdown(description="cell", layout={"width": "36em"})
        self._status, self._cause = widgets.HTML(), widgets.HTML()
        self._map, self._errors = (widgets.Image(layout={"display": "none", "max_width": "100%"}) for _ in range(2))
        draw, save = (
            widgets.Button(description="Draw", button_style="primary"),
            widgets.Button(description="Write bug report"),
        )
        draw.on_click(lambda _: self._submit(self._draw))
        save.on_click(lambda _: self._submit(self._save))
        self._op.observe(lambda _: self._reset(), "value")
        self._cell.observe(lambda change: self._submit(self._inspect) if change.new else None, "value")
        choices = widgets.VBox([self._op, self._distribution, self._dtype, self._part])
        controls = widgets.HBox([choices, self._backends, self._sizes], layout={"flex_flow": "row wrap"})
        pictures = [widgets.Box([image]) for image in (self._map, self._errors)]
        rows = controls, widgets.HBox([draw, self._status]), pictures[0], widgets.HBox([self._cell, save])
        self.widget = widgets.VBox([*rows, self._cause, pictures[1]])
        self._reset()

    def _reset(self) -> None:
        op = operation(self._op.value)
        ours, own = [backend.name for backend in built_in(op)], list(self._kernels.get(op.name, {}))
        self._backends.options = ours + own
        kind = chosen_device(self._device).partition(":")[0]
        on_device = [backend.name for backend in built_in(op) if backend.device == kind]
        self._backends.value = (on_device or ours)[:1] + own
        self._distribution.options, self._distribution.value = op.distributions, "softmax"
        self._part.options = [output.name for output in op.outputs]
        self._part.value = max(op.outputs, key=lambda output: output.gradient and op.differentiable).name
        self._sizes.children = [
            widgets.Text(", ".join(map(str, sizes)), description=name, style={"description_width": "7em"})
            for name, sizes in op.grid.items()
        ]

    def wait(self) -> None:
        """Until the work in hand is done."""
        if self._job:
            self._job.result()

    def _submit(self, prepare: Callable[[], Callable[[], str]]) -> None:
        """A newer request overtakes one that has not begun. Any mistake becomes a message."""

        def attempt(action: Callable[[], _Made]) -> _Made | None:
            try:
                return action()
            except Exception as error:
                self._status.value = f'<span style="color: #c2410c">{escape(scrub(str(error)))}</span>'
                return None

        def finish(ticket: int) -> None:
            if (ticket == self._latest or prepare != self._inspect) and work and (message := attempt(work)):
                self._status.value = escape(scrub(message))

        if work := attempt(prepare):
            self._latest += 1
            self._status.value = "Working…"
            self._job = self._thread.submit(finish, self._latest)
            if "google.colab" in sys.modules:  # Colab shows a widget's changes only while a cell or callback runs
                self.wait()

    def _kernel(self, cell: Cell) -> Given:
        return self._kernels.get(cell[0], {}).get(cell[1], cell[1])

    def _device_of(self, cell: Cell) -> str:
        """A backend that is tied to another device was chosen on purpose, so it runs there with no warning."""
        return resolve(operation(cell[0]), self._kernel(cell)).device_for(self._device)

    def _draw(self) -> Callable[[], str]:
        op, part, names = operation(self._op.value), self._part.value, self._backends.value
        sizes = {box.description: _numbers(box.description, box.value) for box in self._sizes.children}
        fixed = {"distribution": self._distribution.value, "dtype": self._dtype.value, "seed": self._seed}
        grid = [(*zip(sizes, values), *fixed.items()) for values in itertools.product(*sizes.values())]
        if not names:
            raise ValueError("choose at least one backend")

        def work() -> str:
            cells = [(op.name, name, keywords) for name in names for keywords in grid]
            fresh = [cell for cell in cells if cell not in self._rows]
            for name, group in itertools.groupby(fresh, lambda cell: cell[1]):
                self._status.value, wanted = f"Running {escape(name)}…", list(group)
                cases = [partial(op.generate, **dict(cell[2])) for cell in wanted]
                table = compare(cases, {name: self._kernel(wanted[0])}, device=self._device_of(wanted[0]))
                self._rows.update(zip(wanted, table.to_dict("records")))
            self.table, (x, y) = pd.DataFrame([self._rows[cell] for cell in cells]), list(sizes)[:2]
            title = f"{op.title} on {fixed['distribution']} input in {fixed['dtype']}: is the {part} within its budget?"
            self.figure = heatmap(self.table, f"{part}_ratio", x, y, col="backend", title=title)
            _show(self._map, png(self.figure))
            varying = [name for name in sizes if len(sizes[name]) > 1]
            places = [", ".join(f"{name} {dict(cell[2])[name]}" for name in varying) for cell in cells]
            labels = [f"{cell[1]}, {place}: {self._rows[cell]['verdict']}" for cell, place in zip(cells, places)]
            self._cell.options = [("choose a cell", None), *zip(labels, cells)]
            self._cell.index, self._cause.value = 0, ""
            _show(self._errors, b"")
            return f"{len(cells)} cells, {len(cells) - len(fresh)} of them remembered."

        return work

    def _chosen(self) -> Cell:
        if not self._cell.value:
            raise ValueError("choose a cell first")
        return self._cell.value

    def _report(self, cell: Cell) -> Report:
        if cell not in self._reports:
            case = operation(cell[0]).generate(**dict(cell[2]))
            self._reports[cell] = check(cell[0], self._kernel(cell), self._device_of(cell), case.dtype, case)
        return self._reports[cell]

    def _inspect(self) -> Callable[[], str]:
        cell = self._chosen()

        def work() -> str:
            if cell not in self._details:
                case = operation(cell[0]).generate(**dict(cell[2]))
                trial = run(case, self._kernel(cell), device=self._device_of(cell))
                said = [f"{trial.verdict}: {trial.detail or 'inside the budget'}"]
                if trial.failed:
                    said += [f"{finding.cause}: {finding.summary}" for finding in self._report(cell).findings]
                self._details[cell] = (
                    png(error_map(trial)) if trial.parts else b"",
                    "<br>".join(map(escape, said)),
                )
            _show(self._errors, self._details[cell][0])
            self._cause.value = self._details[cell][1]
            return "Done."

        return work

    def _save(self) -> Callable[[], str]:
        cell = self._chosen()

        def work() -> str:
            folders = (self._folder / f"{cell[0]}_cell_{number}" for number in itertools.count(1))
            return f"Wrote {self._report(cell).save(next(f for f in folders if not f.exists())) / 'report.zip'}"

        return work

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.widget)


def _show(image: widgets.Image, data: bytes) -> None:
    image.value, image.layout.display = data, None if data else "none"


def _numbers(name: str, text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise ValueError(f"{name} must be whole numbers separated by commas, not {text!r}")
    return list(dict.fromkeys(map(int, words)))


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
    explorer = Explorer(kernels or {}, first.name, device, seed, Path(folder))
    explorer._submit(explorer._draw)
    explorer.wait()
    return explorer
