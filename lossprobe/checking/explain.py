"""The third step of a check: one fault for each cause, however many probes hit it. It only labels failures."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.checks import Answer, Feature, Reach, Role
from ..core.clock import Stop
from ..core.trial import Trial
from ..core.verdict import Cause, Failure, Symptom
from .caller import is_costly
from .diagnose import Diagnosis, diagnose
from .experiments import DIAGNOSING, Experiments, Ledger
from .outcome import Outcome, walk

_MOST_DIAGNOSES = 12
_STOPPED = "the check was stopped before its cause was found"
_FAINT = 10  # budgets. A failure below this is explained last, since a clearer one may account for it


@dataclass(eq=False)
class Fault:
    """One thing that is wrong with the kernel, and the probes that it made fail."""

    diagnosis: Diagnosis
    everywhere: bool = False  # it showed on plain input, so it accounts for any failure of its kind
    outcomes: list[Outcome] = field(default_factory=list)
    untested: list[Outcome] = field(default_factory=list)  # they have its feature, and gave no answer without it
    unexamined: list[Outcome] = field(default_factory=list)  # the check was stopped before their turn
    more: list[Diagnosis] = field(default_factory=list)  # of other probes, with the same cause

    @property
    def hazard(self) -> bool:
        """Whether only our hazard probes showed it."""
        return all(outcome.role is Role.HAZARD for outcome in self.outcomes)

    def covers(self, trial: Trial) -> bool:
        """Whether it accounts for another failure with no further experiment."""
        mine, theirs = self.diagnosis.trial.failure, trial.failure
        if trial.call.label is not None or self.diagnosis.trial.call.label is not None:
            return self.everywhere and mine == theirs  # a kernel that never works says nothing about labels
        if _is_derived_from(theirs, mine):
            return True
        both_numerical = mine.numerical and theirs.numerical
        upstream = mine.output is not None and not mine.output.dependent and theirs.numerical
        if self.everywhere and (mine == theirs or upstream):
            return True
        alike = mine == theirs or both_numerical
        return alike and any(each.accounts_for(trial.call) for each in (self.diagnosis, *self.more))


def explain(ledger: Ledger, outcomes: Sequence[Outcome]) -> list[Fault]:
    """The faults behind the outcomes that failed. Each of those ends up in exactly one."""
    explainer = _Explainer(ledger)
    waiting = sorted((each for each in walk(outcomes) if each.failed), key=_order)
    while waiting and not ledger.stop:
        try:
            explainer.place(waiting[0])
            waiting.pop(0)
        except KeyboardInterrupt as interrupt:  # the causes so far still stand
            ledger.stop = Stop.of(interrupt)
    explainer.faults = [fault for fault in explainer.faults if fault.outcomes]
    explainer.merge_unexplained()
    return explainer.faults + _left_over(ledger, waiting, explainer.faults)


def unexplained(ledger: Ledger, outcomes: Sequence[Outcome]) -> list[Fault]:
    """What `explain` gives with no experiment at all: one fault for the failures that count, and one for hazards."""
    return _left_over(ledger, sorted((each for each in walk(outcomes) if each.failed), key=_order), [])


def _left_over(ledger: Ledger, failed: list[Outcome], known: list[Fault]) -> list[Fault]:
    """They are mentioned with a known fault. Only where there is none do they make one."""
    faults, reason = [], _STOPPED if ledger.stop else "its cause could not be found"
    for hazard, group in itertools.groupby(failed, lambda outcome: outcome.role is Role.HAZARD):
        members = list(group)
        if fault := next((each for each in known if each.hazard == hazard), None):
            fault.unexamined += members
        else:
            faults.append(Fault(_unexamined(trial_of(ledger, members[0]), reason), outcomes=members))
    return faults


def _is_derived_from(failure: Failure, other: Failure) -> bool:
    """The gradient of wrong weights can be wrong even where the weights themselves happen to be right."""
    return failure.in_gradient and other.output is not None and other.output.dependent and not other.in_gradient


def _order(outcome: Outcome) -> tuple[bool, bool, bool, float, bool]:
    """Hazards last. Before them, the clear failures, those of mixes last; then the faint ones, clearest first.

    The gradient of an objective comes after all that it may be derived from.
    """
    assert outcome.call
    faint = outcome.ratio < _FAINT
    faintness = 1 / outcome.ratio if faint else 0
    derived = outcome.failure.in_gradient and outcome.call.case.operation.objective is not None
    return outcome.role is Role.HAZARD, outcome.call.risky, derived, faintness, bool(outcome.probe.mix)


def trial_of(ledger: Ledger, outcome: Outcome) -> Trial:
    """An outcome's call and result, judged again. The reference is not kept in between, to spare memory."""
    assert outcome.call and outcome.result
    return Trial.of(outcome.call, outcome.result, ledger.caller.terms)


@dataclass
class _Explainer:
    ledger: Ledger
    faults: list[Fault] = field(default_factory=list)
    diagnoses: int = 0

    def place(self, outcome: Outcome) -> None:
        """Put a failure with the fault that accounts for it, diagnosing a new one if none does."""
        trial = trial_of(self.ledger, outcome)
        experiments = self.ledger.about(trial, DIAGNOSING)
        fault, answer, trial = self._attribute(experiments, trial, self._eligible(outcome))
        if fault and answer is Answer.UNKNOWN and outcome.role is Role.ORDINARY:
            fault.untested.append(outcome)
            return
        if fault is None or answer is Answer.UNKNOWN:
            fault = self._file(self._diagnose(experiments, trial, outcome), outcome)
        fault.outcomes.append(outcome)
        if trial.call.case.may_damage:  # the experiments may have damaged the process
            self.ledger.caller.subject.runner.restart()

    def _eligible(self, outcome: Outcome) -> list[Fault]:
        """A fault that was seen only on hazards cannot excuse a failure that counts."""
        return [fault for fault in self.faults if outcome.role is Role.HAZARD or not fault.hazard]

    def _features_of(self, cause: Cause) -> list[Feature]:
        return [feature for feature in self.ledger.caller.checks.all_features if feature.cause is cause]

    def _attribute(
        self, experiments: Experiments, trial: Trial, faults: list[Fault]
    ) -> tuple[Fault | None, Answer, Trial]:
        """The known fault that is, or may be, behind a failure; or else the failure without those faults' features."""
        for fault in faults:
            if fault.covers(trial):
                return fault, Answer.CURED, trial
        if trial.call.label is not None or trial.call.copies > 1 or trial.failure.symptom is Symptom.REFUSAL:
            return None, Answer.PERSISTS, trial
        for fault in faults:
            if any(each.fits(experiments, trial) for each in (fault.diagnosis, *fault.more)):
                return fault, Answer.CURED, trial
        for fault in faults:
            for feature in self._features_of(fault.diagnosis.cause):
                if not feature.shows_in(trial.call):
                    continue
                without = feature.without(trial.call)
                if without is None or is_costly(without, trial.call):
                    return fault, Answer.UNKNOWN, trial
                other = experiments.run(without)
                answer = Answer.CURED if other.right else experiments.answer(trial, other)
                if answer is not Answer.PERSISTS:
                    return fault, answer, trial
                trial = other
        return None, Answer.PERSISTS, trial

    def _diagnose(self, experiments: Experiments, trial: Trial, outcome: Outcome) -> Diagnosis:
        self.diagnoses += 1
        if self.diagnoses > _MOST_DIAGNOSES and outcome.role is Role.ORDINARY:
            return _unexamined(trial, f"its cause was not looked for, after {_MOST_DIAGNOSES} other failures")
        found = diagnose(experiments, trial, outcome.probe.mix if trial.call is outcome.call else None)
        return _unexamined(trial, _STOPPED) if self.ledger.stop and found.cause is Cause.UNEXPLAINED else found

    def _file(self, found: Diagnosis, outcome: Outcome) -> Fault:
        """The fault that a diagnosis belongs to, which may be a new one."""
        for fault in self._eligible(outcome):
            if fault.diagnosis.same_fault(found):
                fault.more.append(found)
                return fault
        featureless = not any(feature.shows_in(found.trial.call) for feature in self._features_of(found.cause))
        unconditional = featureless and not found.conditions and found.reach is Reach.NONE
        on_plain_input = outcome.role is Role.BASIC and unconditional
        self.faults.append(fault := Fault(found, everywhere=on_plain_input or found.reach is Reach.ALWAYS))
        if fault.everywhere:
            self.ledger.everywhere.add(found.trial.failure)
        return fault

    def merge_unexplained(self) -> None:
        """A later probe may have shown more clearly a fault that stayed unexplained."""
        for fault in [
            each for each in self.faults if each.diagnosis.cause is Cause.UNEXPLAINED and not each.everywhere
        ]:
            trial = fault.diagnosis.trial
            others = [each for each in self._eligible(fault.outcomes[0]) if each is not fault]
            experiments = self.ledger.about(trial, DIAGNOSING)
            owner, answer, _ = self._attribute(experiments, trial, others)
            if owner and answer is Answer.CURED:
                owner.outcomes += fault.outcomes
                self.faults.remove(fault)


def _unexamined(trial: Trial, reason: str) -> Diagnosis:
    return Diagnosis(Cause.UNEXPLAINED, trial, f"{trial.failure.complaint}, and {reason}.", shrinkable=False)
