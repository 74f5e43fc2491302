"""The exact CTC loss and gradient in float64, and the rounding budget that goes with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..core.arrays import HALVES, SPACING, Array, computable, log_softmax, require_memory
from ..core.compiled import SPLIT_LIMIT, exp, jit, largest, shifted_exp, threaded, total
from ..core.exact_rows import ExactRows, Rows, row_numbers
from ..core.verdict import Cause
from ..loss.exact import TRUE_FORM, Reading
from ..sequence.budget import FLOOR, gradient_terms, half_log_prob_error, half_occupancy_error, half_term_error
from ..sequence.exact import ExactSequenceLoss
from .case import Case
from .recursions import log_domain, wide_range

TORCH_FORM = "plus exp(log_probs)"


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
    numbers: Array,
    values: Array,
    frames: Array,
    true: Array,
    shift: Array,
    factor: Array,
    leak: Array,
    terms: tuple[float, float, float, float],
    grad: Array,
    budget: Array,
) -> None:
    in_gradient, in_budget, roundings, unit = terms
    for index, number in enumerate(numbers):
        t, n = divmod(number, values.shape[1])
        row, occupancy, out, allowed, leaked = values[t, n], true[t, n], grad[index], budget[index], leak[n]
        scale, offset = factor[n], shift[t, n]
        if t >= frames[n] or not abs(offset) < np.inf:
            out[:], allowed[:] = 0.0, scale * FLOOR
            continue
        for c in range(len(row)):
            log_p = max(row[c] - offset, -750.0)
            p = exp(log_p)
            out[c] = occupancy[c] + in_gradient * p
            allowed[c] = scale * (FLOOR - occupancy[c] + in_budget * p) + unit * (roundings + 2 * abs(log_p)) * p
            allowed[c] += leaked[c]


@dataclass(frozen=True, eq=False)
class ExactCtc(ExactSequenceLoss):
    """`loss` [N], and `grad` [T, N, C], which is minus the posterior occupancy γ.

    For a case that holds logits, they are those of its log-softmax: the gradient is then softmax - γ.
    """

    case: Case = field(repr=False)
    plain_loss: Array  # of the scores as they are, with no softmax
    plain_grad: Array = field(repr=False)
    _magnitude: Array = field(repr=False)  # [N]: the largest per-frame posterior mean of |log alpha| or |log beta|
    _cache: dict[tuple[str, float, bool], ExactRows] = field(default_factory=dict, repr=False)

    @cached_property
    def loss(self) -> Array:  # type: ignore[override]
        return self.plain_loss if self.case.meant_as_log_probs else self._loss_of_logits

    @cached_property
    def grad(self) -> Array:  # type: ignore[override]
        if self.case.meant_as_log_probs:
            return self.plain_grad
        counted = self.case.live.T & np.isfinite(self.plain_loss)
        return self.plain_grad + np.where(counted[..., None], np.exp(log_softmax(self.case.log_probs)), 0)

    @property
    def _loss_of_logits(self) -> Array:
        return self.plain_loss + np.nan_to_num(self._frames[1], posinf=0, neginf=0).sum(0)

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
        case, used = self.case, np.zeros(self.plain_grad.shape[1:], bool)
        samples, positions = np.nonzero(case.labelled)
        used[samples, case.targets[samples, positions]] = used[:, case.blank] = True
        return used

    @cached_property
    def void(self) -> Array:
        """Samples whose frames hold NaN or +inf."""
        return ~(self._frames[0] < np.inf).all(0)

    @cached_property
    def normalised(self) -> Array:
        """Samples whose frames all sum to 1, as far as their dtype can tell."""
        slack = max(1e-4, SPACING[self.case.dtype][0] * (1 + math.log(self.case.classes)))
        return (np.abs(self._frames[1]) <= slack).all(0) | self.void

    @property
    def mean_weights(self) -> Array:
        return 1 / np.maximum(self.case.target_lengths, 1) / self.case.batch_size

    def readings(self, unit: float) -> Iterator[Reading]:
        """The input as given, unless it holds logits; then the input through a softmax.

        As given, B = u·(T + 4)·(M + 2), where M is the largest magnitude in the recursion. That is |loss|, or for
        unnormalised input the largest posterior mean of |log alpha| or |log beta| in a frame, if that is more.
        With X the sum of each frame's largest |score|, a softmax adds u·2X for subtracting those, and
        u·T·C/2 for its sums. An error in a sum shifts a whole frame, which
        leaves the occupancy as it is, so that last term stays out of the gradient's budget.
        """
        frames, finite = self.case.input_lengths, np.isfinite(self.plain_loss)
        magnitude = np.where(finite, np.maximum(np.abs(self.plain_loss), self._magnitude * ~self.normalised), 0)
        if self.case.meant_as_log_probs:
            budget = unit * (frames + 4) * (magnitude + 2)
            yield Reading(self.plain_loss, budget, self._forms(budget, unit, softmax=False))

        loss, tops = self._loss_of_logits, np.nan_to_num(self._frames[0], posinf=0, neginf=0)
        magnitude = np.where(finite, np.maximum(magnitude, np.abs(loss)), 0)
        of_paths = unit * ((frames + 4) * (magnitude + 2) + 2 * np.abs(tops).sum(0))
        budget = of_paths + unit * frames * (self.case.classes / 2)
        if self.case.dtype in HALVES:
            for sample, occupancy, log_probs in self._samples(softmax=True):
                budget[sample] += (occupancy * half_log_prob_error(log_probs, self.case.dtype)).sum()
        forms = self._forms(of_paths, unit, softmax=True)
        if self.normalised.all():
            yield Reading(loss, budget, forms)
        else:  # no log-softmax came before, whose backward pass would supply the softmax's own term
            convention = Cause.HIDDEN_SOFTMAX if self.case.meant_as_log_probs else None
            yield Reading(loss, budget, {TORCH_FORM: forms[TORCH_FORM]}, convention)

    def _forms(self, budget: Array, unit: float, softmax: bool) -> dict[str, partial[ExactRows]]:
        return {form: partial(self._form, form, budget, unit, softmax) for form in (TORCH_FORM, TRUE_FORM)}

    def _form(self, form: str, loss_budget: Array, unit: float, softmax: bool) -> ExactRows:
        """The gradient and its budget, F·(γ + FLOOR) + u·p·(4 + 2·|ln p|) + K·used. A softmax adds (F + u·C)·p.

        `gradient_terms` has F and K, and `used` is 1 for the blank and the target's labels. The term in |ln p| is for
        GPUs, which compute exp(x) as exp2(x·log2(e)).
        """
        if (form, unit, softmax) in self._cache:
            return self._cache[form, unit, softmax]
        values, frames = computable(self.case.log_probs), self.case.input_lengths
        true = np.nan_to_num(self.plain_grad) if self.void.any() else self.plain_grad
        shift = self._frames[1] if softmax else np.where(self.void, np.nan, np.zeros(values.shape[:2]))
        factor, leak = gradient_terms(loss_budget, frames)
        roundings = 4.0 + self.case.classes if softmax else 4.0
        terms = float(form == TORCH_FORM), float(softmax), roundings, unit
        inputs = values, frames, true, shift, factor, leak[:, None] * self._used, terms

        def some(rows: Rows) -> tuple[Array, Array]:
            numbers = row_numbers(rows, shift.size)
            grad, budget = np.empty((2, len(numbers), values.shape[2]))
            _fill_form(numbers, *inputs, grad, budget)
            return grad, budget

        truth = ExactRows(true.shape, some)
        if self.case.dtype in HALVES:
            self._allow_for_halves(truth.whole[1], softmax)
            truth = ExactRows.of(*truth.whole)
        return self._cache.setdefault((form, unit, softmax), truth)

    def _allow_for_halves(self, budget: Array, softmax: bool) -> None:
        """With half input, the gradient's two terms may be half, and so may a softmax."""
        dtype = self.case.dtype
        for sample, occupancy, log_probs in self._samples(softmax):
            p = np.exp(np.minimum(log_probs, 700))
            extra = half_term_error(occupancy, dtype) + half_term_error(p, dtype)
            if softmax:
                errors = half_log_prob_error(log_probs, dtype)
                extra += p * np.expm1(np.minimum(errors, 100)) + half_occupancy_error(occupancy, errors, dtype)
            budget[: len(extra), sample] += extra

    def _samples(self, softmax: bool) -> Iterator[tuple[int, Array, Array]]:
        """Each sample that has an answer, with its occupancy and its log-probabilities, both [its frames, C]."""
        for sample in np.flatnonzero(np.isfinite(self.plain_loss) & ~self.void).tolist():
            length = self.case.input_lengths[sample]
            shift = self._frames[1, :length, sample, None] if softmax else 0.0
            yield sample, -self.plain_grad[:length, sample], self.case.log_probs[:length, sample].astype(float) - shift


def reference(case: Case, plain: bool = False) -> ExactCtc:
    """loss[n] = -ln Σ_paths Π_t exp(log_probs[t, n, path[t]]), over the paths that collapse to sample n's target.

    Frames beyond a sample's length are ignored, and get a gradient of 0.
    `plain` keeps to the log domain, which otherwise serves only magnitudes of 700,000 and more.
    """
    values, frames, labels = computable(case.log_probs), case.input_lengths, case.target_lengths
    lattices = frames * (2.0 * labels + 1)
    needed = 8 * values.size + 64 * values[:, 0].size
    if plain or (lattices.max() > 2**22 and _has_extremes(values)):
        needed += 32 * lattices.max()
    require_memory(needed, f"the reference for log_probs of shape {list(values.shape)}")
    out, grad = np.zeros((2, len(frames))), np.zeros(values.shape)
    inputs = values, case.targets, frames, labels, case.blank, 0.0 if plain else SPLIT_LIMIT
    threaded(_solve, len(frames), int(lattices.sum()), *inputs, out, grad)
    return ExactCtc(case, out[0], grad, out[1])


def _has_extremes(values: Array) -> bool:
    return bool((np.isfinite(values) & (np.abs(values) >= SPLIT_LIMIT)).any())
