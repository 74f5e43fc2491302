"""The exact CTC loss and gradient in float64, and the rounding budget that goes with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import SPACING, Array, computable, require_memory, roundoff
from ..compiled import SPLIT_LIMIT, exp, jit, largest, shifted_exp, threaded, total
from ..sequence.judge import FLOOR, Reading, gradient_terms
from ..verdict import Cause
from .case import Case
from .recursions import log_domain, wide_range

TRUE_FORM, TORCH_FORM = "true derivative", "plus exp(log_probs)"


@jit
def _solve(
    start: int,
    stop: int,
    values: Array,
    targets: Array,
    frames: Array,
    labels: Array,
    blank: int,
    limit: float,
    out: Array,
    grad: Array,
) -> None:
    column, used = np.empty(values.shape[2], np.int64), np.empty(values.shape[2], np.int64)
    for n in range(start, stop):
        if frames[n] == 0:
            out[0, n] = np.inf if labels[n] else 0.0
            continue
        column[:] = -1
        states, count = np.zeros(2 * labels[n] + 1, np.uint32), 0
        for s in range(len(states)):
            label = targets[n, s // 2] if s % 2 else blank
            if column[label] < 0:
                column[label], used[count] = count, label
                count += 1
            states[s] = column[label]
        x, gamma = np.empty((frames[n], count)), np.zeros((frames[n], count))
        undefined = beyond = False
        for t in range(frames[n]):
            for c in range(count):
                x[t, c] = score = values[t, n, used[c]]
                undefined |= not score < np.inf
                beyond |= limit <= abs(score) < np.inf
        if undefined:
            out[0, n] = gamma[:] = np.nan
        elif beyond:
            out[0, n], out[1, n] = log_domain(x, states, gamma)
        else:
            out[0, n], out[1, n] = wide_range(x, states, gamma)
        for t in range(frames[n]):
            for c in range(count):
                grad[t, n, used[c]] = 0.0 - gamma[t, c]


@jit
def _summarise(start: int, stop: int, values: Array, frames: Array, out: Array) -> None:
    spare = np.empty(values.shape[2])
    for t in range(start, stop):
        for n in range(values.shape[1]):
            if t < frames[n]:
                out[0, t, n] = out[1, t, n] = top = largest(values[t, n])
                if abs(top) < np.inf:
                    shifted_exp(values[t, n], top, spare)
                    out[1, t, n] += math.log(total(spare))


@jit
def _fill_form(
    start: int,
    stop: int,
    values: Array,
    frames: Array,
    true: Array,
    shift: Array,
    factor: Array,
    leak: Array,
    terms: tuple[float, float, float],
    grad: Array,
    budget: Array,
) -> None:
    in_gradient, in_budget, unit = terms
    for t in range(start, stop):
        for n in range(values.shape[1]):
            row, occupancy, out, allowed = values[t, n], true[t, n], grad[t, n], budget[t, n]
            scale, offset = factor[n], shift[t, n]
            if t >= frames[n] or not abs(offset) < np.inf:
                out[:], allowed[:] = 0.0, scale * FLOOR
                continue
            for c in range(len(row)):
                log_p = max(row[c] - offset, -750.0)
                p = exp(log_p)
                out[c] = occupancy[c] + in_gradient * p
                allowed[c] = scale * (FLOOR - occupancy[c] + in_budget * p) + unit * (4 + 2 * abs(log_p)) * p
                allowed[c] += leak[n, c]


@dataclass(frozen=True, eq=False)
class Exact:
    """`loss` [N], and `grad` [T, N, C]: the derivative of the summed loss, which is minus the posterior occupancy.

    An infeasible sample has loss inf and gradient 0. The budgets are computed on first use.
    """

    case: Case = field(repr=False)
    loss: Array
    grad: Array = field(repr=False)
    _magnitude: Array = field(repr=False)
    _cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def _frames(self) -> Array:
        """The largest score and the logsumexp of every frame, [2, T, N]; 0 in padding."""
        values = computable(self.case.log_probs)
        out = np.zeros((2, *values.shape[:2]))
        threaded(_summarise, len(values), values.size // 2, values, self.case.input_lengths, out)
        return out

    @cached_property
    def _used(self) -> Array:
        """Which classes each sample's paths can cross, [N, C]."""
        case, used = self.case, np.zeros(self.grad.shape[1:], bool)
        samples, positions = np.nonzero(np.arange(case.targets.shape[1]) < case.target_lengths[:, None])
        used[samples, case.targets[samples, positions]] = used[:, case.blank] = True
        return used

    @cached_property
    def void(self) -> Array:
        """Samples whose frames hold NaN or +inf, for which no answer is right or wrong."""
        return ~(self._frames[0] < np.inf).all(0)

    @cached_property
    def normalised(self) -> Array:
        slack = max(1e-4, SPACING[self.case.dtype][0] * (1 + math.log(self.grad.shape[2])))
        return (np.abs(self._frames[1]) <= slack).all(0) | self.void

    @property
    def mean_weights(self) -> Array:
        return 1 / np.maximum(self.case.target_lengths, 1) / len(self.loss)

    @property
    def loss_budget(self) -> Array:
        return next(self.readings(roundoff(self.case.dtype))).budget

    @property
    def grad_budget(self) -> Array:
        return next(self.readings(roundoff(self.case.dtype))).forms[TRUE_FORM]()[1]

    def readings(self, unit: float) -> Iterator[Reading]:
        """The input as given, then the input through a softmax. Shifting a frame leaves the occupancy as it is."""
        frames, finite = self.case.input_lengths, np.isfinite(self.loss)
        magnitude = np.where(finite, np.maximum(np.abs(self.loss), self._magnitude * ~self.normalised), 0)
        budget = unit * (frames + 4) * (magnitude + 2)
        yield Reading(self.loss, budget, self._forms(budget, unit, False))
        tops, sums = np.nan_to_num(self._frames, posinf=0, neginf=0)
        loss = self.loss + sums.sum(0)
        magnitude = np.where(finite, np.maximum(magnitude, np.abs(loss)), 0)
        softmax = 2 * np.abs(tops).sum(0) + frames * (self.grad.shape[2] / 2)
        budget = unit * ((frames + 4) * (magnitude + 2) + softmax)
        convention = None if self.normalised.all() else Cause.HIDDEN_SOFTMAX
        yield Reading(loss, budget, self._forms(budget, unit, True), convention)

    def _forms(self, budget: Array, unit: float, softmax: bool) -> dict[str, Any]:
        return {form: partial(self._form, form, budget, unit, softmax) for form in (TORCH_FORM, TRUE_FORM)}

    def _form(self, form: str, budget: Array, unit: float, softmax: bool) -> tuple[Array, Array]:
        if (key := (form, unit, softmax)) not in self._cache:
            values, out = computable(self.case.log_probs), (np.empty(self.grad.shape), np.empty(self.grad.shape))
            shift = self._frames[1] if softmax else np.where(self.void, np.nan, np.zeros(values.shape[:2]))
            terms = float(form == TORCH_FORM), float(softmax), unit
            inputs = values, self.case.input_lengths, np.nan_to_num(self.grad) if self.void.any() else self.grad, shift
            factor, leak = gradient_terms(budget, self.case.input_lengths)
            threaded(
                _fill_form, len(values), values.size // 2, *inputs, factor, leak[:, None] * self._used, terms, *out
            )
            self._cache[key] = out
        return self._cache[key]


def reference(case: Case, plain: bool = False) -> Exact:
    """`plain` keeps to the log domain, which otherwise serves only magnitudes of 700,000 and more."""
    values, frames, labels = computable(case.log_probs), case.input_lengths, case.target_lengths
    lattices = frames * (2.0 * labels + 1)
    needed = 8 * values.size + 64 * values[:, 0].size
    if plain or (lattices.max() > 2**22 and _has_extremes(values)):
        needed += 32 * lattices.max()
    require_memory(needed, f"the reference for log_probs of shape {list(values.shape)}")
    out, grad = np.zeros((2, len(frames))), np.zeros(values.shape)
    inputs = values, case.targets, frames, labels, case.blank, 0.0 if plain else SPLIT_LIMIT
    threaded(_solve, len(frames), int(lattices.sum()), *inputs, out, grad)
    return Exact(case, out[0], grad, out[1])


def _has_extremes(values: Array) -> bool:
    return bool((np.isfinite(values) & (np.abs(values) >= SPLIT_LIMIT)).any())


def memory(case: Case) -> float:
    """The forms of the gradient with their budgets, and a backend's alpha and beta."""
    frames, batch, _ = case.log_probs.shape
    return 80.0 * case.log_probs.size + 2.0 * case.log_probs.itemsize * frames * batch * (2 * case.targets.shape[1] + 1)
