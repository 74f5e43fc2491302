"""One output against its expected values and their budgets."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .arrays import HALVES, SPACING, Array, smallest_normal
from .compiled import jit, threaded
from .verdict import Verdict

CLEARLY = 4.0  # an error of this many budgets cannot be mistaken for one that hovers around the budget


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
    exact: Array = field(repr=False)
    allowed: Array = field(repr=False)
    scale: Array = field(repr=False)
    spacing: Spacing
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
    def expected(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.exact * self.scale

    @property
    def budgets(self) -> Array:
        """Per element, the error that rounding can explain."""
        with np.errstate(invalid="ignore"):
            magnitude = np.abs(np.nan_to_num(self.expected, posinf=0, neginf=0))
            budgets = self.allowed * np.abs(self.scale) + self.spacing.step * magnitude + self.spacing.floor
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
                overflows = np.abs(expected) + self.budgets > self.spacing.largest
                errors = np.where(overflows & (self.observed * np.sign(expected) == np.inf), 0, errors)
        return np.where(np.isnan(errors) & ~np.isnan(expected), np.inf, errors)

    @property
    def ratios(self) -> Array:
        with np.errstate(all="ignore"):
            return self.errors / self.budgets

    def worst(self, count: int = 1) -> list[tuple[int, ...]]:
        """The indices of up to `count` elements: the largest errors among those that fail most clearly."""
        errors = np.nan_to_num(self.errors).ravel()
        with np.errstate(all="ignore"):
            ratios = np.nan_to_num(errors / self.budgets.ravel())
        if self.outside:
            candidates = np.flatnonzero(ratios > (CLEARLY if self.ratio > CLEARLY else 1))
            ranks = errors[candidates]
        else:
            candidates, ranks = np.arange(len(ratios)), ratios
        chosen = []
        for _ in range(min(count, len(candidates))):
            chosen.append(candidates[best := ranks.argmax()])
            ranks[best] = -1
        return [tuple(map(int, np.unravel_index(flat, self.observed.shape))) for flat in chosen]


_ERROR, _BUDGET, _RATIO, _SUMMED, _OUTSIDE, _SIZE, _COARSE = range(7)


@jit
def _measure_rows(
    start: int, stop: int, observed: Array, exact: Array, allowed: Array, scale: Array, spacing: Array, out: Array
) -> None:
    step, floor, normal, largest, useless = spacing
    for row in range(start, stop):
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
            if error == np.inf and magnitude + budget > largest and observed[row, i] * np.sign(expected) == np.inf:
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


def measure(observed: Array, exact: Array, allowed: Array, spacing: Spacing, scale: Array | float = 1.0) -> Part:
    """Compare `observed` with `exact * scale` in one pass. All three arrays have one shape.

    `scale` broadcasts to that shape, and is constant along the last axis unless the arrays are vectors.
    """
    scale = np.asarray(scale, np.float64)
    width = observed.shape[-1] if observed.ndim > 1 else 1
    rows = observed.size // max(width, 1)
    scales = np.broadcast_to(scale, observed.shape[:-1] + (1,) if observed.ndim > 1 else observed.shape).flatten()
    flat = [np.ascontiguousarray(array).reshape(rows, width).view() for array in (observed, exact, allowed)]
    for array in flat:
        array.flags.writeable = False  # one compiled version serves all
    by_row = np.full((rows, 7), np.nan)
    threaded(_measure_rows, rows, observed.size // 4, *flat, scales, np.array([*spacing, spacing.useless]), by_row)
    by_row = by_row[~np.isnan(by_row[:, _ERROR])]
    if not len(by_row):
        return Part(observed, exact, allowed, scale, spacing)
    largest = by_row.max(0).tolist()
    error, size = largest[_ERROR], largest[_SIZE]
    return Part(
        observed,
        exact,
        allowed,
        scale,
        spacing,
        error=error,
        rel_error=error / size if size else np.inf if error else 0.0,
        mean_error=float(by_row[:, _SUMMED].sum()) / (len(by_row) * width),
        budget=float(by_row[by_row[:, _ERROR].argmax(), _BUDGET]),
        ratio=largest[_RATIO],
        outside=int(by_row[:, _OUTSIDE].sum()),
        coarse=bool(largest[_COARSE]),
    )
