"""The mistakes that kernels make in a transducer's clamp, FastEmit and unfused input.

A faulty clamp clips one side or neither, only some elements, or before the softmax. A faulty FastEmit ignores λ, leaves
it out of the softmax term or of some nodes, or puts it on the blank too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ..core.arrays import Array, log_softmax
from ..core.checks import Run, WrongModel, gradient_is
from ..core.trial import Trial
from ..core.verdict import Cause
from ..sequence import checks
from .case import NO_CLAMP, Case
from .reference import reference

Altered = Callable[[Case, Array], Array]  # from a case and the kernel's gradient, to the gradient with a mistake


def _grad(case: Case, **changes: float) -> Array:
    return reference(case.changed(**changes)).grad


def _unclamped(case: Case) -> Array:
    return _grad(case, clamp=NO_CLAMP)


def _clamped(case: Case, grad: Array) -> Array:
    return grad if case.clamp == NO_CLAMP else grad.clip(-case.clamp, case.clamp)


def _in_places(case: Case, observed: Array, **changes: float) -> Array:
    """Element by element, the true gradient or that with these settings, whichever is nearer."""
    true, other = _grad(case), _grad(case, **changes)
    return np.where(np.abs(observed - true) < np.abs(observed - other), true, other)


def _occupancy(case: Case, label_factor: float) -> Array:
    """Minus the gradient of the log-probabilities, with the labels' share multiplied by this."""
    blank, label = reference(case.changed(clamp=NO_CLAMP, fastemit_lambda=0.0)).occupancy()
    return blank + label_factor * label


def _clamped_before_softmax(case: Case, observed: Array) -> Array:
    arcs = np.minimum(_occupancy(case, 1 + case.fastemit_lambda), case.clamp)
    return np.exp(log_softmax(case.logits)) * arcs.sum(-1, keepdims=True) - arcs


def _without_softmax_term(case: Case, observed: Array) -> Array:
    raised = _occupancy(case, 1 + case.fastemit_lambda) - _occupancy(case, 1)
    return _clamped(case, _grad(case, clamp=NO_CLAMP, fastemit_lambda=0.0) - raised)


_CLAMP: dict[str, Altered] = {
    "It ignores clamp = {clamp:g}: the gradient is right for none.": lambda case, _: _unclamped(case),
    "It clamps the gradient from below only: values above {clamp:g} are left as they are.": (
        lambda case, _: _unclamped(case).clip(min=-case.clamp)
    ),
    "It clamps the gradient from above only: values below -{clamp:g} are left as they are.": (
        lambda case, _: _unclamped(case).clip(max=case.clamp)
    ),
    "It clamps only some elements of the gradient: others beyond ±{clamp:g} are left as they are.": (
        partial(_in_places, clamp=NO_CLAMP)
    ),
    "It clamps the gradient of the log-probabilities, before the softmax, and not that of the logits.": (
        _clamped_before_softmax
    ),
}
_FASTEMIT: dict[str, Altered] = {
    "It ignores fastemit_lambda = {fastemit_lambda:g}: the gradient is the plain one.": (
        lambda case, _: _grad(case, fastemit_lambda=0.0)
    ),
    "Its FastEmit gradient leaves out the softmax term: the label's occupancy is raised by lambda, and the softmax "
    "that it multiplies is not, so the gradient at a node no longer sums to 0.": _without_softmax_term,
    "Its FastEmit gradient has no softmax term at all, as if the input were log-probabilities.": (
        lambda case, _: _clamped(case, -_occupancy(case, 1 + case.fastemit_lambda))
    ),
    "Its FastEmit raises the whole gradient by lambda, the blank's share as well as the label's.": (
        lambda case, _: _clamped(case, (1 + case.fastemit_lambda) * _grad(case, clamp=NO_CLAMP, fastemit_lambda=0.0))
    ),
    "Its FastEmit reaches only some of the gradient, and the rest is the plain one.": (
        partial(_in_places, fastemit_lambda=0.0)
    ),
}


@np.errstate(all="ignore")
def _per_unit_weight(trial: Trial) -> Array:
    """The kernel's gradient, without the incoming gradient that has multiplied it."""
    part = trial.parts["grad"]
    return np.nan_to_num(part.observed / part.scale, posinf=0, neginf=0)


@np.errstate(all="ignore")
def _fits(altered: Altered, trial: Trial) -> bool:
    return gradient_is(trial, altered(cast(Case, trial.call.case), _per_unit_weight(trial)))


def wrong_models(trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    """Those of the options that are set, and then those of any loss."""
    case = trials[0].call.case
    for option, cause, table in ("clamp", Cause.CLAMP, _CLAMP), ("fastemit_lambda", Cause.FASTEMIT, _FASTEMIT):
        if option in case.variants and trials[0].failure.in_gradient:
            for sentence, altered in table.items():
                yield WrongModel(cause, sentence.format(**case.settings), partial(_fits, altered))
    yield from checks.wrong_models(trials, run)


def other_variant(trials: Sequence[Trial]) -> dict[str, Any]:
    """The one change of an option with which all these are right, gradients included, if there is any."""
    if not all("grad" in trial.parts for trial in trials):
        return {}
    for changes in _candidates(next(trial for trial in trials if trial.failed)):
        if all(trial.as_answer_to(trial.call.on(trial.call.case.changed(**changes))).right for trial in trials):
            return changes
    return {}


def _candidates(trial: Trial) -> Iterator[dict[str, Any]]:
    """A clamp shows as the largest value, reached more than once. The gradient is linear in λ."""
    case, observed = cast(Case, trial.call.case), _per_unit_weight(trial)
    if case.variants:
        yield {"fused_log_softmax": not case.fused_log_softmax}
    if 0 < (limit := np.abs(observed).max()) < 1 and np.count_nonzero(np.abs(observed) > limit * (1 - 1e-6)) > 1:
        yield {"clamp": float(f"{limit:.3g}")}
    if case.clamp == NO_CLAMP:
        plain, doubled = (np.nan_to_num(_grad(case, fastemit_lambda=each)) for each in (0.0, 1.0))
        step = doubled - plain
        fitted = np.vdot(step, observed - plain) / max(np.vdot(step, step), 1e-300)
        if 1e-4 <= fitted <= 10:
            yield {"fastemit_lambda": float(f"{fitted:.2g}")}
