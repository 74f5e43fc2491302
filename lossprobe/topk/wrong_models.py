"""The mistakes that routers make: in the scale, the bias, the groups, half precision and the backward pass.

A cause is named only if the reference, with that very mistake built in, gives the kernel's answers.

- bias-precision: it rounds a float32 bias, or its sum with the score, to half precision.
- bias-in-weights: it weighs by score plus bias, or adds the bias to the logits.
- selection-bias: it ignores the bias, ranks with it in the wrong place, or leaves a bias on the logits out of the
  weights.
- group-mask: it masks the losing groups with 0 where -inf is needed, masks none, keeps another number of groups, or
  interleaves them.
- group-score: it scores a group by another number of experts, or without the bias.
- scale: it loses the scale, applies it twice or divides by it, perhaps under one setting of `renormalize`.
- gradient-scale, missing-term: its backward pass lacks the scale; or lacks the cap, or the experts not chosen.
- low-precision: its ids are right for scores rounded to a coarser dtype, or its weights for a rounded logsumexp.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.arrays import HALVES, SPACING, Array, rounded
from ..core.call import Call
from ..core.checks import Run, WrongModel, gradient_is
from ..core.measure import measure
from ..core.traits import Recipe
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import Case
from .comparison import IDS
from .fitting import Changes, case_of, comparison_of, group_tops, judged_with, most_groups_used, some_rows, without_bias
from .gradient import factors, gradient, spread
from .reference import reference
from .scoring import Scores, pick
from .selection import best_groups, merit, merit_error
from .traits import random_logits


def wrong_models(trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    """Those that could give the output that is wrong."""
    case, failure = case_of(trials[0]), trials[0].failure
    if failure.in_gradient:
        yield from _of_gradient(case)
        return
    if case.bias is not None:
        yield from _of_bias(case, failure.output is IDS)
    if failure.output is IDS:
        if case.grouping.exclude_some:
            yield from _of_groups(case, trials)
        yield from _of_half_choice(trials, run)
    else:
        yield from _of_weights(case)


def _with_settings(cause: Cause, sentence: str, changes: Changes, *parts: str) -> WrongModel:
    """The mistake of acting on other settings, as far as these outputs show."""

    def fits(trial: Trial) -> bool:
        other = judged_with(some_rows(trial), changes)
        return other is not None and not any(other.parts[name].outside for name in parts)

    return WrongModel(cause, sentence, fits, changes)


def _is_right_for(alter: Callable[[Case], Case], trial: Trial) -> bool:
    """Whether the output that is wrong would be right for the altered case."""
    assert trial.failure.output
    return not trial.as_answer_to(trial.call.on(alter(case_of(trial)))).parts[trial.failure.output.name].outside


# The weights


def _of_weights(case: Case) -> Iterator[WrongModel]:
    scales = {
        f"It loses the scale of {case.scale:g}.": 1.0,
        f"It applies the scale of {case.scale:g} twice.": case.scale**2,
        f"It divides by the scale of {case.scale:g}, where it should multiply.": 1 / case.scale,
    }
    for said, scale in scales.items() if case.scale != 1 else ():
        yield _with_settings(Cause.SCALE, said, {"scale": scale}, "weight")
    said = (
        "The weights are NaN where all the chosen logits are very negative: their scores round to 0, and no epsilon "
        "guards the division by their sum."
    )
    yield WrongModel(Cause.RANGE, said, _is_zero_over_zero)
    for dtype in HALVES if not (case.renormalize or case.variants) else ():
        said = f"The weights are exp(score - logsumexp) with the logsumexp rounded to {dtype}"
        said += ", so their error grows with the size of the scores."
        yield WrongModel(Cause.LOW_PRECISION, said, partial(_has_rounded_logsumexp, dtype))


def _is_zero_over_zero(trial: Trial) -> bool:
    rows = np.array(trial.samples)
    chosen = trial.exact.scores.of_rows(rows).rounded(comparison_of(trial).ordered[rows], trial.unit)
    all_nan = np.isnan(trial.parts["weight"].observed[rows]).all()
    return bool(case_of(trial).renormalize and all_nan and (chosen.value <= chosen.error).all())


@np.errstate(all="ignore")
def _has_rounded_logsumexp(dtype: str, trial: Trial) -> bool:
    """A logsumexp that is itself computed in that dtype may land on either neighbour of the true one."""
    part, scores = trial.parts["weight"], Scores.of(case_of(trial))
    true = scores.top + scores.log_sum
    used = rounded(true + np.log(part.exact.sum(1, keepdims=True) / part.observed.sum(1, keepdims=True)), dtype)
    factor = np.exp(true - used)
    is_near = (np.abs(used - true) <= SPACING[dtype][0] * np.abs(true).clip(1)).all()
    return (
        is_near
        and not measure(part.observed, part.exact * factor, part.allowed * factor, part.spacing, part.scale).outside
    )


# The bias


def _of_bias(case: Case, wrong_ids: bool) -> Iterator[WrongModel]:
    other = "logits" if case.bias_on == "scores" else "scores"
    if case.bias_on == "scores":
        said = "It adds the bias to the logits, so that the bias changes the weights as well as the choice."
        yield _with_settings(Cause.BIAS_IN_WEIGHTS, said, {"bias_on": other}, "id", "weight")
    if wrong_ids:
        said = "It ignores the bias: the ids are right for none."
        yield _with_settings(Cause.SELECTION_BIAS, said, without_bias(case), "id")
        said = f"It ranks the experts with the bias on their {other}, where it belongs on their {case.bias_on}."
        yield _with_settings(Cause.SELECTION_BIAS, said, {"bias_on": other}, "id")
    elif case.bias_on == "scores":
        said = "The bias leaks into the weights: they are made of score plus bias, where it should only choose the ids."
        yield WrongModel(Cause.BIAS_IN_WEIGHTS, said, _weighs_by_score_plus_bias)
    else:
        said = "It leaves the bias out of the weights, though a bias on the logits belongs in them."
        yield _with_settings(Cause.SELECTION_BIAS, said, {"bias_on": other}, "weight")
    kept, noun = case.dtypes["bias"], "ids" if wrong_ids else "weights"
    for dtype in HALVES:
        said = f"It rounds the {kept} bias to {dtype}: the {noun} are wrong, and are right for the rounded bias."
        yield WrongModel(Cause.BIAS_PRECISION, said, partial(_is_right_for, partial(_with_rounded_bias, dtype)))


def _with_rounded_bias(dtype: str, case: Case) -> Case:
    return case.with_bias_in(dtype).with_bias_in(case.dtypes["bias"])


@np.errstate(all="ignore")
def _weighs_by_score_plus_bias(trial: Trial) -> bool:
    case, part, ids = case_of(trial), trial.parts["weight"], comparison_of(trial).ordered
    weights, error = merit(trial.exact.scores, ids), merit_error(trial.exact.scores, ids, trial.unit)
    if case.renormalize:
        total, doubt = weights.sum(1, keepdims=True), error.sum(1, keepdims=True) + 1e-6
        weights, error = weights / total, (error + np.abs(weights / total) * doubt) / np.abs(total)
    budget = np.nan_to_num(2 * error + 16 * trial.unit * np.abs(weights))
    return not measure(part.observed, np.nan_to_num(weights), budget, part.spacing, case.scale * part.scale).outside


# The groups


def _of_groups(case: Case, trials: Sequence[Trial]) -> Iterator[WrongModel]:
    def best(top: int) -> str:
        return "its best expert" if top == 1 else f"the sum of its {top} best experts"

    groups, widest = case.grouping, max(map(case_of, trials), key=lambda each: each.experts)
    said = "It ignores the groups: the ids are the best of all experts."
    yield _with_settings(Cause.GROUP_MASK, said, {"groups": 1, "top_groups": 1}, "id")
    kept = max(most_groups_used(trial, groups.count) for trial in trials)
    said = f"It keeps {kept} of the {groups.count} groups, not {groups.kept}."
    yield _with_settings(Cause.GROUP_MASK, said, {"top_groups": kept}, "id")
    said = f"It puts expert i in group i % {groups.count}, where a group is a run of consecutive experts."
    yield WrongModel(Cause.GROUP_MASK, said, _has_interleaved_groups)
    for top in group_tops(widest.k, groups.kept, widest.experts // groups.count):
        said = f"It scores a group by {best(top)}, not by {best(groups.top)}."
        yield _with_settings(Cause.GROUP_SCORE, said, {"group_top": top}, "id")
    said = f"It scores a group by all of its experts, not by {best(groups.top)}."
    yield WrongModel(
        Cause.GROUP_SCORE,
        said,
        partial(_is_right_for, lambda each: each.changed(group_top=each.experts // each.groups)),
    )
    if case.selection_bias is not None:
        said = "It scores the groups without the bias: the ids lie in those that are best without it."
        yield WrongModel(Cause.GROUP_SCORE, said, _keeps_the_groups_of_no_bias)
        said = "It masks the groups that lose with 0, not -inf: their experts win wherever score plus bias is negative."
        yield WrongModel(Cause.GROUP_MASK, said, _masks_with_zero)


def _has_interleaved_groups(trial: Trial) -> bool:
    case, (weights, ids) = case_of(trial), trial.outputs
    order = np.argsort(np.arange(case.experts) % case.groups, kind="stable")
    renamed = np.argsort(order)[ids.astype(int).clip(0, case.experts - 1)]
    result = replace(trial.result, outputs=(weights, renamed), gradient=None)
    return not Trial.of(Call(case.of_experts(order)), result, trial.terms).parts["id"].outside


def _keeps_the_groups_of_no_bias(trial: Trial) -> bool:
    unbiased = judged_with(trial, without_bias(case_of(trial)))
    assert unbiased
    return bool(comparison_of(trial).stray.any()) and not comparison_of(unbiased).stray.any()


def _masks_with_zero(trial: Trial) -> bool:
    """In each wrong row, the ids are the kept experts that are above zero, and then as many others as it takes."""
    case, comparison, rows = case_of(trial), comparison_of(trial), list(trial.samples)
    sums = merit(trial.exact.scores)
    kept = best_groups(sums, case.grouping).repeat(case.experts // case.groups, 1)
    masked = np.where(kept, sums, 0)
    shortfall = np.sort(masked)[:, -case.k] - pick(masked, comparison.ordered).min(1)
    fits = (shortfall <= merit_error(trial.exact.scores, None, trial.unit).max(1)) & (comparison.valid == case.k)
    return fits[rows].mean() > 0.8  # a few rows have other groups, for a near-tie


# A choice in half precision


def _of_half_choice(trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    """It is claimed only if random logits show it too, which gives the share of rows that it changes."""
    case = max(map(case_of, trials), key=lambda each: each.experts)
    many_rows = Recipe.like(case).at({"rows": max(2**16 // case.experts, 16)})
    for dtype in sorted(HALVES, key=lambda each: each != case.dtype):
        fits = partial(_chooses_in, dtype)
        for deviation in (1, 0.1, 0.001) if all(map(fits, trials)) else ():
            control = run(replace(many_rows, traits=(random_logits(deviation),)))
            if not (control.parts and fits(control)):
                break
            if control.failure.output is IDS:
                cause, what = Cause.LOW_PRECISION, "the scores"
                if _needs_the_offset(case, run):
                    cause, what = Cause.BIAS_PRECISION, "the sums of score and bias"
                share = len(control.samples) / control.call.case.batch_size
                said = (
                    f"The ids are wrong for close scores, and are the right ones for {what} rounded to {dtype}: on "
                    f"random logits with a standard deviation of {deviation:g}, {share:.1%} of the rows get other "
                    "experts than in float32."
                )
                yield WrongModel(cause, said, fits)


def _chooses_in(dtype: str, trial: Trial) -> bool:
    """Whether the ids are right, if the logits, any bias and every step up to the choice are in `dtype`."""
    case = case_of(trial)
    exact = replace(reference((case if case.bias is None else case.with_bias_in(dtype)).cast(dtype)), choosing=dtype)
    return not exact.compare(replace(trial.result, gradient=None), trial.unit, trial.terms).parts["id"].outside


def _needs_the_offset(case: Case, run: Run) -> bool:
    """Whether far more rows go wrong with a large offset on every bias, which changes no true choice."""
    if case.selection_bias is None:
        return False
    rng = np.random.default_rng(0)
    logits, bias = rng.normal(-4, 0.5, (32, case.experts)), rng.uniform(0, 0.02, case.experts)
    near, far = (run(Call(case.changed(gating=logits, bias=bias + offset))) for offset in (0, 300))
    return bool(near.parts) and len(far.samples) > 8 + 2 * len(near.samples)


# The gradient


def _of_gradient(case: Case) -> Iterator[WrongModel]:
    def model(cause: Cause, sentence: str, altered: Callable[[Trial, Array], Array]) -> WrongModel:
        return WrongModel(
            cause, sentence, lambda trial: gradient_is(trial, altered(trial, comparison_of(trial).ordered))
        )

    if case.renormalize:
        said = "The gradient treats the sum that the weights are divided by as a constant; the weights are right."
        yield model(Cause.RENORMALIZATION, said, _with_constant_sum)
    said = "The gradient is 0 for the experts that were not chosen, though the softmax gives each of them one."
    yield model(
        Cause.MISSING_TERM,
        said,
        lambda trial, ids: spread(pick(trial.gradient.exact, ids), ids, case_of(trial).experts),
    )
    if case.softcap:
        said = "The gradient passes straight through the soft cap, without the slope of its tanh."
        yield model(Cause.MISSING_TERM, said, _straight_through_the_cap)
    said = f"The gradient lacks the scale of {case.scale:g}; the weights are right."
    yield model(Cause.GRADIENT_SCALE, said, lambda trial, ids: trial.gradient.exact / case.scale)


@np.errstate(all="ignore")
def _with_constant_sum(trial: Trial, ids: Array) -> Array:
    scores = Scores.of(case_of(trial).changed(renormalize=False))
    upstream = factors(np.arange(len(ids)), ids) / scores.at(ids).sum(1, keepdims=True)
    return gradient(scores, ids, upstream, trial.unit, "")[0]


def _straight_through_the_cap(trial: Trial, ids: Array) -> Array:
    case = case_of(trial)
    capped = case.softcap * np.tanh(case.gating.astype(float) / case.softcap)
    scores = Scores.of(case.cast("float64").changed(gating=capped, softcap=0.0))
    return gradient(scores, ids, factors(np.arange(len(ids)), ids), trial.unit, "")[0]
