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
from .limits import Limit, as_measured, find_limits
from .outcome import Outcome, Standing, failures, stopped, unanswered, unjudged, walk
from .own import USUAL_DTYPE, OwnCase, likely_dtypes, screen_own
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
    gradient: bool | None = None  # whether `supports` says that the kernel has one
    given: Domain = field(default_factory=Domain)  # the part of `declared` that the kernel or its options hold
    discovery: Discovery | None = None  # None if the kernel could not be loaded
    outcomes: tuple[Outcome, ...] = ()
    own: tuple[OwnCase, ...] = ()
    findings: tuple[Finding, ...] = ()
    limits: tuple[Limit, ...] = ()
    clock_fired: bool = False  # during the experiments
    stop: Stop | None = None  # why it ended early
    is_shared: bool = False  # the values of the user's batch have been taken out of its texts

    @property
    def has_gradient(self) -> bool:
        """Whether the kernel gave one on any input."""
        return any((each.right or each.failed) and each.with_gradient for each in walk(self.outcomes))

    @property
    def needs_gradient(self) -> bool:
        """Unless `supports` says otherwise, a loss has a gradient, and a router has one everywhere or nowhere."""
        return self.subject.op.differentiable or self.has_gradient if self.gradient is None else self.gradient

    @property
    def unanswered(self) -> list[Outcome]:
        """The valid inputs that got no answer."""
        return unanswered(self.outcomes, self.needs_gradient)

    @property
    def without_any_gradient(self) -> list[Outcome]:
        """The unanswered inputs that lack only their gradient, if no input at all got one."""
        return [] if self.has_gradient else [each for each in self.unanswered if each.no_gradient]

    @property
    def standing(self) -> Standing:
        """The verdict. Nothing that explains a failure or locates a limit has a say in it."""
        if failures(self.outcomes, self.strict):
            return Standing.FAILED
        if not self.outcomes or stopped(self.outcomes) or unjudged(self.outcomes):
            return Standing.NOT_CHECKED
        if any(own.is_amiss or self.declared.strays(own.ran) for own in self.own):
            return Standing.CHECK_YOUR_CALL
        return Standing.LIMITED if self.unanswered else Standing.OK


def run_check(
    subject: Subject,
    probes: Sequence[Probe],
    cases: Sequence[Case],
    dtype: str | None,
    strict: bool,
    seed: int,
    declared: Domain = _NOTHING_DECLARED,
    gradient: bool | None = None,
) -> Record:
    """Check a kernel on some probes, the first of which is a basic one, and on the user's cases."""
    record = Record(subject, dtype or USUAL_DTYPE, strict, seed, declared, (*cases,), gradient)
    if subject.problem:
        return record
    subject.gradient = gradient is not False
    terms = subject.as_stated(Terms(trains=True, may_narrow=dtype is None, any_signature=True))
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

    if found.backward_raises:  # so the probes go without, and can still find the faults of its forward pass
        subject.gradient = False
    if found.answered:
        record = replace(record, dtype=found.answered.dtype)
    caller = Caller(subject, terms=terms, domain=declared | found.built_in, declared=declared, answered=found.answered)
    if found.domain.without(declared.allowed):
        probes = at_own_settings(probes, cases, caller.domain, found.domain)
    screen, probes = Screen(caller), _with_declared([_for_kernel(each, subject) for each in probes], record)
    try:
        outcomes = screen.run_all(probes, record.dtype)
        own = screen_own(screen, cases, dtype, found.built_in, seed)
    except KeyboardInterrupt as interrupt:
        return _explained(_stopped(record, Stop.of(interrupt), screen.log, probes[screen.reached :]), caller)
    outcomes += [*(each.outcome for each in own), *_first_calls(found, outcomes)]
    return _explained(replace(record, outcomes=(*outcomes,), own=(*own,)), caller)


def _stopped(record: Record, stop: Stop, done: Sequence[Outcome], waiting: Sequence[Probe]) -> Record:
    """What was not reached is listed as not run. The user's cases count as one probe, whose end was not reached."""
    if record.cases:
        waiting = [*waiting, Probe("your cases", "the rest of them and their twins", partial(Call, record.cases[0]))]
    left = [Outcome(probe, Verdict.NOT_RUN, f"the check ended, as {stop.value}", Obstacle.STOPPED) for probe in waiting]
    return replace(record, outcomes=(*done, *left), stop=stop)


def _for_kernel(probe: Probe, subject: Subject) -> Probe:
    """A probe is no hazard if the standard kernel, given this kernel's kind of input, is right on it."""
    return probe if probe.only_for in ("", subject.input_kind) else replace(probe, role=Role.ORDINARY)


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


def _first_calls(found: Discovery, others: list[Outcome]) -> Iterator[Outcome]:
    """The calls that settled the signature count too, where they show what no probe does.

    That is a backward pass that always raises, or a failure of the very first call. A timeout or SIGKILL that no
    probe repeats may be the machine's doing.
    """
    unseen = found.first_guess and not failures(others, strict=False)
    for number, trial in enumerate(found.trials, 1):
        failed = trial.failed and trial.result.status not in (Status.TIMED_OUT, Status.KILLED)
        if (unseen and failed) or (found.backward_raises and trial.parts and not trial.failed):
            yield Outcome.of(Probe("first calls", f"number {number}", partial(replace, trial.call)), trial)


def _explained(record: Record, caller: Caller) -> Record:
    """With its limits and findings, which change nothing in its standing."""
    outcomes, ledger = record.outcomes, Ledger(caller, stop=record.stop if record.stop is Stop.INTERRUPT else None)
    lacking = set(record.without_any_gradient)
    to_locate = [each for each in record.unanswered if each not in lacking]
    limits, faults = [as_measured(each) for each in to_locate[:1]], None
    try:
        if not ledger.stop and (any(each.failed or each.conventions for each in walk(outcomes)) or limits):
            caller.domain = needed_domain(caller, [each.ran for each in record.own])
        faults = explain(ledger, outcomes)
        findings = fault_findings(ledger, faults) + convention_findings(ledger, outcomes)
        if limits and not ledger.stop:
            located = find_limits(ledger, outcomes, to_locate, record.dtype, record.has_gradient)
            limits = limits if ledger.stop else located  # a search that was cut short has no boundary
    except KeyboardInterrupt as interrupt:
        ledger.stop = Stop.of(interrupt)
        findings = fault_findings(ledger, faults or unexplained(ledger, outcomes))
    except Exception as error:  # a fault of ours must not cost the user what was measured
        warnings.warn(f"lossprobe broke down while it looked for causes: {error!r}", stacklevel=4)
        findings = fault_findings(ledger, unexplained(ledger, outcomes))
    explained = replace(record, findings=(*findings,), limits=(*limits,), clock_fired=ledger.clock_fired)
    return replace(explained, stop=ledger.stop or record.stop)
