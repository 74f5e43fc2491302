"""Wrong models of a router's bias, groups and scale. Each returns its evidence, or "" if it does not hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.arrays import HALVES
from ..core.call import Call
from ..core.checks import Experimenter, Explanation, Rank, Reach
from ..core.measure import measure
from ..core.trial import Trial
from ..core.verdict import Cause, Output
from ..core.words import joined
from .case import Case
from .causes import NEGATIVE_BIAS, ids_fit_half
from .comparison import IDS, WEIGHTS
from .fitting import Answers, Changes, case_of, comparison_of, group_tops, most_groups_used, other_variant, without_bias
from .scoring import pick
from .selection import best_groups, group_scores, merit, merit_error

Model = Callable[[Experimenter, Answers], str]


def rounded_bias(experiments: Experimenter, answers: Answers) -> str:
    """The ids are right for the bias in a half dtype, or at least for sums that are."""
    case = answers.case
    if case.bias is None or case.dtypes["bias"] in HALVES:
        return ""
    kept = case.dtypes["bias"]
    blamed = answers.trials[0].failure.output
    assert blamed
    for dtype in HALVES:
        halves = [case_of(trial).with_bias_in(dtype) for trial in answers.trials]
        exact_sums = [each.with_bias_in(kept) for each in halves]
        if all(_fits(trial, each, blamed.name) for trial, each in zip(answers.trials, exact_sums)):
            said = f"the {blamed.noun} are wrong, and are right for the rounded bias"
            return f"It rounds the {kept} bias to {dtype}: {said}."
    if blamed is not IDS or not _needs_the_offset(experiments, answers.trials[0]):
        return ""
    for dtype in HALVES:
        if all(ids_fit_half(trial, case_of(trial).with_bias_in(dtype), dtype) for trial in answers.trials):
            return (
                f"It rounds the sum of score and bias to half precision, though the bias is {kept}: the ids are right "
                "only within that, and go wrong far more often when every bias is raised by the same amount."
            )
    return ""


def _needs_the_offset(experiments: Experimenter, trial: Trial) -> bool:
    """Whether far more rows go wrong with a large offset on every bias, which changes no true choice."""
    case, rng = case_of(trial), np.random.default_rng(0)
    low = case.changed(gating=rng.normal(-4, 0.5, (32, case.experts)), bias=rng.uniform(0, 0.02, case.experts))
    assert low.bias is not None
    near, far = (experiments.run(Call(low.changed(bias=low.bias + offset))) for offset in (0, 300))
    return bool(near.parts) and len(far.judgement.samples) > 8 + 2 * len(near.judgement.samples)


def leaking_bias(experiments: Experimenter, answers: Answers) -> str:
    """The weights are those of the biased logits, or the biased scores themselves."""
    case = answers.case
    if case.selection_bias is None:
        return ""
    if answers.fit(changes := {"bias_on": "logits"}, "id", "weight"):
        said = "It adds the bias to the logits, so that the bias changes the weights as well as the choice."
        return said + _if_meant(experiments, answers, changes)
    if answers.trials[0].failure.output is WEIGHTS and all(map(_weighs_by_merit, answers.trials)):
        return "The bias leaks into the weights: they are made of score plus bias, where it should only choose the ids."
    return ""


@np.errstate(all="ignore")
def _weighs_by_merit(trial: Trial) -> bool:
    case, part, ids = case_of(trial), trial.parts["weight"], comparison_of(trial).ordered
    weights, error = merit(trial.exact.scores, ids), merit_error(trial.exact.scores, ids, trial.unit)
    if case.renormalize:
        total, doubt = weights.sum(1, keepdims=True), error.sum(1, keepdims=True) + 1e-6
        weights, error = weights / total, (error + np.abs(weights / total) * doubt) / np.abs(total)
    budget = np.nan_to_num(2 * error + 16 * trial.unit * np.abs(weights))
    return not measure(part.observed, np.nan_to_num(weights), budget, part.spacing, case.scale * part.scale).outside


def bias_only_chooses(experiments: Experimenter, answers: Answers) -> str:
    """The weights are those of no bias, though it is one on the logits."""
    case = answers.case
    if case.bias is None or case.bias_on != "logits" or not answers.fit(without_bias(case), "weight"):
        return ""
    said = "It leaves the bias out of the weights, though a bias on the logits belongs in them."
    return said + _if_meant(experiments, answers, {"bias_on": "scores"})


def misplaced_bias(experiments: Experimenter, answers: Answers) -> str:
    """The ids are those of no bias, or of a bias in the other place."""
    case = answers.case
    if case.bias is None:
        return ""
    other = "logits" if case.bias_on == "scores" else "scores"
    models = {
        "It ignores the bias: the ids are right for none.": without_bias(case),
        f"It ranks the experts with the bias on their {other}, where it belongs on their {case.bias_on}.": {
            "bias_on": other
        },
    }
    return _first_fitting(experiments, answers, iter(models.items()), "id")


def group_score(experiments: Experimenter, answers: Answers) -> str:
    """The ids are right for groups that are scored by another number of experts, or without the bias."""
    case, groups = answers.case, answers.case.grouping
    if not groups.exclude_some or answers.fit({"groups": 1, "top_groups": 1}, "id"):
        return ""
    widest = max(map(case_of, answers.trials), key=lambda each: each.experts)
    models = (
        (f"It scores a group by {_best(top)}, not by {_best(groups.top)}.", {"group_top": top})
        for top in group_tops(widest.k, groups.kept, widest.experts // groups.count)
    )
    if said := _first_fitting(experiments, answers, models, "id"):
        return said
    if all(_fits(each, case_of(each).changed(group_top=_group_size(each)), "id") for each in answers.trials):
        return f"It scores a group by all of its experts, not by {_best(groups.top)}."
    if case.selection_bias is not None and any(each.stray.any() for each in answers.comparisons):
        unbiased = [comparison_of(trial) for trial in answers.under(without_bias(case)) if trial]
        if not any(each.stray.any() or (each.valid < each.exact.case.k).any() for each in unbiased):
            return "It scores the groups without the bias: the ids lie in those that are best without it."
    return ""


def _group_size(trial: Trial) -> int:
    return case_of(trial).experts // case_of(trial).groups


def _best(top: int) -> str:
    return "its best expert" if top == 1 else f"the sum of its {top} best experts"


def group_mask(experiments: Experimenter, answers: Answers) -> str:
    """Groups that lose are masked with 0; or none is masked; or another number; or they are cut in another way."""
    case = answers.case
    if not case.grouping.exclude_some:
        return ""
    if _masks_with_zero(experiments, answers):
        return (
            "It masks the groups that lose with 0, not -inf: their experts are chosen wherever score plus bias is "
            "negative, and with every bias raised by the same amount the ids are right."
        )
    if _keeps_tied_groups(answers):
        return f"It keeps more than {case.top_groups} groups where several tie for the last place."
    kept = max(most_groups_used(each, case.groups) for each in answers.comparisons)
    models = {
        "It ignores the groups: the ids are the best of all experts.": {"groups": 1, "top_groups": 1},
        f"It keeps {kept} of the {case.groups} groups, not {case.top_groups}.": {"top_groups": kept},
    }
    if said := _first_fitting(experiments, answers, iter(models.items()), "id"):
        return said
    if all(map(_fits_interleaved_groups, answers.trials)):
        return f"It puts expert i in group i % {case.groups}, where a group is a run of consecutive experts."
    return ""


def _masks_with_zero(experiments: Experimenter, answers: Answers) -> bool:
    """A group score that starts from 0 has the same cure, but it does not care whether the winners are negative."""
    trial = answers.trials[0]
    raised = NEGATIVE_BIAS.without(trial.call)
    if raised is None or not comparison_of(trial).stray.any():
        return False
    if not (parts := experiments.run(raised).parts) or parts["id"].outside:  # the weights may have a fault of their own
        return False
    for each in answers.comparisons:
        case, scores = each.exact.case, each.exact.scores
        c, error = merit(scores), merit_error(scores, None, trial.unit)
        kept = best_groups(c, case.grouping).repeat(case.experts // case.groups, 1)
        negative = pick(kept & (c < -error), each.ordered).sum(1)
        unexplained = negative > np.maximum(case.k - (~kept).sum(1), 0)  # the zeros come first, while they last
        if (each.valid < case.k).any() or unexplained.mean() > 0.2:  # a few rows have other groups, for a near-tie
            return False
    return True


def _keeps_tied_groups(answers: Answers) -> bool:
    """Each wrong row uses groups beyond those that are kept, but none whose score is below theirs."""
    for each in answers.comparisons:
        case, groups, wrong = each.exact.case, each.exact.case.grouping, (each.parts["id"].ratios > 1).any(1)
        scores = group_scores(merit(each.exact.scores), groups)
        lowest_used = pick(scores, each.ordered // (case.experts // groups.count)).min(1)
        tied = lowest_used >= np.sort(scores)[:, -groups.kept] - 2 * each.group_doubt
        if not (tied & each.stray.any(1) & (each.valid == case.k))[wrong].all():
            return False
    return True


def _fits_interleaved_groups(trial: Trial) -> bool:
    case, (weights, ids) = case_of(trial), trial.outputs
    order = np.argsort(np.arange(case.experts) % case.groups, kind="stable")
    renamed = np.argsort(order)[ids.astype(int).clip(0, case.experts - 1)]
    moved = Trial.of(Call(case.of_experts(order)), replace(trial.result, outputs=(weights, renamed)), trial.terms)
    return not moved.parts["id"].outside


def wrong_scale(experiments: Experimenter, answers: Answers) -> str:
    """The weights are right for no scale, its square or its inverse, perhaps under one setting of the flag only."""
    case = answers.case
    if case.scale == 1:
        return ""
    models = {
        f"It loses the scale of {case.scale:g}": 1.0,
        f"It applies the scale of {case.scale:g} twice": case.scale**2,
        f"It divides by the scale of {case.scale:g}, where it should multiply": 1 / case.scale,
    }
    for said, scale in models.items():
        if answers.fit({"scale": scale}, "weight"):
            flipped = answers.trials[0].call.on(case.changed(renormalize=not case.renormalize))
            if experiments.cures(answers.trials[0], flipped):
                return f"{said} with renormalize={case.renormalize}, and is right with {not case.renormalize}."
            return f"{said}.{_if_meant(experiments, answers, {'scale': scale}) if scale == 1 else ''}"
    return ""


def zero_over_zero(experiments: Experimenter, trial: Trial) -> str:
    """The wrong weights are NaN, in rows whose chosen scores are all within their error of 0."""
    if trial.failure.output is not WEIGHTS or not (case_of(trial).renormalize and trial.call.case.variants):
        return ""
    rows = np.array(trial.judgement.samples)
    chosen = trial.exact.scores.of_rows(rows).rounded(comparison_of(trial).ordered[rows], trial.unit)
    if not (np.isnan(trial.parts["weight"].observed[rows]).all() and (chosen.value <= chosen.error).all()):
        return ""
    return (
        "The weights are NaN where all the chosen logits are very negative: their scores round to 0, and no epsilon "
        "guards the division by their sum."
    )


def another_variant(experiments: Experimenter, trial: Trial, any_scale: bool) -> str:
    """All is right for other settings. With the flag alone that is a fault of renormalising."""
    if trial.failure.output not in (WEIGHTS, IDS) or not (any_scale or trial.call.case.variants):
        return ""
    changes = other_variant([trial], lambda case: experiments.run(Call(case)))
    if not changes.keys() - {"renormalize"} or (changes.get("scale", 1) != 1 and not any_scale):
        return ""
    case = case_of(trial)
    theirs, ours = (
        joined(f"{name} = {settings[name]}" for name in changes)
        for settings in (changes, case.settings | {"group_top": case.grouping.top})
    )
    return f"It is right for {theirs}, and was checked for {ours}. {_line(experiments, changes)}"


def _fits(trial: Trial, case: Case, part: str) -> bool:
    return not trial.as_answer_to(trial.call.on(case)).parts[part].outside


def _first_fitting(
    experiments: Experimenter, answers: Answers, models: Iterator[tuple[str, Changes]], part: str
) -> str:
    for said, changes in models:
        if next(answers.under(changes)) and answers.fit(changes, part):
            return said + _if_meant(experiments, answers, changes)
    return ""


def _if_meant(experiments: Experimenter, answers: Answers, changes: Changes) -> str:
    return f" {_line(experiments, changes)}" if answers.fit(changes, "id", "weight") else ""


def _line(experiments: Experimenter, changes: Changes) -> str:
    return f"If that is meant, check it with {experiments.supports(changes)}."


def _explanation(cause: Cause, model: Model, *outputs: Output) -> Explanation:
    def test(experiments: Experimenter, trial: Trial) -> str:
        if trial.failure.output not in outputs or not trial.call.case.variants:
            return ""
        return model(experiments, Answers.around([trial], lambda case: experiments.run(Call(case))))

    return Explanation(cause, test, Rank.FIRST, Reach.WHERE_IT_FITS)


EXPLANATIONS = (
    Explanation(Cause.RANGE, zero_over_zero, Rank.FIRST, Reach.WHERE_IT_FITS),
    _explanation(Cause.SCALE, wrong_scale, WEIGHTS),
    _explanation(Cause.BIAS_IN_WEIGHTS, leaking_bias, WEIGHTS, IDS),
    _explanation(Cause.GROUP_MASK, group_mask, IDS),
    _explanation(Cause.SELECTION_BIAS, misplaced_bias, IDS),
    _explanation(Cause.SELECTION_BIAS, bias_only_chooses, WEIGHTS),
    _explanation(Cause.GROUP_SCORE, group_score, IDS),
    _explanation(Cause.BIAS_PRECISION, rounded_bias, IDS, WEIGHTS),
    Explanation(Cause.OTHER_VARIANT, partial(another_variant, any_scale=False), Rank.FIRST, Reach.WHERE_IT_FITS),
    Explanation(Cause.OTHER_VARIANT, partial(another_variant, any_scale=True), Rank.AFTER_SIZES, Reach.ANY_INPUT),
)
