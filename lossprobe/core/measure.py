"""One output against its expected values and their budgets."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .arrays import HALVES, SPACING, Array, frozen, smallest_normal
from .compiled import jit, threaded
from .exact_rows import ExactRows, as_rows, blocks, rows_per_block
from .verdict import Verdict

CLEARLY = 4.0  # an error of this many budgets cannot be mistaken for one that hovers around the budget
_LARGEST_BUDGET = 1e300
_ERROR, _BUDGET, _RATIO, _SUMMED, _OUTSIDE, _SIZE, _COARSE = range(7)  # what is measured of each row


class Spacing(NamedTuple):
    """What the output's own dtype adds to a budget: step * |x| + floor, and |x| itself where it may be flushed."""

    step: float = 0.0
    floor: float = 1e-300
    normal: float = 0.0  # the smallest normal number
    largest: float = np.inf  # beyond it, an infinity of the same sign is the right answer

    @staticmethod
    def of(*dtypes: str) -> "Spacing":
        """For an output that may have passed through any of these dtypes. Only the halves add anything."""
        halves = [(*SPACING[dtype], smallest_normal(dtype)) for dtype in dtypes if dtype in HALVES]
        if not halves:
            return Spacing()
        step, floor, normal = map(max, zip(*halves))
        return Spacing(step, floor, normal, largest=65504.0 if "float16" in dtypes else np.inf)

    @property
    def useless(self) -> float:
        """From this error on, in units of the output's size, agreement within the budget says nothing."""
        return max(0.01, 8 * self.step)


@dataclass(frozen=True, eq=False)
class Part:
    """One output (the loss, say) against the reference. `scale` multiplies `exact`; where it is NaN, nothing counts."""

    observed: Array = field(repr=False)
    exact_rows: ExactRows = field(repr=False)
    scale: Array = field(repr=False)
    spacing: Spacing
    _by_row: Array = field(repr=False)
    error: float = np.nan  # the largest absolute error
    rel_error: float = np.nan  # that, over the largest expected magnitude
    mean_error: float = np.nan
    budget: float = np.nan  # at the largest absolute error
    ratio: float = np.nan  # the largest error / budget
    outside: int = 0  # elements beyond their budget
    coarse: bool = False  # some element is off by more than `spacing.useless`

    @property
    def verdict(self) -> Verdict:
        if self.outside:
            return Verdict.WRONG
        return Verdict.INCONCLUSIVE if np.isnan(self.ratio) else Verdict.MATCH

    @property
    def exact(self) -> Array:
        return self.exact_rows.whole[0]

    @property
    def allowed(self) -> Array:
        return self.exact_rows.whole[1]

    @property
    def wrong_rows(self) -> Array:
        """Which rows have an element beyond its budget, in the shape of the output with a last axis of 1."""
        return (self._by_row[:, _OUTSIDE] > 0).reshape(_row_shape(self.observed))

    @property
    def expected(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.exact * self.scale

    @property
    def budgets(self) -> Array:
        """Per element, the error that rounding can explain."""
        with np.errstate(invalid="ignore"):
            magnitude = np.abs(np.nan_to_num(self.expected, posinf=0, neginf=0))
            budgets = self.allowed * np.abs(self.scale) + self.spacing.step * magnitude + self.spacing.floor
            budgets = np.fmin(budgets, _LARGEST_BUDGET)
            if not self.spacing.normal:
                return budgets
            return np.where(magnitude - budgets < self.spacing.normal, budgets + magnitude, budgets)

    @property
    def errors(self) -> Array:
        """Per element: inf for a NaN output, NaN where nothing counts."""
        expected = self.expected
        with np.errstate(invalid="ignore"):
            errors = np.where(self.observed == expected, 0, np.abs(self.observed - expected))
            if self.spacing.largest < np.inf:
                overflows = np.abs(expected) + np.minimum(self.budgets, np.abs(expected)) > self.spacing.largest
                errors = np.where(overflows & (self.observed * np.sign(expected) == np.inf), 0, errors)
        return np.where(np.isnan(errors) & ~np.isnan(expected), np.inf, errors)

    @property
    def ratios(self) -> Array:
        with np.errstate(all="ignore"):
            return self.errors / self.budgets

    def worst(self, count: int = 1) -> list[tuple[int, ...]]:
        """The indices of up to `count` elements: the largest errors among those that fail most clearly."""
        least = (CLEARLY if self.ratio > CLEARLY else 1) if self.outside else -1
        rows = np.flatnonzero(np.nan_to_num(self._by_row[:, _RATIO]) > least)
        worst_first = np.argsort(-self._by_row[rows, _ERROR if self.outside else _RATIO], kind="stable")
        width = self._width
        rows = np.sort(rows[worst_first[: max(count, rows_per_block(width))]])

        few = self._of_rows(rows)
        errors = np.nan_to_num(few.errors).ravel()
        with np.errstate(all="ignore"):
            ratios = np.nan_to_num(errors / few.budgets.ravel())
        candidates = np.flatnonzero(ratios > least)
        chosen = candidates[np.argsort(-(errors if self.outside else ratios)[candidates], kind="stable")[:count]]
        places = rows[chosen // width] * width + chosen % width
        return [tuple(map(int, np.unravel_index(place, self.observed.shape))) for place in places]

    def at(self, index: tuple[int, ...]) -> tuple[float, float]:
        """The expected value of one element, and its budget."""
        place = np.ravel_multi_index(index, self.observed.shape) if index else 0
        row, column = divmod(int(place), self._width)
        one = self._of_rows(np.array([row]))
        return float(one.expected[0, column]), float(one.budgets[0, column])

    @property
    def _width(self) -> int:
        return self.observed.shape[-1] if self.observed.ndim > 1 else 1

    def _of_rows(self, rows: Array) -> "Part":
        scales = np.broadcast_to(self.scale, _row_shape(self.observed)).flat[rows]
        exact_rows = ExactRows.of(*self.exact_rows.rows(rows))
        return Part(as_rows(self.observed)[rows], exact_rows, scales[:, None], self.spacing, self._by_row[rows])


def _row_shape(output: Array) -> tuple[int, ...]:
    return (*output.shape[:-1], 1) if output.ndim > 1 else output.shape


@jit
def _measure_rows(observed: Array, exact: Array, allowed: Array, scale: Array, spacing: Array, out: Array) -> None:
    step, floor, normal, largest, useless = spacing
    for row in range(len(observed)):
        factor = scale[row]
        if factor != factor:
            continue
        largest_error, its_budget, ratio, summed, outside, size, coarse = -1.0, 0.0, 0.0, 0.0, 0, 0.0, False
        for i in range(observed.shape[1]):
            expected = exact[row, i] * factor
            magnitude = abs(expected) if abs(expected) < np.inf else 0.0
            last_place = step * magnitude + floor
            budget = allowed[row, i] * abs(factor) + last_place
            if normal and magnitude - budget < normal:
                budget += magnitude
            error = 0.0 if observed[row, i] == expected else abs(observed[row, i] - expected)
            if not budget < _LARGEST_BUDGET:  # so that one which has overflowed forgives no NaN
                budget = _LARGEST_BUDGET
            overflows = magnitude + min(budget, magnitude) > largest
            if error == np.inf and overflows and observed[row, i] * np.sign(expected) == np.inf:
                error = 0.0
            if error != error:
                error = np.inf
            if error > largest_error:
                largest_error, its_budget = error, budget
            if error > ratio * budget:
                ratio = error / budget
            summed += error
            outside += error > budget
            coarse |= error - last_place > useless * max(abs(factor), magnitude)
            size = max(size, magnitude)
        out[row] = largest_error, its_budget, ratio, summed, float(outside), size, 1.0 if coarse else 0.0


@jit
def _over_all(by_row: Array) -> tuple[int, Array]:
    """How many rows count, and their measures as if they were one row."""
    counted, whole = 0, np.zeros(by_row.shape[1])
    for row in by_row:
        if row[_OUTSIDE] != row[_OUTSIDE]:
            continue
        if not counted or row[_ERROR] > whole[_ERROR]:
            whole[_ERROR], whole[_BUDGET] = row[_ERROR], row[_BUDGET]
        for summed in (_SUMMED, _OUTSIDE):
            whole[summed] += row[summed]
        for largest in (_RATIO, _SIZE, _COARSE):
            whole[largest] = np.fmax(whole[largest], row[largest])
        counted += 1
    return counted, whole


def measure(observed: Array, exact: Array, allowed: Array, spacing: Spacing, scale: Array | float = 1.0) -> Part:
    """`measure_against` whole arrays, all of one shape."""
    return measure_against(observed, ExactRows.of(exact, allowed), spacing, scale)


def measure_against(observed: Array, exact_rows: ExactRows, spacing: Spacing, scale: Array | float = 1.0) -> Part:
    """Compare `observed` with the truth times `scale`, in one pass and a few rows at a time.

    `scale` broadcasts to the output's shape, and is constant along the last axis unless the output is a vector.
    """
    scale, seen = np.asarray(scale, np.float64), as_rows(observed)
    scales, limits = np.broadcast_to(scale, _row_shape(observed)).flatten(), np.array([*spacing, spacing.useless])
    (count, width), by_row = seen.shape, np.full((len(seen), 7), np.nan)

    def measure_rows(start: int, stop: int) -> None:
        for rows in blocks(start, stop, width):
            arrays = map(frozen, (seen[rows], *exact_rows.rows(rows)))  # so that one compiled version serves all
            _measure_rows(*arrays, scales[rows], limits, by_row[rows])

    threaded(measure_rows, count, observed.size // 4)
    counted, whole = _over_all(by_row)
    if not counted:
        return Part(observed, exact_rows, scale, spacing, by_row)
    error, budget, ratio, summed, outside, size, coarse = whole.tolist()
    return Part(
        observed,
        exact_rows,
        scale,
        spacing,
        by_row,
        error=error,
        rel_error=error / size if size else np.inf if error else 0.0,
        mean_error=summed / (counted * width),
        budget=budget,
        ratio=ratio,
        outside=int(outside),
        coarse=bool(coarse),
    )
