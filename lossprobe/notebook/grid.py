"""The explorer's work, apart from its widgets: a grid of generated cases on some backends."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd
from matplotlib.figure import Figure

from ..backend.resolve import Given, resolve
from ..backend.setup import set_up
from ..core import clock
from ..core.case import Case
from ..core.operation import Operation
from ..core.values import read_value
from ..core.verdict import Obstacle, Verdict
from ..report.heatmap import heatmap
from ..sweep import rows_by_case
from ..table import Row

_GROUPED = re.compile(r"(?<!\d)[1-9]\d{0,2}(,\d{3})+(?!\d)")
_MOST_CELLS = 2000


def read_sizes(name: str, text: str) -> tuple[int, ...]:
    """Whole numbers between commas or spaces."""
    if grouped := _GROUPED.search(text):
        one, two = grouped[0].replace(",", ""), grouped[0].replace(",", ", ")
        raise ValueError(f'In {name}, "{grouped[0]}" could be one number or several. Write "{one}" or "{two}".')
    sizes = read_value(name, re.sub(r"[,;]?\s+|;", ", ", text.strip()), [0])
    if not sizes or not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError(f'{name} must be whole numbers separated by commas, as in "4, 1500", not {text!r}')
    return tuple(dict.fromkeys(sizes))


@dataclass(frozen=True)
class Cell:
    """One generated case on one backend."""

    op: Operation
    backend: str
    sizes: tuple[tuple[str, int], ...]
    settings: tuple[tuple[str, object], ...]  # the generator's other keywords

    def case(self) -> Case:
        return self.op.generate(**dict(self.sizes), **dict(self.settings))

    def place(self, names: Sequence[str]) -> str:
        """As in "target_length 20, classes 5"."""
        return ", ".join(f"{name} {size}" for name, size in self.sizes if name in names)

    def not_run(self, obstacle: Obstacle, reason: str) -> Row:
        """Its row, where no backend was called."""
        row: Row = {"op": self.op.name, **dict(self.sizes), **dict(self.settings), "hazard": False}
        row |= {"backend": self.backend, "against": "reference", "verdict": Verdict.NOT_RUN, "obstacle": obstacle}
        row |= {"cause": "", "detail": reason, "device": "", "version": ""}
        for output in self.op.outputs:
            row |= {f"{output.name}_verdict": Verdict.NOT_RUN, f"{output.name}_ratio": float("nan")}
        return row


@dataclass(frozen=True)
class Grid:
    """Every combination of the sizes, on each backend."""

    op: Operation
    backends: Sequence[str]
    sizes: Mapping[str, Sequence[int]]  # and flags, such as `renormalize`. The first two are the axes
    settings: Mapping[str, object]

    def __post_init__(self) -> None:
        if not self.backends:
            raise ValueError("Choose at least one backend.")
        if len(self.cells) > _MOST_CELLS:
            raise ValueError(f"{len(self.cells):,} cells are too many for one picture; `lp.compare` takes any number.")

    @cached_property
    def cells(self) -> list[Cell]:
        places = [tuple(zip(self.sizes, values)) for values in itertools.product(*self.sizes.values())]
        return [Cell(self.op, name, place, (*self.settings.items(),)) for name in self.backends for place in places]

    def label(self, cell: Cell) -> str:
        """What tells it from the other cells."""
        varying = [name for name, sizes in self.sizes.items() if len(sizes) > 1]
        return ", ".join(filter(None, [cell.backend, cell.place(varying)]))

    def table(self, rows: Mapping[Cell, Row]) -> pd.DataFrame:
        table = pd.DataFrame([rows[cell] for cell in self.cells])
        return table.assign(case=table.groupby(list(self.sizes), sort=False).ngroup())

    def figure(self, table: pd.DataFrame, part: str) -> Figure:
        """A panel for each backend, and a row of panels for each value of the sizes that are no axis.

        A cell is marked as wrong also if that is for another output than `part`.
        """
        failed = table.verdict.isin([Verdict.WRONG, Verdict.CRASH])
        table = table.assign(**{f"{part}_verdict": table[f"{part}_verdict"].mask(failed, table.verdict)})
        x, y, *others = self.sizes
        varying = [name for name in others if len(self.sizes[name]) > 1]
        table = table.assign(sizes=[cell.place(varying) for cell in self.cells])
        output = next(output for output in self.op.outputs if output.name == part)
        setting = "{}, {distribution} scores, {dtype}".format(self.op.title, **self.settings)
        title = f"{output.verb.capitalize()} the {output.noun} right? ({setting})"
        return heatmap(table, f"{part}_ratio", x, y, col="backend", row="sizes" if varying else None, title=title)


def device_for(op: Operation, kernel: Given, device: object) -> str:
    """A backend that is tied to another device was chosen on purpose, so it runs there with no warning."""
    return resolve(op, kernel).device_for(device)


def judged(cells: Sequence[Cell], kernel: Given, device: object) -> Iterator[tuple[Cell, Row]]:
    """The cells of one backend, as each is finished. One whose case cannot be made is not run, and stops nothing."""
    try:
        label, device = cells[0].backend, device_for(cells[0].op, kernel, device)
    except ValueError as error:  # such as a file that is not there
        yield from ((cell, cell.not_run(Obstacle.UNAVAILABLE, str(error))) for cell in cells)
        return
    waiting: list[Case] = []
    cases = (waiting.pop() for _ in cells)  # one sweep takes them as they are made, so that one child serves them all
    with contextlib.closing(rows_by_case(cases, {label: kernel}, partial(set_up, device=device), device)) as rows:
        for cell in cells:
            clock.check()
            try:
                waiting.append(cell.case())
            except ValueError as error:
                obstacle = Obstacle.TOO_LARGE if isinstance(error, MemoryError) else Obstacle.OUTSIDE
                yield cell, cell.not_run(obstacle, str(error))
            else:
                yield cell, next(rows)[0]
