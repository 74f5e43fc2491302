"""Comparing a loss and its gradient with the reference, under every legitimate convention."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.arrays import Array, roundoff
from ..core.case import Case
from ..core.exact_rows import ExactRows
from ..core.expectation import FLOAT32_MAX, Expectation, Misshapen, expectations_of
from ..core.judge import Comparison, Exact, Terms
from ..core.measure import Part, Spacing, measure, measure_against
from ..core.result import Result
from ..core.verdict import Cause, Output

SENTINEL = 1e4  # a finite loss above this may stand for inf
TRUE_FORM = "true derivative"


def outputs(kind: type[Case]) -> tuple[Output, Output]:
    """The loss [N], and its gradient, which has the axes of the scores."""
    gradient = Output("grad", "gradient", kind.declared()[0].axes, dependent=True, gradient=True)
    return Output("loss", "loss", (kind.batch_name,)), gradient


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to take the input: its losses [N], their budgets, and each form of the gradient with its budget."""

    loss: Array
    budget: Array
    forms: Mapping[str, Callable[[], ExactRows]]  # the commonest first
    convention: Cause | None = None
    words: str = "it applies a softmax to its input"  # for that convention
    clipped_last: Callable[[Array], ExactRows] | None = (
        None  # if the gradient is clamped after these factors [N], not before
    )


class ExactLoss(Exact):
    """`loss` [N], and `grad` in the shape of the input: the derivative of the summed loss.

    An infeasible sample has loss inf and gradient 0, and so has one whose true loss is beyond float32's range. A
    sample that holds NaN is not judged, but its neighbours are. The budgets are computed on first use.
    """

    case: Case
    loss: Array
    grad: Array

    @abstractmethod
    def readings(self, unit: float) -> Iterator[Reading]:
        """The plainest first."""

    @property
    @abstractmethod
    def void(self) -> Array:
        """The samples for which no answer is right or wrong, [N]."""

    @property
    @abstractmethod
    def mean_weights(self) -> Array:
        """What reduction="mean" multiplies each sample's loss by, [N]. NaN where the mean is over nothing."""

    @abstractmethod
    def reductions(self, scalar: bool) -> Iterator[tuple[Array, str]]:
        """What kernels are known to multiply each sample's loss by, [N], each with its words.

        scalar: the kernel returns the sum of those products, and not each of them.
        """

    @property
    def loss_budget(self) -> Array:
        return next(self.readings(roundoff(self.case.dtype))).budget

    @property
    def grad_budget(self) -> Array:
        *_, plainest = next(self.readings(roundoff(self.case.dtype))).forms.values()
        return plainest().whole[1]

    def compare(self, result: Result, unit: float, terms: Terms) -> Comparison:
        asked = result.options.get("reduction", terms.reduction)
        result = _with_plain_loss(self.case, replace(result, options={**result.options, "reduction": asked}), asked)
        _check_shapes(self.case, result, asked)
        with np.errstate(all="ignore"):
            reductions = _open_reductions(self, result, asked, terms)
            best = _best_fit(self, result, _fit_losses(self, result, unit, reductions, terms), terms.form)
            fitting = frozenset(
                words
                for weights, words in reductions
                if not _fit_loss(self, result, best.reading, weights).loss.outside
            )
            if not fitting and asked in terms.reductions:  # so a mended kernel is held to the commonest one left
                best = _best_fit(self, result, _fit_losses(self, result, unit, reductions[:1], terms), terms.form)
        undefined = ""
        if (self.void | np.isinf(_as_returned(self.loss, result))).all():
            undefined = "no sample has a defined, finite loss" if self.void.any() else "every sample is infeasible"
        parts = {"loss": best.loss, "grad": best.gradient} if best.gradient else {"loss": best.loss}
        fitted = parts, best.conventions, best.form, undefined
        learnt = {asked: fitting}
        return LossComparison(*fitted, reductions=learnt, exact=self, result=result, reading=best.reading, unit=unit)


@dataclass(frozen=True, eq=False, kw_only=True)
class LossComparison(Comparison):
    """It knows the other right answers for an infeasible sample, and the plain answer behind a convention."""

    exact: ExactLoss = field(repr=False)
    result: Result = field(repr=False)
    reading: Reading = field(repr=False)  # that the parts were measured under
    unit: float

    def expectations(self, output: Output) -> list[Expectation]:
        return [
            replace(each, or_else=self._or_else(output, each))
            for each in expectations_of(output.name, self._widest_tolerance(output))
        ]

    def describe(self, output: Output, worst: Expectation) -> str:
        if output.gradient and (losses := self.reduced_alone()):
            return f"the loss is {losses} while the gradient is that of the true loss: {worst}"
        return str(worst)

    def reduced_alone(self) -> str:
        """If the loss is divided by something and the gradient is not: the loss, as "1 instead of 2". Otherwise ""."""
        loss, grad = self.parts["loss"], self.parts.get("grad")
        if grad is None or loss.outside or Cause.REDUCTION not in self.conventions or not grad.outside:
            return ""
        upstream = np.reshape(self.result.weights or [1.0] * len(self.exact.loss), grad.scale.shape)
        scale = np.where(np.abs(grad.scale) > 0, upstream, grad.scale)
        forms = self.reading.forms.values()
        scales = scale, scale / len(self.exact.loss)  # of a sum and of a mean
        if all(measure_against(grad.observed, form(), grad.spacing, each).outside for form in forms for each in scales):
            return ""
        true = self.reading.loss if loss.observed.ndim else self.reading.loss.sum(keepdims=True)
        sample = np.argmax(np.nan_to_num(np.abs(true - loss.observed), posinf=0))
        return f"{np.ravel(loss.observed)[sample]:.4g} instead of {true[sample]:.4g}"

    def _widest_tolerance(self, output: Output) -> Part:
        """A wrong part under the widest budget that needs no convention, since a mended kernel may use all of that."""
        part, (*_, last) = self.parts[output.name], self.exact.readings(self.unit)
        if last.convention or not (last.budget > self.reading.budget).any():
            return part
        if output.gradient:
            allowed = last.forms[self.form]().whole[1]
        else:
            allowed = np.asarray(part.allowed * np.max(last.budget / self.reading.budget))
        roomier = measure(part.observed, part.exact, allowed, part.spacing, part.scale)
        return roomier if roomier.outside else part

    def _or_else(self, output: Output, expectation: Expectation) -> str:
        """An infeasible sample has several right answers: inf or a sentinel with any gradient, or 0 with none."""
        infeasible = np.isinf(self.exact.loss)
        if not self.parts["loss"].observed.ndim:
            return f"loss > {SENTINEL:g}" if infeasible.any() else ""
        sample = expectation.index[output.axes.index(self.exact.case.batch_name)]
        if not infeasible[sample]:
            return ""
        return (
            f"loss[{sample}] > {SENTINEL:g}"
            if output.gradient
            else f"loss[{sample}] == 0 or loss[{sample}] > {SENTINEL:g}"
        )

    def departures(self) -> list[Expectation]:
        seen = self.parts["loss"]
        asked = self.result.options.get("reduction")
        if not seen.observed.ndim and asked not in ("sum", "mean"):
            return [Expectation("loss.shape", (), (), self.exact.loss.shape)]
        weights = self.exact.mean_weights if asked == "mean" else 1.0
        plain, budget = self.exact.loss * weights, np.nan_to_num(self.exact.loss_budget * weights, posinf=0)
        counted = np.where(self.exact.void, np.nan, 1.0)
        if not seen.observed.ndim:
            plain, budget, counted = plain.sum(), budget.sum() * 2, counted.mean()
        part = measure(seen.observed, np.asarray(plain), np.asarray(budget), seen.spacing, counted)
        return expectations_of("loss", part) if part.outside else []


@dataclass(frozen=True, eq=False)
class _Fit:
    """The outputs under one reading and one reduction and, once it is measured, one form of the gradient."""

    reading: Reading
    loss: Part
    scale: Array  # of each sample's gradient; NaN where any gradient will do
    conventions: dict[Cause, str]
    form: str = ""
    gradient: Part | None = None

    @property
    def ratio(self) -> float:
        return np.fmax(self.loss.ratio, self.gradient.ratio if self.gradient else 0)


def _as_returned(loss: Array, result: Result) -> Array:
    """A loss beyond float32's range, as under a mask of its most negative number, is as good as infeasible."""
    return loss if result.dtypes[0] == "float64" else np.where(loss > FLOAT32_MAX, np.inf, loss)


def _with_plain_loss(case: Case, result: Result, asked: object) -> Result:
    """A reduced loss may have the shape [1] for [], as the warp family's has, and Keras's has [N, 1] for [N]."""
    loss, *rest = result.outputs
    if loss.shape == (1,) and (case.batch_size > 1 or asked in ("sum", "mean")):
        return replace(result, outputs=(loss.reshape(()), *rest))
    if loss.shape == (case.batch_size, 1):
        return replace(result, outputs=(loss[:, 0], *rest))
    return result


def _readings(exact: ExactLoss, unit: float, terms: Terms) -> Iterable[Reading]:
    """A convention that the signature states is no longer one: it is the only right reading."""
    stated = [each for each in exact.readings(unit) if each.convention in terms.stated] if terms.stated else []
    return [replace(each, convention=None) for each in stated] or exact.readings(unit)


def _check_shapes(case: Case, result: Result, asked: object) -> None:
    loss, *rest = result.outputs
    allowed: list[tuple[int, ...]] = [()] if asked in ("sum", "mean") else [(case.batch_size,)]
    if asked is None:
        allowed.append(())
    if loss.shape not in allowed:
        expectation = Expectation("loss.shape", (), loss.shape, allowed[0])
        raise Misshapen(f"the loss has shape {list(loss.shape)}, expected {list(allowed[0])}", expectation)
    if rest and rest[0].shape != case.values.shape:
        expectation = Expectation("grad.shape", (), rest[0].shape, case.values.shape)
        raise Misshapen(
            f"the gradient has shape {list(rest[0].shape)}, expected {list(case.values.shape)}", expectation
        )
    if len(rest) > 1:
        expectation = Expectation("loss.shape", (), loss.shape, loss.shape)
        raise Misshapen(f"it returned {len(result.outputs)} values, expected a loss or (loss, grad)", expectation)


def _open_reductions(exact: ExactLoss, result: Result, asked: object, terms: Terms) -> list[tuple[Array, str]]:
    """The reductions that suit the loss's shape. A kernel must keep to those that fit its earlier answers.

    The shape of a single sample's loss does not show whether it was reduced.
    """
    is_scalar, known = not result.outputs[0].ndim, terms.reductions.get(asked)
    shapes = [is_scalar] if exact.case.batch_size > 1 else [is_scalar, not is_scalar]
    kept = [each for scalar in shapes for each in _reductions(exact, scalar, asked) if not known or each[1] in known]
    if not kept:  # it gave a scalar on earlier batches and now gives a vector, or the reverse
        _check_shapes(exact.case, result, "none" if is_scalar else "sum")
    return kept


def _reductions(exact: ExactLoss, scalar: bool, asked: object) -> Iterator[tuple[Array, str]]:
    """Weights of the samples' losses, each with the convention that it stands for ("" if it was asked for)."""
    ones = np.ones(len(exact.loss))
    if scalar == (asked in ("sum", "mean")):
        yield exact.mean_weights if asked == "mean" else ones, ""
    if asked not in (None, "mean"):
        return
    if scalar and not asked:
        yield ones, "summed over the batch"
    yield from exact.reductions(scalar)


def _fit_loss(exact: ExactLoss, result: Result, reading: Reading, weights: Array) -> _Fit:
    """Infeasible samples are expected to hold whichever legitimate value the output shows: inf, 0 or a sentinel."""
    observed, void = result.outputs[0].astype(np.float64), exact.void
    spacing, zeroed = Spacing.of(result.dtypes[0], exact.case.dtype), bool(result.options.get("zero_infinity"))
    infeasible = (reading.loss == np.inf) & ~void
    expected, budget = reading.loss * weights, np.where(infeasible | void, 0, reading.budget * weights)
    counted = np.where(void, np.nan, 1.0)
    if observed.ndim:
        zero = infeasible & ((observed == 0) | zeroed)
        large = infeasible & ~zero & np.isfinite(observed) & (observed > SENTINEL * weights)
        expected = np.where(zero, 0, np.where(large, observed, expected))
    else:
        feasible_sum = expected[~infeasible].sum()
        large = infeasible & np.isfinite(observed) & (observed - feasible_sum > SENTINEL * weights.min()) & (not zeroed)
        zero = infeasible & ~large & (np.isfinite(observed) | zeroed)
        expected = observed if large.any() else feasible_sum if zero.any() else expected.sum()
        budget = budget.sum() + budget.max() * len(budget)  # the sum is rounded too
        counted = counted.mean()

    conventions = {}
    if reading.convention:
        conventions[reading.convention] = reading.words
    if zero.any() and not zeroed:
        conventions[Cause.ZERO_INFINITY] = "an infeasible sample gets a loss of 0 and no gradient"
    if large.any():
        conventions[Cause.SENTINEL] = (
            f"an infeasible sample gets a finite loss, {np.max(observed * large):.6g}, instead of inf"
        )
    counted = np.where(np.isnan(expected), np.nan, counted)
    budget = np.asarray(np.nan_to_num(budget, posinf=0), float)
    scale = np.where(zero, 0, np.where(infeasible | void | np.isinf(weights), np.nan, np.nan_to_num(weights, nan=1)))
    return _Fit(reading, measure(observed, np.asarray(expected, float), budget, spacing, counted), scale, conventions)


def _fit_losses(
    exact: ExactLoss, result: Result, unit: float, reductions: Iterable[tuple[Array, str]], terms: Terms
) -> Iterator[_Fit]:
    """Every reading and reduction that explains the loss, plainest first; failing that, the nearest."""
    misses, found = [], False
    for weights, reduction in reductions:
        for reading in _readings(exact, unit, terms):
            reading = replace(reading, loss=_as_returned(reading.loss, result))
            fit = _fit_loss(exact, result, reading, weights)
            if reduction:
                fit.conventions[Cause.REDUCTION] = f"the loss is {reduction}"
            if fit.loss.outside:
                misses.append(fit)
            else:
                found = True
                yield fit
    if not found:
        # A convention is the nearest only if it explains more samples, or comes a hundred times closer.
        yield min(misses, key=lambda fit: (fit.loss.outside, fit.loss.error * 100 ** len(fit.conventions)))


def _fit_gradients(case: Case, result: Result, fit: _Fit, own_form: str) -> Iterator[_Fit]:
    """The fit with each form of the gradient, the kernel's own first; or as it is if the kernel gave none."""
    if len(result.outputs) == 1:
        yield fit
        return
    scale = fit.scale if result.weights is None else fit.scale * result.weights
    scale = scale.reshape([-1 if axis == case.batch_name else 1 for axis in case.axes])
    spacing = Spacing.of(result.dtypes[1], case.dtype)
    for form in sorted(fit.reading.forms, key=lambda form: form != own_form):
        gradient = measure_against(result.outputs[1], fit.reading.forms[form](), spacing, scale)
        if gradient.coarse and not gradient.outside:
            gradient = _reject_all_zero_gradient(case, fit, gradient)
        yield replace(fit, form=form, gradient=gradient)
    if fit.reading.clipped_last and (np.abs(np.abs(scale) - 1) > 0).any():
        gradient = measure_against(result.outputs[1], fit.reading.clipped_last(scale.ravel()), spacing, scale)
        late = {Cause.CLAMP: "it clamps the gradient after the incoming gradient has multiplied it, not before"}
        yield replace(fit, conventions=fit.conventions | late, form=TRUE_FORM, gradient=gradient)


def _reject_all_zero_gradient(case: Case, fit: _Fit, part: Part) -> Part:
    """Rounding multiplies an occupancy by up to exp(±B). Short of underflow, it cannot empty a sample's gradient."""
    others = tuple(axis for axis in range(part.observed.ndim) if axis != case.batch_axis)
    empty = ~part.observed.any(others, keepdims=True) & (fit.reading.budget < 50).reshape(part.scale.shape)
    if not empty.any():
        return part
    capped = np.minimum(part.allowed, np.maximum(0.01, 0.2 * np.abs(part.exact)))
    return measure(part.observed, part.exact, np.where(empty, capped, part.allowed), part.spacing, part.scale)


def _best_fit(exact: ExactLoss, result: Result, fits: Iterator[_Fit], form: str) -> _Fit:
    """The first that holds. One that only just holds may do so by luck, so then the next reading is tried too."""
    close: list[_Fit] = []
    misses: list[_Fit] = []
    for fit in fits:
        if close and len(fit.conventions) > len(close[0].conventions):
            break
        for candidate in _fit_gradients(exact.case, result, fit, form):
            if candidate.gradient and candidate.gradient.outside:
                misses.append(candidate)
            elif candidate.ratio > 0.5:
                close.append(candidate)
                break
            else:
                return candidate
    if close:
        return min(close, key=lambda fit: fit.ratio)
    return _closest_gradient_form(misses, form)


def _closest_gradient_form(misses: list[_Fit], form: str) -> _Fit:
    """The form to hold a wrong gradient to, which a mended kernel must then meet.

    That is the kernel's own where it is known. Otherwise it is the commonest, unless another fits far better.
    A form that overflows float32, as exp(log_probs) can, is no use.
    """
    if len(misses) == 1:
        return misses[0]
    commonest = misses[0].form

    def unfairness(fit: _Fit) -> tuple[int, bool, bool, float]:
        assert fit.gradient
        overflows = bool((np.abs(fit.gradient.exact) > FLOAT32_MAX).any())
        distance = fit.gradient.mean_error if form else _misfit(fit.gradient) * (1 if fit.form == commonest else 3)
        return len(fit.conventions), overflows, bool(form) and fit.form != form, distance

    return min(misses, key=unfairness)


def _misfit(part: Part) -> float:
    """The share of the output that no multiple of the expected one explains, from 0 to 1."""
    observed, expected = (
        np.nan_to_num(each, posinf=0, neginf=0).astype(float) for each in (part.observed, part.expected)
    )
    lengths = np.vdot(observed, observed) * np.vdot(expected, expected)
    return 1 - np.vdot(observed, expected) ** 2 / lengths if 0 < lengths < np.inf else 1.0
