"""From the probes that failed to the faults behind them. This only labels failures, and never changes a verdict.

A failure's cause is that of a wrong model, if the exact answer with that mistake gives the kernel's outputs. Otherwise
it is the cause of a trait that the failure needs, or else `size-threshold`. A trait is needed if the error without the
trait is at least ten times smaller (four times in half precision). A threshold must hold on several seeds; if the fault
is rare just above the threshold, the size that is reported as wrong may be up to twice the right size. An experiment
that is refused or times out counts neither for a cause nor against it.

A finding says "only" if no probe failed without its conditions. The failures that meet those conditions are set aside,
and the next failure is taken apart, so two independent faults give two findings.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..backend.subject import DIRT
from ..core import clock
from ..core.call import Call
from ..core.checks import WrongModel
from ..core.supports import Supports
from ..core.traits import Recipe, Trait, without
from ..core.trial import Trial
from ..core.verdict import Cause, Failure, Symptom, Verdict
from .boundary import bisect
from .caller import Caller
from .experiments import Experiments
from .huge import find_overflow
from .minimise import Conditions, Minimiser
from .outcome import Outcome, walk
from .probes import Role
from .screen import as_failure
from .shrink import shrink
from .wrong_models import MOST_VALUES, fitting_model, is_right_with, with_row_sums

_FAINT = 10  # budgets. A failure below this is minimised last, since a clearer one may account for it
_REPEATS, _STEPS = 16, 2**20


@dataclass(eq=False)
class Fault:
    """One thing that is wrong with the kernel, and the probes that it made fail."""

    cause: Cause
    conditions: Conditions  # its trial is the smallest that was found
    sentence: str = ""  # what was found besides the conditions, such as a wrong model
    model: WrongModel | None = None
    meant_for: Supports = Supports()  # the settings for which the kernel is right, if it may be another variant
    onset: str = ""  # how much of a trait it takes
    varies: bool = False  # the wrong output differs between identical calls
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def hazard(self) -> bool:
        """Whether only hazard probes showed it."""
        return all(outcome.role is Role.HAZARD for outcome in self.outcomes)

    @property
    def failure(self) -> Failure:
        return self.conditions.trial.failure

    def meets(self, call: Call, built_with: Sequence[Trait] = (), kindred: Sequence[Trait] = ()) -> bool:
        """Whether a call has all of the conditions. A trait among `kindred` stands for any other of its cause."""

        def has(needed: Trait) -> bool:
            alike = [
                each
                for each in kindred
                if each.cause is needed.cause and each.cause and not (each.usual or needed.usual)
            ]
            return any(each in built_with or each.shows(call) for each in (needed, *alike))

        sizes, conditions = call.case.sizes, self.conditions
        copies = call.copies >= conditions.trial.call.copies
        return (
            copies and all(each.includes(sizes) for each in conditions.boundaries) and all(map(has, conditions.traits))
        )

    def accounts_for(self, trial: Trial, caller: Caller, built_with: Sequence[Trait] = ()) -> bool:
        """Whether another failure is the same fault again: it meets the conditions, or fits the same wrong model.

        A fault that needs no particular trait or size explains only failures of the same or a dependent output.
        """
        mine, theirs, call = self.failure, trial.failure, trial.call
        if mine == theirs and self.model and call.case.values.size <= MOST_VALUES and self.model.fits(trial):
            return True
        follows = mine.output is not None and theirs.numerical and (not mine.output.dependent or theirs.in_gradient)
        apart = Symptom.REFUSAL in (mine.symptom, theirs.symptom) or call.label is not None
        is_narrow = named_cause(self.conditions, caller) is not None and not apart
        return (mine == theirs or follows or is_narrow) and self.meets(call, built_with, caller.traits)


def failures_in_order(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Those that failed, the plainest first: hazards go last, before them the faint ones, then those of many traits."""

    def order(outcome: Outcome) -> tuple[bool, bool, float, int]:
        assert outcome.call
        faintness = 1 / outcome.ratio if outcome.ratio < _FAINT else 0
        return outcome.role is Role.HAZARD, outcome.call.risky, faintness, len(outcome.probe.traits)

    return sorted((each for each in walk(outcomes) if each.failed), key=order)


def minimise(caller: Caller, waiting: Sequence[Outcome], known: Sequence[Fault], calls: int) -> tuple[Outcome, Fault]:
    """One of the waiting failures, and its conditions. Its cause is still to be named.

    That is the first, unless it needs its very values and shows nothing else. Then it is the clearest one like it.
    """
    first = waiting[0]
    fault = _of_outcome(caller, first, known, calls)
    if not (fault.sentence or fault.conditions.recipe or fault.conditions.traits) and first.role is Role.ORDINARY:
        alike = [each for each in waiting if (each.role, each.failure) == (first.role, first.failure)]
        if (clearest := max(alike, key=lambda each: each.ratio)) is not first:
            return clearest, _of_outcome(caller, clearest, known, calls)
    return first, fault


def _of_outcome(caller: Caller, outcome: Outcome, known: Sequence[Fault], calls: int) -> Fault:
    """The conditions of one failure, on the plainest input that has it."""
    trial, source = outcome.trial(caller.terms), outcome.probe.source
    experiments = Experiments.on(trial, caller, calls)
    if trial.call.label is not None:  # it is tiny already, and each further try would cost a process
        said = trial.failure.complaint + " on an invalid label" * (trial.failure.symptom is not Symptom.ACCEPTED_LABEL)
        conditions = Conditions(trial, traits=outcome.probe.traits)
        return Fault(Cause.INVALID_LABELS, conditions, f"{said}, where it should raise an error.")
    if trial.call.copies > 1:
        trial, said = find_overflow(experiments, trial)
        return Fault(Cause.SIZE_THRESHOLD, Conditions(trial), said)
    if trial.failure.symptom is Symptom.REFUSAL:
        return _of_refusal(experiments)

    varies, unsteady = _steadiness(experiments)
    if unsteady:
        repeated = replace(trial, call=replace(trial.call, repeats=2 * _REPEATS if varies else 1))
        return Fault(Cause.NON_DETERMINISTIC, Conditions(repeated), unsteady, varies=varies)
    experiments.repeats = len(DIRT) if varies else 1
    experiments.about = replace(trial, call=replace(trial.call, repeats=experiments.repeats))
    settings = Recipe.like(caller.answered).settings if caller.answered else {}
    plain = experiments.inside(Recipe({}, settings={**settings, **trial.call.case.variant_settings})) or Recipe.like(
        trial.call.case
    )
    minimiser = Minimiser(experiments, plain, lambda other: any(each.accounts_for(other, caller) for each in known))
    if outcome.role is Role.HAZARD:  # it is small, and has a single trait
        conditions = minimiser.of_call(experiments.about)
    else:
        conditions = minimiser.minimise(source if isinstance(source, Recipe) else experiments.about.call)
    return Fault(Cause.UNEXPLAINED, conditions, varies=varies)


def _steadiness(experiments: Experiments) -> tuple[bool, str]:
    """Whether the output varies between identical calls; and a sentence if the input alone does not bring it on."""
    trial, runs = experiments.about, []
    complaint, call, runner = trial.failure.complaint, replace(trial.call, repeats=1), experiments.caller.subject.runner
    for dirt in range(2 if trial.result.fatal else _REPEATS):
        if (run := experiments.run(replace(call, dirt=dirt))).parts or run.failed:
            runs.append(run)
        # A race may be lost several times running. But under a time limit, the calls are kept for the cause.
        is_hurried = math.isfinite(clock.seconds_left()) and all(each.failed for each in runs)
        if dirt + 1 >= len(DIRT) and (is_hurried or call.case.values.size > 100_000):
            break
    failed, varies = sum(each.failed for each in runs), any(map(trial.differs_from, runs))
    if call.risky and failed:  # stray memory is then the input's doing
        return varies, ""
    if runs and not failed:
        return True, f"{complaint} now and then: the same call was right {len(runs)} times afterwards."
    if failed < 0.75 * len(runs):
        return (
            True,
            f"{complaint} in {failed} of {len(runs)} further identical calls, and its output varies between them.",
        )
    if runner.isolated and not (varies or trial.result.fatal or experiments.spent):
        runner.restart()
        if experiments.run(call).right:
            return False, f"{complaint} after earlier calls, and right as the first call of a fresh process."
    return varies, ""


def _of_refusal(experiments: Experiments) -> Fault:
    """Which declared size or setting is refused. The search may go to an answered value that is not declared."""
    caller, case = experiments.caller, experiments.about.call.case
    assert caller.answered
    mine, taken = case.sizes_and_settings, caller.answered.sizes_and_settings
    both = {name: tuple(sorted({mine[name], taken[name]})) for name in experiments.domain.strays(caller.answered)}
    experiments.domain, experiments.plain_forms = experiments.domain | Supports(both), True
    conditions = Minimiser(experiments, Recipe.like(caller.answered)).minimise(Recipe.like(case))
    cause = named_cause(conditions, caller) or _slight_cause(conditions)
    return Fault(cause, replace(conditions, trial=as_failure(conditions.trial)))


def named_cause(conditions: Conditions, caller: Caller) -> Cause | None:
    """That of the first trait that it needs, since a trait says more about where to look than a size does."""
    causes = [each.cause for each in caller.traits if each in conditions.traits and each.cause and not each.usual]
    return next(iter(causes), Cause.SIZE_THRESHOLD if conditions.needs_a_size else None)


def _slight_cause(conditions: Conditions) -> Cause:
    """From the conditions that most inputs meet, such as several samples or a plain setting."""
    batch = conditions.trial.call.case.batch_name
    causes = [Cause.BATCH_DEPENDENCE if each.axis == batch else Cause.SIZE_THRESHOLD for each in conditions.boundaries]
    return next(filter(None, [*causes, *(trait.cause for trait in conditions.traits)]), Cause.UNEXPLAINED)


def name_cause(caller: Caller, fault: Fault, first: Outcome, calls: int) -> Fault:
    """The fault with its cause: that of a wrong model if one fits, and otherwise that of its conditions."""
    conditions, trial = fault.conditions, fault.conditions.trial
    if fault.sentence or trial.failure.symptom is Symptom.REFUSAL:
        return fault
    if trial.failure.symptom is Symptom.MUTATION:
        said = f"The kernel overwrites its argument {', '.join(trial.result.mutated)}."
        return replace(fault, cause=Cause.MUTATES_INPUT, sentence=said)
    cause = named_cause(conditions, caller)
    if fault.varies:  # memory that is never written on some input varies too, but the input is the better name
        return replace(fault, cause=cause if cause not in (None, Cause.SIZE_THRESHOLD) else Cause.NON_DETERMINISTIC)  # type: ignore[arg-type]
    experiments = Experiments.on(first.trial(caller.terms), caller, calls)
    can_fit = trial.failure.numerical and not trial.call.risky
    model, trials = fitting_model(experiments, conditions, is_named=cause is not None) if can_fit else (None, [])
    if model is None:
        return replace(fault, cause=cause or _slight_cause(conditions))
    everywhere = not (conditions.needs_a_size or any(trait.avoided_by for trait in conditions.traits))
    may_be_meant = model.settings and everywhere and all(is_right_with(dict(model.settings), each) for each in trials)
    meant_for = Supports.at(trial.call.case.variant_settings | dict(model.settings) if may_be_meant else {})
    return replace(fault, cause=model.cause, sentence=model.sentence, model=model, meant_for=meant_for)


def shrink_case(caller: Caller, fault: Fault, calls: int) -> Fault:
    """The fault on the smallest values that keep its failure, its conditions and its wrong model."""
    conditions, start = fault.conditions, fault.conditions.trial
    unrepeatable = fault.cause is Cause.NON_DETERMINISTIC and not (fault.varies or conditions.traits)
    if (
        start.call.label is not None
        or start.call.copies > 1
        or start.failure.symptom is Symptom.REFUSAL
        or unrepeatable
    ):
        return fault
    experiments, seen = (
        Experiments.on(start, caller, calls),
        [each for each in conditions.traits if each.shows(start.call)],
    )

    def holds(other: Trial) -> bool:
        clear = (
            other.failure == start.failure
            and other.ratio >= min(start.ratio, 30)
            and other.call.risky <= start.call.risky
        )
        return clear and all(each.shows(other.call) for each in seen) and (not fault.model or fault.model.fits(other))

    # The sentence of a model may name a row, which must stay where it is.
    fixed = [each.axis for each in conditions.boundaries] + [start.call.case.batch_name] * (
        fault.cause is Cause.ROW_DUPLICATION
    )
    smallest = shrink(experiments, start, holds, fixed)
    onset = (
        _onset(Experiments.on(smallest, caller, calls), fault)
        if smallest.failure.numerical and not fault.varies
        else ""
    )
    if smallest.call.case.may_damage:  # the experiments may have damaged the process
        caller.subject.runner.restart()
    boundaries = tuple(each for each in conditions.boundaries if not (onset and each.together_with))
    return replace(fault, conditions=replace(conditions, trial=smallest, boundaries=boundaries), onset=onset)


def _onset(experiments: Experiments, fault: Fault) -> str:
    """How much of a needed trait the failure takes, by bisecting between the scores without it and with it.

    That number often names the bug, as 88.7 names exp in float32, and 745 a probability in float64.
    """
    trial, needed = experiments.about, fault.conditions.traits
    causes = [each.cause for each in needed if each.cause]
    measurable = (
        each for each in experiments.caller.traits if each.amount and (each in needed or each.cause in causes)
    )
    trait = next((each for each in measurable if each.shows(trial.call)), None)
    if not (trait and trait.amount and np.isfinite(trial.call.case.values).all()):
        return ""
    case, mild = trial.call.case, without(trial.call, [trait]).case.values.astype(float)
    centred = experiments.run(trial.call.on(with_row_sums(case, case.values, mild)))  # its offsets may not matter
    trials = {_STEPS: centred if centred.failure == trial.failure else trial}
    severe = trials[_STEPS].call.case.values.astype(float)

    def fails(step: int) -> bool | None:
        """The large scores are capped alike, so that one which does not matter is never the largest."""
        reach = step / _STEPS * np.abs([mild, severe]).max()
        cap = max(reach, np.abs(mild).max())
        values = (mild + (severe - mild).clip(-2 * reach, 2 * reach)).clip(-cap, cap)
        changed = with_row_sums(case, values, mild, severe, share=step / _STEPS)
        other = trials[step] = experiments.run(trial.call.on(changed))
        return (other.failed and np.isinf(other.ratio) >= np.isinf(trial.ratio)) if other.parts else None

    if fails(0) is not False:
        return ""
    good, bad = bisect(fails, 0, _STEPS, guess=_STEPS // 2)
    return trait.amount(trials[bad]) if bad - good == 1 else ""


def conventions(caller: Caller, outcomes: Sequence[Outcome], faults: Sequence[Fault], calls: int) -> dict[Cause, Trial]:
    """A small trial for each convention that a right answer needed.

    There are none if an output is wrong everywhere, since that can fit one by chance.
    """
    if any(
        each.failure.output and not (each.failure.output.dependent or named_cause(each.conditions, caller))
        for each in faults
    ):
        return {}
    showing = [each for each in walk(outcomes) if each.verdict is Verdict.CONVENTION and each.role is not Role.HAZARD]
    found: dict[Cause, Trial] = {}
    for outcome in sorted(showing, key=tells_reductions_apart, reverse=True):
        for cause in [each for each in outcome.conventions if each not in found]:
            start, said = outcome.trial(caller.terms), outcome.conventions[cause]
            start = replace(start, call=replace(start.call, repeats=1))
            found[cause] = shrink(
                Experiments.on(start, caller, calls),
                start,
                lambda other: other.right and other.conventions.get(cause) == said and not other.call.risky,  # noqa: B023
            )
    return found


def tells_reductions_apart(outcome: Outcome) -> tuple[bool, ...]:
    """A key that is highest for the best probe to name a reduction by. Only a ragged batch tells them all apart."""
    assert outcome.call
    case = outcome.call.case
    return not outcome.call.reduction, not outcome.call.risky, case.ragged, case.batch_size > 1, not case.given.private
