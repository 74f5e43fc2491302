"""Each fault and each convention on its smallest input, with its evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.call import Call
from ..core.case import Case
from ..core.checks import Feature, Role
from ..core.trial import Trial
from ..core.verdict import Cause, Verdict
from ..core.words import joined
from .diagnose import Diagnosis, feature_explanation
from .experiments import SHRINKING, Experiments, Ledger
from .explain import Fault, trial_of
from .outcome import Outcome, walk
from .shrink import shrink, simplify


@dataclass(frozen=True, eq=False)
class Finding:
    """A fault, or a convention. `case` is the smallest input that shows it.

    `hazard` says that only lossprobe's own hazard probes showed it, so that it counts only under `strict`.
    """

    verdict: Verdict
    cause: Cause
    hazard: bool
    summary: str
    evidence: tuple[str, ...]
    case: Case = field(repr=False)
    _trial: Trial = field(repr=False)
    _outcomes: tuple[Outcome, ...] = field(default=(), repr=False)  # the probes that showed it

    @property
    def _labels(self) -> list[int]:
        """Every invalid label that was not refused."""
        return [each.call.label for each in self._outcomes if each.call and each.call.label is not None]


def fault_findings(ledger: Ledger, faults: Sequence[Fault]) -> list[Finding]:
    """In the order of the faults, but those that need extreme scores come after those that everyday input shows."""
    findings = [
        _of_fault(ledger, fault, {each.diagnosis.cause for each in faults if each is not fault}) for fault in faults
    ]
    return sorted(findings, key=lambda each: (each.hazard, each.cause in (Cause.RANGE, Cause.NON_FINITE_INPUT)))


def _of_fault(ledger: Ledger, fault: Fault, other_causes: set[Cause]) -> Finding:
    found, needed, onsets = fault.diagnosis, [], []
    if found.shrinkable:
        found = minimise(ledger.about(found.trial, SHRINKING), found, other_causes)
        needed = _also_needed(ledger.about(found.trial, SHRINKING), found)
        onsets = _onsets(ledger.about(found.trial, SHRINKING), found)
    if needed:
        found = replace(found, summary=f"{found.summary.removesuffix('.')}; it also needs {joined(needed)}.")
    found = replace(found, summary=" ".join([found.summary, *onsets]))
    if found.trial.call.case.may_damage:  # the experiments may have damaged the process
        ledger.caller.subject.runner.restart()
    trial, evidence = found.trial, tuple(dict.fromkeys(_evidence(fault, found)))
    return Finding(
        trial.verdict, found.cause, fault.hazard, found.summary, evidence, trial.call.case, trial, (*fault.outcomes,)
    )


def minimise(experiments: Experiments, diagnosis: Diagnosis, other_causes: set[Cause]) -> Diagnosis:
    """Shrink, without slipping into another failure: same symptom, same evidence, no new hazard or suspect feature."""
    start = diagnosis.trial
    suspects = [each for each in experiments.checks.all_features if each.misleading or each.cause in other_causes]
    absent = [feature for feature in suspects if not feature.shows_in(start.call)]
    summaries = {start: diagnosis.summary}

    def holds(other: Trial) -> bool:
        if other.failure != start.failure or other.ratio < min(start.ratio, 30):
            return False
        if other.call.risky and not start.call.risky:
            return False
        if _is_infinite(other) and not _is_infinite(start):
            return False
        if any(feature.shows_in(other.call) for feature in absent):
            return False
        if summary := diagnosis.evidence_on(experiments, other):
            summaries.clear()
            summaries[other] = summary
        return bool(summary)

    def candidates(trial: Trial) -> Iterator[Call]:
        return filter(diagnosis.conditions.at_its_boundaries if diagnosis.conditions else None, simplify(trial))

    smallest = shrink(experiments, start, holds, candidates)
    return replace(diagnosis, trial=smallest, summary=summaries[smallest])


def _is_infinite(trial: Trial) -> bool:
    """Whether the first output's true value is infinite anywhere."""
    return bool(trial.parts) and bool(np.isinf(next(iter(trial.parts.values())).expected).any())


def _also_needed(experiments: Experiments, found: Diagnosis) -> list[str]:
    """The other features without which a failure that is named for one feature goes away."""
    features = experiments.checks.all_features
    if found.trial.result.fatal or found.conditions or not any(feature.cause is found.cause for feature in features):
        return []
    call = found.trial.call
    named = next((feature for feature in features if feature.cause is found.cause and feature.shows_in(call)), None)

    def is_separable(feature: Feature) -> bool:
        """To take it out must leave the named feature in, or the cure says nothing of it."""
        without = feature.without(call)
        return without is not None and (named is None or named.shows_in(without))

    others = [feature for feature in features if feature.cause is not found.cause and is_separable(feature)]
    return [feature.present for feature in others if feature_explanation(feature).test(experiments, found.trial)]


def _onsets(experiments: Experiments, found: Diagnosis) -> list[str]:
    """How much it takes of the feature that the failure is named for."""
    if not found.trial.failure.numerical or found.conditions or found.varies:
        return []
    measures = [each.onset for each in experiments.checks.all_features if each.cause is found.cause and each.onset]
    return [sentence for measure in measures if (sentence := measure(experiments, found.trial))]


def _evidence(fault: Fault, found: Diagnosis) -> Iterator[str]:
    trial = found.trial
    yield f"On the smallest case, {trial.detail}."
    if found.cause is not Cause.UNEXPLAINED:
        for other in fault.more:
            if other.summary != found.summary:
                yield other.summary
            elif not other.trial.call.case.held.private:
                yield f"Also, {other.trial.detail}."
    if found.varies:
        yield "The wrong values differ between identical calls, as they do where memory is never written."
    if fault.hazard and not trial.call.risky:
        yield "Only hazard probes showed this, yet the smallest case is ordinary input. Check it as a case of your own."
    if found.ruled_out:
        yield f"Ruled out: {', '.join(found.ruled_out)}."
    if found.undecided:
        yield f"Left open, since their experiments got no clear answer: {', '.join(found.undecided)}."
    if trial.result.route:
        yield f"torch ran its {trial.result.route} kernel."
    first, count = fault.outcomes[0].probe, len(fault.outcomes)
    yield f'Seen on {count} {"probes" if count > 1 else "probe"}, first on "{first.group}: {first.name}".'
    if fault.untested:
        yield f"{len(fault.untested)} more that fail have the same feature, but could not be tried without it."
    if fault.unexamined:
        yield f"{len(fault.unexamined)} more fail, whose cause was not looked for, since the check was stopped."


def convention_findings(ledger: Ledger, outcomes: Sequence[Outcome]) -> list[Finding]:
    """One for each convention that a right answer needed. An output that is wrong everywhere can fit one by chance."""
    if any(failure.output and not failure.output.dependent for failure in ledger.everywhere):
        return []
    seen: dict[Cause, list[Outcome]] = {}
    for outcome in walk(outcomes):
        if outcome.verdict is Verdict.CONVENTION and outcome.role is not Role.HAZARD:
            for cause in outcome.conventions:
                seen.setdefault(cause, []).append(outcome)
    return [_of_convention(ledger, cause, max(showing, key=_tells_apart)) for cause, showing in seen.items()]


def _tells_apart(outcome: Outcome) -> tuple[bool, ...]:
    """Only a ragged batch tells one reduction from another."""
    assert outcome.call
    case = outcome.call.case
    return not outcome.call.risky, case.ragged, case.batch_size > 1, not case.held.private


def _of_convention(ledger: Ledger, cause: Cause, outcome: Outcome) -> Finding:
    start, said = trial_of(ledger, outcome), outcome.conventions[cause]

    def holds(other: Trial) -> bool:
        return other.right and other.conventions.get(cause) == said and not other.call.risky

    start = replace(start, call=replace(start.call, repeats=1))
    trial = shrink(ledger.about(start, SHRINKING // 2), start, holds)
    summary = f"{said[0].upper()}{said[1:]}; allowing for that, it is right."
    return Finding(Verdict.CONVENTION, cause, False, summary, (), trial.call.case, trial)
