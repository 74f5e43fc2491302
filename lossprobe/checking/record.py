"""A whole check: discover, screen, explain, shrink."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ..backend.subject import Subject
from ..core.call import Call
from ..core.case import Case
from ..core.checks import Probe, Role
from ..core.clock import Stop
from ..core.domain import Domain
from ..core.judge import Terms
from ..core.result import Status
from ..core.verdict import Obstacle, Verdict
from .caller import Caller
from .declared import ask_for_plain_variants, declared_probes, require_settings_passed, variant_probes, variants_given
from .discover import Discovery, discover
from .experiments import Ledger
from .explain import explain, unexplained
from .findings import Finding, convention_findings, fault_findings
from .limits import Limit, as_one_limit, find_limits, refusals
from .outcome import Outcome, Standing, standing, walk
from .own import USUAL_DTYPE, DtypeChoice, OwnCase, choose_dtypes, likely_dtypes, screen_own
from .own_settings import at_own_settings, needed_domain
from .screen import Screen

_NOTHING_DECLARED = Domain()


@dataclass(frozen=True, eq=False)
class Record:
    """All that a check found, as plain data."""

    subject: Subject
    dtype: str  # of the probes
    strict: bool
    seed: int
    declared: Domain = field(default_factory=Domain)
    cases: tuple[Case, ...] = ()  # the user's, whether or not they ran
    given: Domain = field(default_factory=Domain)  # the part of `declared` that the kernel or its options hold
    discovery: Discovery | None = None  # None if the kernel could not be loaded
    outcomes: tuple[Outcome, ...] = ()
    own: tuple[OwnCase, ...] = ()
    findings: tuple[Finding, ...] = ()
    limits: tuple[Limit, ...] = ()
    clock_fired: bool = False  # during the experiments
    stop: Stop | None = None  # why it ended early

    @property
    def standing(self) -> Standing:
        return standing(self.outcomes, self.strict)


def run_check(
    subject: Subject,
    probes: Sequence[Probe],
    cases: Sequence[Case],
    dtype: str | None,
    strict: bool,
    seed: int,
    declared: Domain = _NOTHING_DECLARED,
) -> Record:
    """Check a kernel on some probes, the first of which is a basic one, and on the user's cases."""
    record = Record(subject, dtype or USUAL_DTYPE, strict, seed, declared, (*cases,))
    if subject.problem:
        return record
    terms = subject.as_stated(Terms(may_narrow=dtype is None, any_signature=True))
    ask_for_plain_variants(subject, declared)
    given = variants_given(subject).without(declared.allowed)
    record = replace(record, declared=declared | given, given=given)
    try:
        found = discover(subject, declared, given, cases, likely_dtypes(cases, dtype), terms, seed)
    except KeyboardInterrupt as interrupt:
        return _stopped(record, Stop.of(interrupt), [], probes)
    subject.signature, record, declared = found.signature, replace(record, discovery=found), record.declared
    require_settings_passed(subject, declared)
    if found.blocks:
        return record

    caller = Caller(subject, terms=terms, domain=declared | found.built_in, declared=declared, answered=found.answered)
    if found.domain.without(declared.allowed):
        probes = at_own_settings(probes, cases, caller.domain, found.domain)
    screen, probes = Screen(caller), _with_declared(probes, record)
    try:
        choices = choose_dtypes(screen, cases, dtype, probes[0])
        record = replace(record, dtype=choices[0].dtype if choices else record.dtype)
        outcomes = _failed_trial_runs(choices) + screen.run_all(probes, record.dtype)
        own = screen_own(screen, cases, choices, found.built_in, seed)
    except KeyboardInterrupt as interrupt:
        return _explained(_stopped(record, Stop.of(interrupt), screen.log, probes[screen.reached :]), caller)
    outcomes += [*(each.outcome for each in own), *_failed_first_calls(found, outcomes)]
    return _explained(replace(record, outcomes=(*outcomes,), own=(*own,)), caller)


def _stopped(record: Record, stop: Stop, done: Sequence[Outcome], waiting: Sequence[Probe]) -> Record:
    """What was not reached is listed as not run. The user's cases count as one probe, whose end was not reached."""
    if record.cases:
        waiting = [*waiting, Probe("your cases", "the rest of them and their twins", partial(Call, record.cases[0]))]
    left = [Outcome(probe, Verdict.NOT_RUN, f"the check ended, as {stop.value}", Obstacle.STOPPED) for probe in waiting]
    return replace(record, outcomes=(*done, *left), stop=stop)


def _with_declared(probes: Sequence[Probe], record: Record) -> list[Probe]:
    """They come before the costly ones, and only in a check that goes beyond the basic probes."""
    designed = [probe for probe in probes if probe.role is Role.ORDINARY and not (probe.requested or probe.again)]
    if not (record.declared and designed):
        return list(probes)
    at = next((index for index, probe in enumerate(probes) if probe.price or probe.role is Role.HAZARD), len(probes))
    op, declared, seed = record.subject.op, record.declared, record.seed
    built_in = record.discovery.built_in if record.discovery else Domain()
    added = [*declared_probes(op, declared, seed), *variant_probes(op, declared | built_in, seed)]
    return [*probes[:at], *added, *probes[at:]]


def _failed_trial_runs(choices: Sequence[DtypeChoice]) -> list[Outcome]:
    """A call that was only meant to settle a dtype counts too if it fails."""
    runs = dict.fromkeys(choice.trial_run for choice in choices)
    return [run for run in runs if run and run.final.failed]


def _failed_first_calls(found: Discovery, others: list[Outcome]) -> Iterator[Outcome]:
    """So does one that was meant to settle the signature, as a kernel's very first call may, if no probe shows it.

    A timeout or SIGKILL that no probe repeats may be the machine's doing.
    """
    if found.first_guess and not any(each.failed and each.role is not Role.HAZARD for each in walk(others)):
        for number, trial in enumerate(found.trials, 1):
            if trial.failed and trial.result.status not in (Status.TIMED_OUT, Status.KILLED):
                yield Outcome.of(Probe("first calls", f"number {number}", partial(replace, trial.call)), trial)


def _explained(record: Record, caller: Caller) -> Record:
    """With its limits and findings, which change nothing in its standing."""
    outcomes, ledger = record.outcomes, Ledger(caller, stop=record.stop if record.stop is Stop.INTERRUPT else None)
    limits, faults = as_one_limit(refusals(outcomes)), None
    try:
        if not ledger.stop and (any(each.failed or each.conventions for each in walk(outcomes)) or limits):
            caller.domain = needed_domain(caller, [each.ran for each in record.own])
        faults = explain(ledger, outcomes)
        limits = find_limits(ledger, outcomes, record.dtype)
        findings = fault_findings(ledger, faults) + convention_findings(ledger, outcomes)
    except KeyboardInterrupt as interrupt:
        ledger.stop = Stop.of(interrupt)
        findings = fault_findings(ledger, faults or unexplained(ledger, outcomes))
    except Exception as error:  # a fault of ours must not cost the user what was measured
        warnings.warn(f"lossprobe broke down while it looked for causes: {error!r}", stacklevel=4)
        findings = fault_findings(ledger, unexplained(ledger, outcomes))
    explained = replace(record, findings=(*findings,), limits=(*limits,), clock_fired=ledger.clock_fired)
    return replace(explained, stop=ledger.stop or record.stop)
