"""Wrong models of a transducer's clamp, FastEmit and unfused input. Each returns its evidence, or ""."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ..core.arrays import Array, log_softmax
from ..core.call import Call
from ..core.checks import Experimenter, Explanation, Rank, Reach
from ..core.measure import measure
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import NO_CLAMP, Case
from .reference import reference

_MOST_VALUES = 2**23  # each model costs a whole gradient in float64


def wrong_clamp(experiments: Experimenter, trial: Trial) -> str:
    """The gradient is clipped on one side or on neither, in places, or before the softmax."""
    case = cast(Case, trial.call.case)
    if case.clamp == NO_CLAMP or not trial.failure.in_gradient:
        return ""
    control = _control(experiments, case) if _misses_a_bound(trial) else None
    if control is None or control.right:
        return _clamped_elsewhere(trial)
    if control.failure.in_gradient:  # the failing input may reach only one bound
        trial = control
    limit, free = case.clamp, _unclamped(trial)
    if _fits(trial, free):
        return f"It ignores clamp = {limit:g}: the gradient is right for none."
    if _fits(trial, free.clip(-limit, None)):
        return f"It clamps the gradient from below only: values above {limit:g} are left as they are."
    if _fits(trial, free.clip(None, limit)):
        return f"It clamps the gradient from above only: values below {-limit:g} are left as they are."
    return ""


def _unclamped(trial: Trial) -> Array:
    return reference(cast(Case, trial.call.case).changed(clamp=NO_CLAMP)).grad


@np.errstate(all="ignore")
def _misses_a_bound(trial: Trial) -> bool:
    limit, free = cast(Case, trial.call.case).clamp, _unclamped(trial)
    scale = np.nan_to_num(trial.parts["grad"].scale)
    late = np.nan_to_num((free * scale).clip(-limit, None) / scale)  # as a kernel that clips last would have it
    return any(_fits(trial, model) for model in (free, free.clip(-limit, None), free.clip(None, limit), late))


def _clamped_elsewhere(trial: Trial) -> str:
    case = cast(Case, trial.call.case)
    limit, free = case.clamp, _unclamped(trial)
    if _fits_one_or_other(trial, free, free.clip(-limit, limit)):
        return f"It clamps only some elements of the gradient: others beyond ±{limit:g} are left as they are."
    blank, label = reference(case).occupancy()
    arcs = np.minimum(blank + (1 + case.fastemit_lambda) * label, limit)
    with np.errstate(all="ignore"):
        if case.fused_log_softmax and _fits(trial, np.exp(log_softmax(case.logits)) * arcs.sum(-1)[..., None] - arcs):
            return "It clamps the gradient of the log-probabilities, before the softmax, and not that of the logits."
    return ""


def _control(experiments: Experimenter, case: Case) -> Trial:
    """A sure and wrong model has a gradient of -1 where it should be sure, and of +1 where it is."""
    return experiments.run(Call(Case.operation.generate(2, 6, 5, 3, "randn:8").with_settings(case.variant_settings)))


def wrong_fastemit(experiments: Experimenter, trial: Trial) -> str:
    """The factor 1 + λ is missing from a term of the gradient, or is on one too many."""
    case = cast(Case, trial.call.case)
    if not (case.fastemit_lambda and trial.failure.in_gradient):
        return ""
    lam, unclamped = case.fastemit_lambda, case.changed(clamp=NO_CLAMP)
    plain = reference(unclamped.changed(fastemit_lambda=0.0))
    blank, label = plain.occupancy()
    models = {
        "Its FastEmit gradient leaves out the softmax term: the label's occupancy is raised by lambda, and the "
        "softmax that it multiplies is not, so the gradient at a node no longer sums to 0.": plain.grad - lam * label,
        "Its FastEmit gradient has no softmax term at all, as if the input were log-probabilities.": (
            -blank - (1 + lam) * label
        ),
        "Its FastEmit raises the whole gradient by lambda, the blank's share as well as the label's.": (
            (1 + lam) * plain.grad
        ),
    }
    limit = np.inf if case.clamp == NO_CLAMP else case.clamp
    if _is_without_fastemit(trial) and _is_without_fastemit(_control(experiments, case)):
        return f"It ignores fastemit_lambda = {lam:g}: the gradient is the plain one."
    if said := next((said for said, model in models.items() if _fits(trial, model.clip(-limit, limit))), ""):
        return said
    if _fits_one_or_other(trial, plain.grad.clip(-limit, limit), trial.parts["grad"].exact):
        return "Its FastEmit reaches only some of the gradient, and the rest is the plain one."
    return ""


def _is_without_fastemit(trial: Trial) -> bool:
    plain = trial.call.on(trial.call.case.changed(fastemit_lambda=0.0))
    return "grad" in trial.parts and not trial.as_answer_to(plain).parts["grad"].outside


def another_variant(experiments: Experimenter, trial: Trial) -> str:
    """Loss and gradient are right for another value of one option."""
    if not (trial.failure.numerical and (changes := other_variant([trial]))):
        return ""
    ((name, value),) = changes.items()
    return (
        f"It is right for {name} = {value}, and was checked for {name} = {trial.call.case.settings[name]}. "
        f"If that is meant, check it with {experiments.supports(changes)}."
    )


def other_variant(trials: Sequence[Trial], run: object = None) -> dict[str, Any]:
    """The one option with which all these are right, gradients included, if there is any."""
    if not all("grad" in trial.parts for trial in trials):
        return {}
    for changes in _candidates(next(trial for trial in trials if trial.failed)):
        if all(trial.as_answer_to(trial.call.on(trial.call.case.changed(**changes))).right for trial in trials):
            return changes
    return {}


def _candidates(trial: Trial) -> Iterator[dict[str, Any]]:
    """A clamp shows as the largest value, reached more than once. The gradient is linear in λ."""
    case, part = cast(Case, trial.call.case), trial.parts["grad"]
    if case.variants:
        yield {"fused_log_softmax": not case.fused_log_softmax}
    with np.errstate(all="ignore"):
        observed = np.nan_to_num(part.observed / part.scale, posinf=0, neginf=0)
    if 0 < (limit := np.abs(observed).max()) < 1 and np.count_nonzero(np.abs(observed) > limit * (1 - 1e-6)) > 1:
        yield {"clamp": float(f"{limit:.3g}")}
    if case.clamp == NO_CLAMP and trial.failure.numerical:
        plain, doubled = (np.nan_to_num(reference(case.changed(fastemit_lambda=each)).grad) for each in (0.0, 1.0))
        step = doubled - plain
        lam = np.vdot(step, observed - plain) / max(np.vdot(step, step), 1e-300)
        if 1e-4 <= lam <= 10:
            yield {"fastemit_lambda": float(f"{lam:.2g}")}


def _fits(trial: Trial, model: Array) -> bool:
    part = trial.parts["grad"]
    return not measure(part.observed, np.nan_to_num(model), 2 * part.allowed, part.spacing, part.scale).outside


@np.errstate(all="ignore")
def _fits_one_or_other(trial: Trial, one: Array, other: Array) -> bool:
    """Element by element."""
    part = trial.parts["grad"]
    observed = part.observed / part.scale
    return _fits(trial, np.where(np.abs(observed - one) < np.abs(observed - other), one, other))


def _explanation(cause: Cause, model: Callable[[Experimenter, Trial], str]) -> Explanation:
    def test(experiments: Experimenter, trial: Trial) -> str:
        return model(experiments, trial) if trial.call.case.values.size <= _MOST_VALUES else ""

    return Explanation(cause, test, Rank.FIRST, Reach.WHERE_IT_FITS)


EXPLANATIONS = (
    _explanation(Cause.CLAMP, wrong_clamp),
    _explanation(Cause.FASTEMIT, wrong_fastemit),
    _explanation(Cause.OTHER_VARIANT, another_variant),
)
