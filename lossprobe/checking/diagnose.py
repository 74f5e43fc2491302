"""From one failure to its cause. A cause is claimed only where an experiment supports it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from ..core.call import Call
from ..core.checks import STRIDES, Experimenter, Explanation, Feature, Rank, Reach
from ..core.mixes import Mix
from ..core.trial import Trial
from ..core.verdict import Cause, Symptom
from . import models
from .conditions import Conditions, of_mix, of_sizes
from .experiments import Experiments
from .huge import find_overflow
from .noise import Noise, measure_noise, repeated
from .refusal import locate_refusal
from .shrink import drop_samples, shrink


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The cause of one failure, with the trial that shows it and the evidence in a sentence."""

    cause: Cause
    trial: Trial
    summary: str
    reach: Reach = Reach.NONE
    test: Callable[[Experimenter, Trial], str] | None = None  # takes the evidence again, if it depends on the case
    conditions: Conditions | None = None  # if it needs a size, or was found by taking a mix apart
    shrinkable: bool = True
    varies: bool = False  # the wrong output differs between identical calls
    ruled_out: tuple[Cause, ...] = ()
    undecided: tuple[Cause, ...] = ()  # their experiments got no answer

    def evidence_on(self, experiments: Experimenter, trial: Trial) -> str:
        """The summary for another failing trial, or "" if the same cause is not shown there."""
        if self.conditions:
            return self.summary if self.conditions.at_its_boundaries(trial.call) else ""
        return self.test(experiments, trial) if self.test else self.summary

    def accounts_for(self, call: Call) -> bool:
        """Whether a like failure on this call is the same fault again."""
        if self.conditions:
            return self.conditions.sizes_account_for(call)
        if self.reach is Reach.BATCHES:
            return call.case.batch_size > 1
        return self.reach not in (Reach.NONE, Reach.WHERE_IT_FITS)

    def fits(self, experiments: Experimenter, trial: Trial) -> bool:
        """Whether another failure matches the same wrong model."""
        return bool(self.reach is Reach.WHERE_IT_FITS and self.test and self.test(experiments, trial))

    def same_fault(self, other: "Diagnosis") -> bool:
        """One limit on a product shows on several axes, and one overrun in several ways, but seldom both at once."""
        if self.conditions and other.conditions and self.cause is other.cause is Cause.SIZE_THRESHOLD:
            mine, theirs = (each.boundaries[0].axis for each in (self.conditions, other.conditions))
            return mine == theirs or self.trial.failure == other.trial.failure
        if (self.trial.failure.symptom is Symptom.REFUSAL) != (other.trial.failure.symptom is Symptom.REFUSAL):
            return False
        return self.cause is other.cause and self.trial.call.copies == other.trial.call.copies


def diagnose(experiments: Experiments, trial: Trial, mix: Mix | None = None) -> Diagnosis:
    """Ask in turn: is it evident, does it repeat, which sizes and traits does it need, and what explains it?

    mix: what the failing call was made of, if it was made to order.
    """
    if evident := _evident(experiments, trial, mix):
        return evident
    if trial.failure.symptom is Symptom.REFUSAL:
        return Diagnosis(*locate_refusal(experiments, trial), Reach.ANY_INPUT, shrinkable=False)
    if trial.call.copies > 1:
        return _of_copies(experiments, trial)
    noise = measure_noise(experiments, trial)
    if unsteady := _unsteady(experiments, trial, noise):
        return unsteady
    trial = repeated(trial, noise)

    inquiry = _Inquiry(experiments)
    large = trial.call.case.plain_seed is not None or max(trial.call.case.sizes.values()) > 16
    if not noise.varies and (found := inquiry.first(trial, _ranked(experiments, Rank.FIRST))):
        return _with_its_sizes(experiments, found) if large else found
    if large and (found := inquiry.by_size(trial)):
        return found
    mixer = experiments.checks.mixer
    if mixer is None or trial.call.risky:
        return _by_explanations(inquiry, trial, noise, large)
    if mix and (conditions := of_mix(experiments, trial, mix)):
        if conditions.boundaries:
            return inquiry.by_conditions(conditions)
        found = _by_explanations(inquiry, repeated(conditions.trial, noise), noise, large)
    else:
        found = _by_explanations(inquiry, trial, noise, large)
        conditions = of_mix(experiments, trial, mixer.like(found.trial.call)) if _may_need_more(found) else None
    return inquiry.by_conditions(conditions) if conditions and _says_more(conditions, found) else found


def _ranked(experiments: Experiments, rank: Rank) -> list[Explanation]:
    return [each for each in (*experiments.checks.explanations, *models.GENERAL) if each.rank is rank]


def _with_its_sizes(experiments: Experiments, found: Diagnosis) -> Diagnosis:
    """A wrong model may hold only on the path that some sizes take. A wrong choice is spared by chance too often."""
    blamed = found.trial.failure.output
    conditions = of_sizes(experiments, found.trial) if blamed and not blamed.discrete else None
    if conditions is None or not (summary := found.evidence_on(experiments, conditions.trial)):
        return found
    return replace(found, trial=conditions.trial, summary=f"{summary} {conditions.sentences}", conditions=conditions)


_VAGUE = Cause.UNEXPLAINED, Cause.BATCH_DEPENDENCE


def _may_need_more(found: Diagnosis) -> bool:
    """A feature may be only one of two conditions. A failure that is not of a value is left at that."""
    return (
        found.trial.failure.numerical and not found.conditions and (found.cause in _VAGUE or found.reach is Reach.NONE)
    )


def _says_more(conditions: Conditions, found: Diagnosis) -> bool:
    if found.cause is Cause.UNEXPLAINED:
        return bool(conditions.boundaries or conditions.traits)
    if found.cause is Cause.BATCH_DEPENDENCE:
        return bool(conditions.boundaries)
    return conditions.needs_a_size and found.cause in [trait.cause for trait in conditions.traits]


def _by_explanations(inquiry: "_Inquiry", trial: Trial, noise: Noise, sizes_were_tried: bool) -> Diagnosis:
    """The first feature or wrong model that explains the failure, once all that it does not need is gone."""
    experiments = inquiry.experiments
    trial = _strip(experiments, trial)
    if noise.varies:  # memory that is never written on some input varies too, but the input is the better name
        unwritten = [feature_explanation(each) for each in experiments.checks.all_features if each.unwritten]
        if named := inquiry.first(trial, unwritten):
            return replace(named, varies=True)
        return Diagnosis(Cause.NON_DETERMINISTIC, trial, noise.sentence, Reach.ANY_INPUT)
    features = [feature for feature in experiments.checks.all_features if feature.decisive]
    ranked = partial(_ranked, experiments)
    early = [*ranked(Rank.BEFORE_FEATURES), *map(feature_explanation, features), *ranked(Rank.AFTER_FEATURES)]
    found = inquiry.first(trial, early)
    if not (found or sizes_were_tried):
        found = inquiry.by_size(trial)
    return found or inquiry.first(trial, ranked(Rank.AFTER_SIZES)) or inquiry.unexplained(trial, noise)


def feature_explanation(feature: Feature) -> Explanation:
    """The failure comes with this feature, and goes without it."""

    def comes_and_goes(experiments: Experimenter, trial: Trial) -> str:
        if feature.single_sample and trial.call.case.batch_size > 1:
            return ""
        without = feature.without(trial.call)
        if without is None:
            return experiments.abstain() if feature.shows_in(trial.call) else ""
        if not experiments.cures(trial, without):
            return ""
        present = trial.call.layout.value if feature is STRIDES and not trial.call.case.strides else feature.present
        return f"{trial.failure.complaint} with {present}, and {trial.failure.relief} with {feature.absent}."

    return Explanation(feature.cause, comes_and_goes)


def _evident(experiments: Experiments, trial: Trial, mix: Mix | None) -> Diagnosis | None:
    if trial.call.label is not None:  # it is tiny already, and each further try would cost a process
        accepted = trial.failure.symptom is Symptom.ACCEPTED_LABEL
        said = trial.failure.complaint if accepted else f"{trial.failure.complaint} on an invalid label"
        return Diagnosis(Cause.INVALID_LABELS, trial, f"{said}; only a refusal is right.", shrinkable=False)
    if trial.failure.symptom is Symptom.MUTATION:
        said = f"The kernel overwrites its argument {', '.join(trial.result.mutated)}."
        if mix and (needs := of_mix(experiments, trial, mix)) and (needs.boundaries or needs.traits):
            return Diagnosis(Cause.MUTATES_INPUT, needs.trial, f"{needs.sentences} {said}", conditions=needs)
        return Diagnosis(Cause.MUTATES_INPUT, trial, said, Reach.ALWAYS)
    return None


def _of_copies(experiments: Experiments, trial: Trial) -> Diagnosis:
    """Any other experiment would cost gigabytes, so ask only how many copies the failure needs."""
    alone = experiments.run(replace(trial.call, copies=1))
    if alone.failed:
        return diagnose(experiments, alone)
    if not alone.right:
        said = f"{trial.failure.complaint} on {trial.call.copies:,} copies of a batch that gets no verdict alone."
        return Diagnosis(Cause.UNEXPLAINED, trial, said, shrinkable=False)
    return Diagnosis(Cause.SIZE_THRESHOLD, *find_overflow(experiments, trial), shrinkable=False)


def _unsteady(experiments: Experiments, trial: Trial, noise: Noise) -> Diagnosis | None:
    """A failure that the input alone does not bring on. On a hazard, stray memory is the input's doing."""
    if trial.call.risky and noise.failed:
        return None
    if noise.varies and not noise.failed:
        said = f"{trial.failure.complaint} now and then: the same call was right {noise.answered} times afterwards."
        return Diagnosis(Cause.NON_DETERMINISTIC, repeated(trial, noise), said, Reach.ANY_INPUT, shrinkable=False)
    if noise.varies and noise.failed < 0.75 * noise.answered:
        return Diagnosis(Cause.NON_DETERMINISTIC, repeated(trial, noise), noise.sentence, Reach.ANY_INPUT)
    if noise.varies or trial.result.fatal:
        return None
    fresh = experiments.run_afresh(trial.call)
    if fresh and fresh.right:
        said = f"{trial.failure.complaint} after earlier calls, and right as the first call of a fresh process."
        return Diagnosis(Cause.NON_DETERMINISTIC, trial, said, Reach.ANY_INPUT, shrinkable=False)
    return None


def _strip(experiments: Experiments, trial: Trial) -> Trial:
    """Take out every sample and every feature that the failure does not need, without bringing in a hazard."""

    def persists(other: Trial) -> bool:
        if other.call.risky and not trial.call.risky:
            return False
        return experiments.persists(trial, other) and other.ratio >= min(trial.ratio, 10) / 2

    for _ in range(2):
        before = trial = shrink(experiments, trial, persists, drop_samples)
        for feature in experiments.checks.all_features:
            without = feature.without(trial.call)
            if without and persists(other := experiments.run(without)):
                trial = other
        if trial is before:
            break
    return trial


class _Inquiry:
    """Tries explanations, and keeps apart those that were ruled out and those that got no answer."""

    def __init__(self, experiments: Experiments) -> None:
        self.experiments = experiments
        self.decided: dict[Cause, bool] = {}

    def _note(self, cause: Cause, unanswered_before: int) -> None:
        self.decided[cause] = self.decided.get(cause, True) and self.experiments.unanswered == unanswered_before

    def first(self, trial: Trial, explanations: Iterable[Explanation]) -> Diagnosis | None:
        for each in explanations:
            unanswered = self.experiments.unanswered
            if summary := each.test(self.experiments, trial):
                test = None if each.reach is Reach.ANY_INPUT else each.test
                return Diagnosis(each.cause, trial, summary, each.reach, test)
            self._note(each.cause, unanswered)
        return None

    def by_size(self, trial: Trial) -> Diagnosis | None:
        unanswered = self.experiments.unanswered
        conditions = of_sizes(self.experiments, trial)
        if conditions is None:
            self._note(Cause.SIZE_THRESHOLD, unanswered)
            return None
        return self.first(conditions.trial, [models.ROW_DUPLICATION]) or self.by_conditions(conditions)

    def by_conditions(self, conditions: Conditions) -> Diagnosis:
        return Diagnosis(conditions.cause, conditions.trial, conditions.sentences, conditions=conditions)

    def unexplained(self, trial: Trial, noise: Noise) -> Diagnosis:
        experiments, complaint = self.experiments, trial.failure.complaint
        if not trial.failure.numerical and experiments.persists(trial, experiments.run(experiments.plain())):
            return Diagnosis(Cause.UNEXPLAINED, trial, f"{complaint}, even on the plainest input.")
        decided = {Cause.NON_DETERMINISTIC: bool(noise.answered), **self.decided}
        return Diagnosis(
            Cause.UNEXPLAINED,
            trial,
            f"{complaint}, and no experiment explains it.",
            ruled_out=tuple(cause for cause, answered in decided.items() if answered),
            undecided=tuple(cause for cause, answered in decided.items() if not answered),
        )
