"""A check from top to bottom, in seven steps. `run_check` has them, and the rest of this file their details."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .backend.discover import Discovery, discover
from .backend.given import given_domain
from .backend.reductions import reductions_to_try, with_reduction_compared
from .backend.resolve import Given, resolve
from .backend.setup import check_arguments, start
from .backend.subject import Subject
from .checking import faults
from .checking.caller import Caller
from .checking.huge import huge_probe
from .checking.limits import as_measured, find_limits
from .checking.outcome import Outcome, failures, walk
from .checking.own import screen_own
from .checking.probes import Probe, Role, basic_probes, further_probes
from .checking.record import Record
from .checking.screen import Screen
from .core import clock
from .core.arrays import USUAL_DTYPE
from .core.backend import Backend
from .core.call import Call
from .core.case import Case
from .core.judge import Terms
from .core.measure import Spacing, measure
from .core.operation import Operation
from .core.result import Status
from .core.supports import Supports
from .core.verdict import Cause, Obstacle, Verdict
from .report.findings import worded
from .report.report import Report

_CALLS, _QUICK_CALLS = 1000, 300  # to minimise one failure. Naming and shrinking it get two fifths of that each
_MOST_FAULTS = 12


@dataclass(frozen=True, eq=False)
class Plan:
    """The arguments of a check, but for the kernel. A report keeps them, to recheck another."""

    op: Operation
    setting_up: Callable[[Operation, Backend], Subject]
    device: object
    dtype: str | None
    cases: list[Case] | None
    strict: bool
    seed: int
    huge: bool
    quick: bool
    seconds: float | None


def run_check(plan: Plan, kernel: Given, earlier: Record | None = None) -> Report:
    """Check a kernel; or, after an `earlier` check, run what failed then. Ctrl-C and `seconds` end any step."""
    with clock.limit(plan.seconds):
        subject = plan.setting_up(plan.op, resolve(plan.op, kernel))
        try:
            # 1. Load the kernel into a runner, and settle its signature.
            record, caller = _load(plan, subject)
            if caller:
                # 2. Build probes inside `supports`, cheapest and most telling first.
                probes = _probes(plan, record, caller, earlier)
                # 3. Run and judge each, and the user's cases. Nothing after this changes the verdict.
                record = _screen(plan, record, caller, probes)
                # 4 to 6. Minimise a failure, name its cause, and set aside the failures that it accounts for.
                found, unexamined = _find_faults(plan, record, caller)
                # 7. Word the findings, with the conventions, and the limits of a kernel that left input unanswered.
                record = _with_findings(record, caller, found, unexamined)
            return Report(record, partial(run_check, plan))
        finally:
            subject.runner.close()


def _load(plan: Plan, subject: Subject) -> tuple[Record, Caller | None]:
    """Step 1. The record so far, and a caller for the kernel, unless it is not known how to call it."""
    cases, declared = tuple(plan.cases or ()), subject.declared
    record = Record(subject, plan.dtype or USUAL_DTYPE, plan.strict, plan.seed, plan.quick, declared, cases)
    try:
        _load_compiled_code(plan.op)
        check_arguments([subject], plan.device)
        record = replace(record, subject=(subject := start(subject)))
        if subject.problem:
            return record, None
        terms = subject.as_stated(Terms(trains=True, may_narrow=plan.dtype is None))
        dtypes = [plan.dtype] if plan.dtype else [*(case.dtype for case in cases[:1] if case.typed), USUAL_DTYPE]
        found = discover(subject, cases, list(dict.fromkeys(dtypes)), terms, plan.seed)
        found = with_reduction_compared(subject, found)

        given = given_domain(subject)
        subject.signature, declared = found.signature, declared | given
        if found.backward_raises:
            subject.gradient = False  # so that the probes can still find the faults of its forward pass
        _require_settings_passed(subject, declared)
        reductions = reductions_to_try(subject, found.answered)
    except KeyboardInterrupt as interrupt:
        return replace(record, stop=clock.Stop.of(interrupt)), None

    dtype = found.answered.dtype if found.answered else record.dtype
    record = replace(record, dtype=dtype, declared=declared, given=given, reductions=reductions, discovery=found)
    domain = replace(declared | found.built_in, reductions=reductions)
    return record, None if found.blocks else Caller(subject, terms, domain, declared, found.answered)


def _load_compiled_code(op: Operation) -> None:
    """numba takes a second over its first function, which can pass while the child imports torch."""
    op.reference(op.generate())
    measure(np.zeros(1, USUAL_DTYPE), np.zeros(1), np.zeros(1), Spacing())


def _require_settings_passed(subject: Subject, declared: Supports) -> None:
    """A setting that is built into a kernel has one value, so a declaration of several cannot be true."""
    for each in subject.op.case.declared():
        passed = subject.takes(each.name) if each.variant else each.name in subject.signature.fields
        if each.name in declared and not (passed or each.name in declared.fixed):
            raise ValueError(
                f"supports allows several values of {each.name}, but {subject.backend.name} takes no such argument; "
                "declare the one that is built into it"
            )


def _probes(plan: Plan, record: Record, caller: Caller, earlier: Record | None) -> list[Probe]:
    """Step 2. Beside cases of the user's there are only the basic probes, which take the settings of those in turn."""
    assert record.discovery
    checks, domain, subject = caller.checks, caller.domain, caller.subject
    if taken := record.discovery.needs:  # such as the one blank that it answers with, which is then the plain one
        plain_first = {
            name: tuple(sorted(values, key=lambda value: value != taken.get(name)))
            for name, values in checks.settings.items()
        }
        caller.checks = checks = replace(checks, settings=plain_first)
    axes = [axis for axis in checks.smallest if axis in record.discovery.domain]  # at which it was found to answer
    domains = [checks.domain_of(case, domain, axes) for case in record.cases]
    probes = basic_probes(checks, domains or [domain], plan.seed)
    if earlier and (again := _failed_before(earlier)):
        return probes + again
    if plan.cases is None:
        probes += further_probes(
            checks, domain, record.declared, subject.input_kind, plan.seed, plan.quick, plan.strict
        )
    return [*probes, huge_probe(caller, record.dtype, plan.seed)] if plan.huge else probes


def _failed_before(earlier: Record) -> list[Probe]:
    """For a recheck: each finding's smallest case, and the probes that failed or were left out for a crash.

    There are none, so that the whole check runs, if nothing failed, if the check was partial or left an input
    unanswered, or if a failure may need the calls before it.
    """
    needs_history = any(each.cause is Cause.NON_DETERMINISTIC and not each.hazard for each in earlier.findings)
    if earlier.stop or needs_history or earlier.unanswered or not failures(earlier.outcomes, earlier.strict):
        return []
    smallest = [
        Probe("smallest cases", each.cause, each._trial.call, Role.HAZARD if each.hazard else Role.ORDINARY)
        for each in earlier.findings
        if each._outcomes and each._trial.call.label is None
    ]
    failed = [each.probe for each in walk(earlier.outcomes) if each.failed or each.obstacle is Obstacle.SKIPPED]
    again = [replace(each, again=True) for each in (*smallest, *failed) if each.role in (Role.ORDINARY, Role.HAZARD)]
    return sorted(again, key=lambda probe: probe.role is Role.HAZARD)


def _screen(plan: Plan, record: Record, caller: Caller, probes: Sequence[Probe]) -> Record:
    """Step 3. If the check is stopped, what it did not reach is listed as not run."""
    assert record.discovery
    found, screen, left = record.discovery, Screen(caller), []
    try:
        screen.run_all(probes, record.dtype)
        record = replace(record, own=tuple(screen_own(screen, record.cases, plan.dtype, found.built_in)))
    except KeyboardInterrupt as interrupt:
        stop = clock.Stop.of(interrupt)
        caller.stop = None if stop is clock.Stop.TIME else stop  # what is left of the time goes to the causes
        rest = [Probe("your cases", "the rest of them and their twins", Call(case)) for case in record.cases[:1]]
        reason = f"the check ended, as {stop.value}"
        left = [Outcome(probe, Verdict.NOT_RUN, reason, Obstacle.STOPPED) for probe in (*screen.waiting, *rest)]
        record = replace(record, stop=stop)
    return replace(record, outcomes=(*screen.outcomes, *_first_calls(found, screen.outcomes), *left))


def _first_calls(found: Discovery, others: list[Outcome]) -> Iterator[Outcome]:
    """The calls that settled the signature count too, where they show what no probe does.

    That is a backward pass that always raises, or a failure of the very first call. A timeout or SIGKILL that no
    probe repeats may be the machine's doing.
    """
    unseen = found.first_guess and not failures([each for each in others if each.role is not Role.OWN], strict=False)
    for number, trial in enumerate(found.trials, 1):
        failed = trial.failed and trial.result.status not in (Status.TIMED_OUT, Status.KILLED)
        if (unseen and failed) or (found.backward_raises and trial.parts and not trial.failed):
            yield Outcome.of(Probe("first calls", f"number {number}", trial.call), trial)


def _find_faults(plan: Plan, record: Record, caller: Caller) -> tuple[list[faults.Fault], list[Outcome]]:
    """Steps 4 to 6. The faults, and the failures that were left when the calls or the time ran out."""
    waiting, calls = faults.failures_in_order(record.outcomes), _QUICK_CALLS if plan.quick else _CALLS
    found: list[faults.Fault] = []
    previous = None
    try:
        while waiting and len(found) < _MOST_FAULTS and not caller.stop:
            # 4. Minimise one failure: drop traits and bisect sizes, steering clear of the faults that are known.
            first, fault = faults.minimise(caller, waiting, found, calls)
            # 5. Try the table of wrong models on it. Otherwise the traits and sizes that survive are the cause.
            fault = faults.name_cause(caller, fault, first, 2 * calls // 5)
            fault = faults.shrink_case(caller, fault, 2 * calls // 5)  # to fewer and plainer values, for the report
            # 6. Set aside the failures that meet its conditions. If the first does not, it has another fault too.
            met = [each for each in waiting if fault.accounts_for(each.trial(caller.terms), caller, each.probe.traits)]
            fault.outcomes = met if met and first is not previous else list(dict.fromkeys([first, *met]))
            waiting, previous = [each for each in waiting if each not in fault.outcomes], first
            found.append(fault)
    except KeyboardInterrupt as interrupt:  # the causes so far still stand
        caller.stop = clock.Stop.of(interrupt)
    except Exception as error:  # a fault of ours must not cost the user what was measured
        warnings.warn(f"lossprobe broke down while it looked for causes: {error!r}", stacklevel=4)
    return found, waiting


def _with_findings(record: Record, caller: Caller, found: list[faults.Fault], unexamined: list[Outcome]) -> Record:
    """Step 7. Nothing here changes the verdict."""
    lacking = record.without_any_gradient
    to_locate = [each for each in record.unanswered if each not in lacking]
    limits, conventions = [as_measured(each) for each in to_locate[:1]], {}
    try:
        conventions = faults.conventions(caller, record.outcomes, found, _QUICK_CALLS // 3)
        if to_locate and not caller.stop:
            located = find_limits(caller, record.outcomes, to_locate, record.dtype, record.has_gradient)
            limits = limits if caller.stop else located or limits  # a search that was cut short has no boundary
    except KeyboardInterrupt as interrupt:
        caller.stop = clock.Stop.of(interrupt)
    except Exception as error:
        warnings.warn(f"lossprobe broke down while it looked for limits: {error!r}", stacklevel=4)
    record = replace(record, limits=tuple(limits), clock_fired=caller.clock_fired, stop=caller.stop or record.stop)
    return replace(record, findings=tuple(worded(record, caller.terms, found, unexamined, conventions)))
