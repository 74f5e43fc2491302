"""The vocabulary of a judgement, and the measurement of one output against its budget."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from .arrays import HALVES, SPACING, Array, rounded
from .compiled import jit, threaded


class Verdict(StrEnum):
    """From best to worst."""

    MATCH = "match"
    CONVENTION = "convention"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not-run"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASH = "crash"


class Cause(StrEnum):
    """Why an output differs. `advice` says where to look."""

    advice: str

    def __new__(cls, value: str, advice: str = "") -> "Cause":
        member = str.__new__(cls, value)
        member._value_, member.advice = value, advice
        return member

    SIZE_THRESHOLD = "size-threshold", "Look for a block size, a fixed buffer or a loop tail at that size."
    PADDING = "padding", "Bound every loop by the sample's own lengths, and zero the gradient beyond them."
    INFEASIBLE = "infeasible", "A sample with no alignment has an infinite loss, or else 0 and no gradient."
    REPEATED_LABELS = "repeated-labels", "Look at the transition between two equal labels."
    EMPTY_TARGET = "empty-target", "With no labels there is one path, all blanks; look at the first and last states."
    SHORT_INPUT = "short-input", "Look at loops that never run, and at what is assumed about the number of frames."
    BLANK_INDEX = "blank-index", "Look for a constant where the `blank` argument belongs."
    RANGE = "range", "Look for an exp without its maximum subtracted, a clamp, or a finite stand-in for -inf."
    LOW_PRECISION = "low-precision", "Look for a cast, an accumulator or an approximation coarser than the input."
    UPSTREAM_GRADIENT = "upstream-gradient", "Backward must multiply each sample by its own incoming gradient."
    GRADIENT_SCALE = "gradient-scale", "Look for a factor that is applied to only one of loss and gradient."
    BATCH_DEPENDENCE = "batch-dependence", "Look for an offset, a length or a buffer that samples share."
    ROW_DUPLICATION = "row-duplication", "Look at how a thread or block finds its row."
    STRIDES = "strides", "Use the tensor's strides, make it contiguous, or refuse it."
    NON_DETERMINISTIC = "non-deterministic", "Look for uninitialised memory, a race, or state kept between calls."
    MUTATES_INPUT = "mutates-input", "Write to a buffer of the kernel's own."
    NEGATIVE_SCORES = "negative-scores", "Look for a maximum or a mask that starts from 0 rather than -inf."
    TIES = "ties", "Mask a chosen entry by its index, not by its value."
    RENORMALIZATION = "renormalization", "Divide by the sum of the chosen weights exactly when the flag is set."
    PRUNING = "pruning", "Widen the beam, or turn pruning off."
    NON_FINITE_INPUT = "non-finite-input", "Look for inf - inf and 0 * NaN; select rather than multiply by a mask."
    INVALID_LABELS = "invalid-labels", "Check the labels before using them as indices."
    UNEXPLAINED = "unexplained", "Step through the smallest case; the evidence lists what was ruled out."
    HIDDEN_SOFTMAX = "hidden-softmax", "The kernel normalises its input. Compare it on normalised input only."
    REDUCTION = "reduction", "The kernel sums or divides its losses. Ask it for one loss per sample."
    ZERO_INFINITY = "zero-infinity", "Infeasible samples drop out of training silently."
    SENTINEL = "sentinel", "Infeasible samples get a large finite loss, which `isinf` will not find."


FAILURES = (Verdict.WRONG, Verdict.CRASH)
ABSENT = (Verdict.REFUSED, Verdict.NOT_RUN)


@dataclass(frozen=True, eq=False)
class Part:
    """One output (the loss, say) against the reference. `scale` multiplies `exact`; where it is NaN, nothing counts."""

    observed: Array = field(repr=False)
    exact: Array = field(repr=False)
    allowed: Array = field(repr=False)
    scale: Array = field(repr=False)
    spacing: tuple[float, float]
    error: float  # the largest absolute error
    rel_error: float  # that, over the largest expected magnitude
    mean_error: float
    budget: float  # at the largest absolute error
    ratio: float  # the largest error / budget
    outside: int  # elements beyond their budget
    coarse: bool  # some element is off by over 0.01, beyond the rounding of the output itself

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
        with np.errstate(invalid="ignore"):
            last_place = self.spacing[0] * np.abs(np.nan_to_num(self.expected, posinf=0)) + self.spacing[1]
            return self.allowed * np.abs(self.scale) + last_place

    @property
    def errors(self) -> Array:
        """Per element: inf for a NaN output, NaN where nothing counts."""
        expected = self.expected
        with np.errstate(invalid="ignore"):
            errors = np.where(self.observed == expected, 0, np.abs(self.observed - expected))
        return np.where(np.isnan(errors) & ~np.isnan(expected), np.inf, errors)

    @property
    def ratios(self) -> Array:
        with np.errstate(all="ignore"):
            return self.errors / self.budgets

    def worst(self, count: int = 1) -> list[tuple[int, ...]]:
        """The indices of the elements furthest outside their budget; large errors come before tiny ones."""
        errors, ratios = np.nan_to_num(self.errors).ravel(), np.nan_to_num(self.ratios).ravel()
        order = np.argsort(-(np.where(ratios > 1, errors, -1) if self.outside else ratios), kind="stable")[:count]
        return [tuple(map(int, np.unravel_index(flat, self.observed.shape))) for flat in order]


@dataclass(frozen=True, eq=False)
class Judgement:
    verdict: Verdict
    detail: str = ""
    parts: dict[str, Part] = field(default_factory=dict)
    conventions: dict[Cause, str] = field(default_factory=dict)  # each with what was seen
    form: str = ""  # which form of the gradient was seen
    samples: tuple[int, ...] = ()  # those that are wrong
    symptom: str = ""  # of a failure: a part's name, "shape", "input" or "crash"


@jit
def _measure_rows(
    start: int, stop: int, observed: Array, exact: Array, allowed: Array, scale: Array, spacing: Array, out: Array
) -> None:
    for row in range(start, stop):
        factor = scale[row]
        if factor != factor:
            continue
        largest_error, its_budget, ratio, summed, outside, size, coarse = -1.0, 0.0, 0.0, 0.0, 0, 0.0, False
        for i in range(observed.shape[1]):
            expected = exact[row, i] * factor
            magnitude = abs(expected) if abs(expected) < np.inf else 0.0
            last_place = spacing[0] * magnitude + spacing[1]
            budget = allowed[row, i] * abs(factor) + last_place
            error = 0.0 if observed[row, i] == expected else abs(observed[row, i] - expected)
            if error != error:
                error = np.inf
            if error > largest_error:
                largest_error, its_budget = error, budget
            if error > ratio * budget:
                ratio = error / budget
            summed += error
            outside += error > budget
            coarse |= error - last_place > 0.01 * max(abs(factor), magnitude)
            size = max(size, magnitude)
        out[row] = largest_error, its_budget, ratio, summed, float(outside), size, 1.0 if coarse else 0.0


def measure(observed: Array, exact: Array, allowed: Array, spacing: tuple[float, float], scale: Any = 1.0) -> Part:
    """Compare in one pass. `scale` is constant along the last axis, unless the arrays are vectors."""
    scale = np.asarray(scale, np.float64)
    width = observed.shape[-1] if observed.ndim > 1 else 1
    rows = observed.size // max(width, 1)
    scales = np.broadcast_to(scale, observed.shape[:-1] + (1,) if observed.ndim > 1 else observed.shape).flatten()
    flat = [np.ascontiguousarray(array).reshape(rows, width).view() for array in (observed, exact, allowed)]
    for array in flat:
        array.flags.writeable = False  # one compiled version serves all
    out = np.full((rows, 7), np.nan)
    threaded(_measure_rows, rows, observed.size // 4, *flat, scales, np.array(spacing), out)
    out = out[~np.isnan(out[:, 0])]
    if not len(out):
        return Part(observed, exact, allowed, scale, spacing, np.nan, np.nan, np.nan, np.nan, np.nan, 0, False)
    error, budget = map(float, out[out[:, 0].argmax(), :2])
    (_, _, ratio, _, _, size, coarse), (summed, outside) = out.max(0).tolist(), out[:, 3:5].sum(0).tolist()
    relative = error / size if size else np.inf if error else 0.0
    statistics = error, relative, summed / (len(out) * width), budget, ratio, int(outside), bool(coarse)
    return Part(observed, exact, allowed, scale, spacing, *statistics)


def output_spacing(observed: Array, dtype: str, input_dtype: str) -> tuple[float, float]:
    """The last place that a half-precision output adds to its budget, also if it was widened before its return."""
    if dtype in HALVES:
        return SPACING[dtype]
    if input_dtype in HALVES and np.array_equal(rounded(observed, input_dtype), observed, equal_nan=True):
        return SPACING[input_dtype]
    return 0.0, 1e-300


def describe(name: str, part: Part) -> str:
    """The worst element of a part, in words."""
    (at,) = part.worst()
    budget = f" ± {part.budgets[at]:.2g}" * bool(part.budgets[at] > 1e-200)
    observed, expected = float(part.observed[at]) + 0, float(part.expected[at]) + 0  # adding 0 unsigns a zero
    if part.observed.itemsize < 8 and 3.5e38 < abs(expected) < np.inf:
        budget = ", which float32 cannot hold"
    return f"{name}{list(at) if at else ''} is {observed:.9g}, expected {expected:.9g}{budget}"
