"""What one element of an output should have been. A report's table and a reproducer's assertions print these."""

import math
from dataclasses import dataclass

import numpy as np

from .measure import CLEARLY, Part

SHOWN = 4  # how many elements of a wrong output are spelt out
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Expectation:
    """`output[index]` should be within `tolerance` of `expected`. `output` is an expression in a reproducer."""

    output: str
    index: tuple[int, ...]
    observed: float | tuple[int, ...]
    expected: float | tuple[int, ...]
    tolerance: float = 0.0
    or_else: str = ""  # a condition under which another value is right too, as Python

    @property
    def element(self) -> str:
        return f"{self.output}{list(self.index)}" if self.index else self.output

    @property
    def cells(self) -> tuple[str, str, str, str]:
        """Element, observed, expected and tolerance, as a table, a sentence and a script all spell them."""
        return self.element, str(self.observed), str(self.expected), f"{self.tolerance:g}"

    def __str__(self) -> str:
        within = self.tolerance and np.isfinite(self.expected).all()
        return ("{} is {}, expected {} ± {}" if within else "{} is {}, expected {}").format(*self.cells)


class Misshapen(Exception):
    """The outputs have shapes or types that cannot be compared with the reference."""

    def __init__(self, message: str, expectation: Expectation) -> None:
        super().__init__(message)
        self.expectation = expectation


def expectations_of(output: str, part: Part) -> list[Expectation]:
    """The worst elements of a part, with no more digits than their tolerance gives meaning to.

    One that fails clearly gets twice its budget, so that any mended kernel passes, however it rounds.
    """
    margin = 2.0 if part.ratio > CLEARLY else 1.0
    found = []
    for index in part.worst(SHOWN):
        observed, (wanted, budget) = float(part.observed[index]), part.at(index)
        tolerance = _round_up(margin * budget) if margin > 1 else float(f"{budget:.4g}")
        if not math.isfinite(observed):  # it fails at any tolerance, and a budget near overflow would only confuse
            tolerance = min(tolerance, _round_up(0.01 * max(abs(wanted), 1)))
        observed, wanted = _round_for(observed, tolerance), _round_for(wanted, tolerance)
        found.append(Expectation(output, index, observed, wanted, tolerance if tolerance > 1e-200 else 0.0))
    return found


def _round_up(tolerance: float) -> float:
    """To two digits."""
    return float(f"{tolerance * 1.05:.2g}")


def _round_for(value: float, tolerance: float) -> float:
    """To within a thousandth of the tolerance. Adding 0 takes the sign off a zero."""
    if value == 0 or not math.isfinite(value) or tolerance < 1e-200:
        return float(f"{value:.9g}") + 0.0
    digits = math.ceil(math.log10(abs(value)) - math.log10(tolerance)) + 3 if math.isfinite(tolerance) else 3
    return float(f"{value:.{min(max(digits, 3), 17)}g}")
