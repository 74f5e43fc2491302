"""What can be taken out of a top-k call, and the wrong models that it may match."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from ..core.arrays import HALVES, SPACING, Array, rounded
from ..core.call import Call
from ..core.checks import Experimenter, Explanation, Feature, Rank, Reach, on_case
from ..core.measure import Part, measure
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import Case
from .comparison import IDS, WEIGHTS, RoutingComparison
from .gradient import factors, gradient, spread
from .reference import reference
from .scoring import Scores, pick


def _on_scores(remove: Callable[[Array], Array | None]) -> Callable[[Call], Call | None]:
    def remove_from_case(case: Case) -> Case | None:
        scores = remove(case.gating.astype(float))
        return None if scores is None else case.with_values(scores)

    return on_case(remove_from_case)


def _renormalising(wanted: bool) -> Callable[[Call], Call | None]:
    return on_case(lambda case: None if case.renormalize == wanted else case.changed(renormalize=wanted))


def _finite(x: Array) -> Array | None:
    finite = np.isfinite(x)
    if finite.all():
        return None
    return np.where(finite, x, x[finite].min(initial=1) * np.linspace(0.2, 0.9, x.shape[1]))


def _untied(x: Array) -> Array | None:
    if not (np.diff(np.sort(np.where(np.isfinite(x), x, np.nan))) == 0).any():
        return None
    return x + x.argsort(kind="stable").argsort() / x.shape[1] * 0.9


def _positive(x: Array) -> Array | None:
    """Shifted up to the same magnitude, so that a fault of range is not cured too."""
    finite = x[np.isfinite(x)]
    return x - finite.min() + max(-finite.max(), 0.5) if (finite <= 0).any() else None


def _moderate(x: Array) -> Array | None:
    if np.abs(x[np.isfinite(x)]).max(initial=0) <= 8:
        return None
    below = x - np.where(np.isfinite(x), x, -1e300).max(1, keepdims=True)
    return 4 + below * min(1, 3.5 / np.abs(below[np.isfinite(below)]).max(initial=1))


def _raised_bias(case: Case) -> Case | None:
    """By the same amount for all, which changes no choice."""
    bias = case.selection_bias
    if bias is None or not (lowest := bias[np.isfinite(bias)].min(initial=0)) < 0:
        return None
    return case.changed(bias=bias.astype(float) - 1.25 * lowest)


def _bias_like_logits(case: Case) -> Case | None:
    return None if case.dtypes.get("bias", case.dtype) == case.dtype else case.with_bias_in(case.dtype)


NEGATIVE_BIAS = Feature(
    Cause.NEGATIVE_SCORES, "a negative bias", "every bias raised by the same amount", on_case(_raised_bias)
)
MIXED_DTYPES = Feature(
    Cause.BIAS_PRECISION,
    "a bias of another dtype than the logits",
    "the bias in their dtype",
    on_case(_bias_like_logits),
    dispensable=True,
)
NOT_RENORMALISED = Feature(
    Cause.RENORMALIZATION, "renormalize=False", "renormalize=True", _renormalising(True), setting="renormalize"
)
FEATURES = (
    Feature(
        Cause.NON_FINITE_INPUT,
        "-inf or NaN in a row",
        "finite values in its place",
        _on_scores(_finite),
        unwritten=True,
        dispensable=True,
    ),
    Feature(
        Cause.RENORMALIZATION, "renormalize=True", "renormalize=False", _renormalising(False), setting="renormalize"
    ),
    Feature(Cause.TIES, "equal scores", "the scores made distinct", _on_scores(_untied), misleading=True),
    NEGATIVE_BIAS,
    Feature(Cause.NEGATIVE_SCORES, "scores at or below zero", "the rows shifted above zero", _on_scores(_positive)),
    Feature(Cause.RANGE, "scores of large magnitude", "the scores rescaled to within 8 of zero", _on_scores(_moderate)),
)


def always_renormalises(experiments: Experimenter, trial: Trial) -> str:
    """The weights are the right ones for the flag set."""
    flagged = NOT_RENORMALISED.without(trial.call)
    if flagged is None or trial.failure.output is not WEIGHTS or not trial.as_answer_to(flagged).right:
        return ""
    return "With renormalize=False the weights of each row sum to 1, as if it were True."


def chooses_in_half(experiments: Experimenter, trial: Trial) -> str:
    """The ids are right for scores in half precision: here, and on random logits, where some are wrong too."""
    case = cast(Case, trial.call.case)
    if trial.failure.output is not IDS:
        return ""
    likeliest_first = sorted(HALVES, key=lambda each: each != case.dtype)
    logits = np.random.default_rng(0).standard_normal((max(2**16 // case.experts, 16), case.experts))
    for dtype in (each for each in likeliest_first if ids_fit_half(trial, case, each)):
        for deviation in (1, 0.1, 0.001):
            control = experiments.run(Call(case.with_values(deviation * logits)))
            if not (control.parts and ids_fit_half(control, cast(Case, control.call.case), dtype)):
                break
            if control.failure.output is IDS:
                share = len(control.judgement.samples) / control.call.case.batch_size
                return (
                    f"The ids are wrong for close scores, and are the right ones for the scores rounded to {dtype}: "
                    f"on random logits with a standard deviation of {deviation:g}, {share:.1%} of the rows get "
                    "other experts than in float32."
                )
    return ""


def ids_fit_half(trial: Trial, case: Case, dtype: str) -> bool:
    """Whether a trial's ids are right for this case, if its logits and every step up to the choice are in `dtype`."""
    exact = replace(reference(case.cast(dtype)), choosing=dtype)
    return not exact.compare(replace(trial.result, gradient=None), trial.unit, trial.terms).parts["id"].outside


def rounded_logsumexp(experiments: Experimenter, trial: Trial) -> str:
    """Each weight is exp(score - L), for a half-precision L next to the logsumexp: here, and on scores near 100."""
    case = cast(Case, trial.call.case)
    if trial.failure.output is not WEIGHTS or case.renormalize or case.variants:
        return ""
    for dtype in HALVES:
        if _fits_rounded_logsumexp(trial, dtype):
            control = experiments.run(Call(Case(100 + np.random.default_rng(0).standard_normal((8, 8)), 3)))
            if control.failure.output is WEIGHTS and _fits_rounded_logsumexp(control, dtype):
                said = f"The weights are wrong, and are exp(score - logsumexp) with the logsumexp rounded to {dtype}"
                return f"{said}, so their error grows with the size of the scores."
    return ""


@np.errstate(all="ignore")
def _fits_rounded_logsumexp(trial: Trial, dtype: str) -> bool:
    """A logsumexp that is itself computed in that dtype may land on either neighbour of the true one."""
    part, scores = trial.parts["weight"], Scores.of(cast(Case, trial.call.case))
    true = scores.top + scores.log_sum
    implied = true + np.log(part.exact.sum(1, keepdims=True) / part.observed.sum(1, keepdims=True))
    used = rounded(implied, dtype)
    if not (np.abs(used - true) <= SPACING[dtype][0] * np.abs(true).clip(1)).all():
        return False
    factor = np.exp(true - used)
    return not measure(part.observed, part.exact * factor, part.allowed * factor, part.spacing, part.scale).outside


def gradient_scale(experiments: Experimenter, trial: Trial) -> str:
    """One factor, fitted by least squares, brings the whole gradient inside twice its budget."""
    if not trial.failure.in_gradient:
        return ""
    part, scale = trial.parts["grad"], cast(Case, trial.call.case).scale
    if _gradient_fits(part, part.exact / scale, part.allowed):
        return f"The gradient lacks the scale of {scale:g}; the weights are right."
    counted = ~np.isnan(part.scale[:, 0])
    expected, observed = part.exact[counted], part.observed[counted]
    if np.count_nonzero(np.abs(expected) > 4 * part.allowed[counted]) < 2:
        return ""
    factor = (expected * observed).sum() / (expected**2).sum()
    if not np.isfinite(factor) or not _gradient_fits(part, part.exact * factor, 2 * max(abs(factor), 1) * part.allowed):
        return ""
    size = f"{factor:.4g} times the true one" if factor else "zero"
    return f"The whole gradient is {size}; the weights are right."


def constant_sum(experiments: Experimenter, trial: Trial) -> str:
    """The gradient is that of the scores, divided by their sum."""
    case = cast(Case, trial.call.case)
    if not (trial.failure.in_gradient and case.renormalize):
        return ""
    ids, scores = (
        cast(RoutingComparison, trial.judgement.comparison).ordered,
        Scores.of(case.changed(renormalize=False)),
    )
    with np.errstate(all="ignore"):
        upstream = factors(np.arange(len(ids)), ids) / scores.at(ids).sum(1, keepdims=True)
    part = trial.parts["grad"]
    if not _gradient_fits(part, gradient(scores, ids, upstream, trial.unit, "")[0], 2 * part.allowed):
        return ""
    return "The gradient treats the sum that the weights are divided by as a constant; the weights are right."


def missing_term(experiments: Experimenter, trial: Trial) -> str:
    """The gradient is that of the chosen experts alone, or that of the logits after the cap."""
    if not trial.failure.in_gradient:
        return ""
    case, part = cast(Case, trial.call.case), trial.parts["grad"]
    ids = cast(RoutingComparison, trial.judgement.comparison).ordered
    if _gradient_fits(part, spread(pick(part.exact, ids), ids, case.experts), part.allowed):
        return "The gradient is 0 for the experts that were not chosen, though the softmax gives each of them one."
    if case.softcap:
        capped = case.softcap * np.tanh(case.gating.astype(float) / case.softcap)
        scores = Scores.of(case.cast("float64").changed(gating=capped, softcap=0.0))
        model, budget = gradient(scores, ids, factors(np.arange(len(ids)), ids), trial.unit, trial.result.dtypes[0])
        if _gradient_fits(part, model, np.maximum(budget, part.allowed)):
            return "The gradient passes straight through the soft cap, without the slope of its tanh."
    return ""


def _gradient_fits(part: Part, model: Array, budget: Array) -> bool:
    return not measure(part.observed, model, budget, part.spacing, part.scale).outside


EXPLANATIONS = (
    Explanation(Cause.RENORMALIZATION, constant_sum, Rank.FIRST, Reach.WHERE_IT_FITS),
    Explanation(Cause.MISSING_TERM, missing_term, Rank.FIRST, Reach.WHERE_IT_FITS),
    Explanation(Cause.GRADIENT_SCALE, gradient_scale, Rank.FIRST, Reach.WHERE_IT_FITS),
    Explanation(Cause.LOW_PRECISION, rounded_logsumexp, Rank.FIRST, Reach.WHERE_IT_FITS),
    Explanation(Cause.LOW_PRECISION, chooses_in_half, Rank.FIRST, Reach.ANY_INPUT),
    Explanation(Cause.RENORMALIZATION, always_renormalises),
)
