"""Run the probes on one kernel."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..arrays import HALVES, TooLarge, dtype_name
from ..backend import resolve
from ..operation import NO_FRAMES, Call, Case, Operation, Probe, operation, operation_of
from ..progress import progress
from ..trial import Trial, check_options, make_runner
from ..verdict import ABSENT, Verdict
from .findings import Casebook
from .lab import Lab
from .outcome import OWN_CASES, Outcome, Report

_SLOW = 1.0  # seconds a call; beyond it only the essential sizes are tried


def check(
    op: str,
    kernel: Any,
    device: Any = "cpu",
    dtype: Any = "float32",
    cases: Any = None,
    strict: bool = False,
    timeout: float = 60,
    *,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    isolate: bool = True,
) -> Report:
    """Judge a kernel, find the cause of each failure by experiment, and shrink its input.

    kernel: a function, a backend's name, "file.py:function" or "module:function".
    cases: the user's own, rounded to `dtype`. They replace all but the basic probes.
    strict: let hazards, such as -inf masks and invalid labels, change `ok`.
    timeout: seconds for one call, leaving out start-up and compilation.
    """
    chosen, dtype = operation(op), dtype_name(dtype)
    backend = resolve(chosen, kernel)
    check_options(chosen, [backend], options, device)
    own = None if cases is None else list(cases) if isinstance(cases, Iterable) else [cases]
    for case in own or ():
        if operation_of(case) is not chosen:
            raise ValueError(f"a {case.op} case cannot check a {op} kernel")
    runner = make_runner(chosen, backend, device, options, isolate, timeout)
    book = Casebook(Lab(chosen, runner, dtype))
    try:
        outcomes = [] if "reason" in runner.facts else list(_probe_all(book, list(_probes(chosen, own, seed))))
        findings = book.findings()
    finally:
        runner.close()
    advice = [note for case in own or () for note in chosen.advice(case)]
    notes = [runner.notice] * bool(runner.notice) + [_remark(case, dtype) for case in (own or [])[:5]]
    widened = next((case.dtype for case in own or () if case.dtype in HALVES and case.dtype != dtype), "")
    found = findings, (*advice,), (*notes,), (*outcomes,)
    return Report(op, backend.name, runner.device, dtype, strict, seed, *found, runner, widened)


def assert_correct(op: str, kernel: Any, *arguments: Any, **options: Any) -> Report:
    """`check`, for pytest: raise AssertionError with the report unless it is ok."""
    __tracebackhide__ = True
    report = check(op, kernel, *arguments, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def _remark(case: Case, dtype: str) -> str:
    scalars = "".join(f", {name} = {value}" for name, value in case.arguments.items() if isinstance(value, int))
    converted = f" It is {case.dtype}, and was run as {dtype}; set the dtype to run it as it is." * (
        case.dtype != dtype
    )
    return f"Your batch was read as [{', '.join(case.axes)}] = {list(case.values.shape)}{scalars}.{converted}"


def _probes(op: Operation, own: list[Case] | None, seed: int) -> Iterator[Probe]:
    for probe in op.probes(seed):
        if own is not None and probe.group != "basic":
            break
        yield probe
    for index, case in sorted(enumerate(own or ()), key=lambda each: bool(each[1].hazard)):
        large, damaging = case.values.size > 10_000, case.hazard == NO_FRAMES
        yield Probe(OWN_CASES, f"case {index}", partial(Call, case), large, damaging=damaging)


def _probe_all(book: Casebook, probes: list[Probe]) -> Iterator[Outcome]:
    lab, runner = book.lab, book.lab.runner
    slowest: dict[str, float] = {}
    runner.profile, basic_ran = bool(lab.op.routes), False
    for index, probe in enumerate(progress(probes, "probes")):
        if probe.group != "basic" and not basic_ran:
            return
        if runner.parcel and any(later.damaging for later in probes[index : index + 12]) and index + 1 < len(probes):
            runner.worker.prepare()
        if probe.group.startswith("hazard"):
            book.settle()
        trial, skipped = _probe(book, probe, slowest.get(probe.group, 0.0))
        if trial is None:
            yield Outcome(probe.group, probe.name, Verdict.NOT_RUN, skipped)
            continue
        if index == 0:  # only a wrapper that hides its autograd graph needs the profiler, which is slow
            runner.profile = False
            runner.profile = bool(trial.result.route) and not lab.run(trial.call, probing=True).result.route
        basic_ran |= trial.verdict not in ABSENT
        if probe.large:
            slowest[probe.group] = float("inf") if trial.result.exhausted else trial.result.seconds
        if probe.damaging and runner.parcel and trial.verdict not in ABSENT:
            runner.worker.renew()
        yield Outcome.of(probe, trial)
        book.note(probe, trial)
        if probe.damaging and runner.parcel and trial.failed and trial.call.label is None:
            runner.worker.renew()  # the experiments repeated it


def _probe(book: Casebook, probe: Probe, last_seconds: float) -> tuple[Trial | None, str]:
    """The trial, or why there is none."""
    lab = book.lab
    if probe.damaging and not lab.runner.parcel:
        return None, "it could damage the caller's own process"
    patience = lab.runner.timeout if probe.essential else _SLOW
    if probe.large and probe.group != OWN_CASES and last_seconds > patience:
        return None, "skipped, since the kernel was slow on an earlier probe of this group"
    try:
        call = probe.make()
        if book.would_crash(call):
            return None, "it would crash in a way that is already reported"
        trial = lab.run(call, probing=True)
    except TooLarge as error:
        return None, str(error)
    if trial.verdict is Verdict.REFUSED and probe.otherwise:
        return _probe(book, replace(probe, make=probe.otherwise, otherwise=None), last_seconds)
    if trial.result.exhausted and probe.large:  # a slow or hungry kernel is not a wrong one
        trial = replace(trial, judgement=replace(trial.judgement, verdict=Verdict.INCONCLUSIVE, symptom=""))
    return trial, ""
