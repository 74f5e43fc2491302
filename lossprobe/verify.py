"""Is this kernel right, and if not, why?"""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from .backend.builtin import Backend
from .backend.resolve import Given, resolve
from .backend.setup import Setup, check_arguments, set_up
from .checking.again import probes_to_repeat
from .checking.huge import huge_probe
from .checking.own import USUAL_DTYPE
from .checking.record import Record, run_check
from .core import clock
from .core.arrays import dtype_name
from .core.case import Case, require_case
from .core.checks import Probe, Role
from .core.domain import Domain
from .core.measure import Spacing, measure
from .core.operation import Operation
from .core.supports import read_supports
from .operations import operation
from .publish.report import Report
from .running.runner import refuse_inside_child


def check(
    op: str,
    kernel: Given,
    device: object = "cpu",
    dtype: object = None,
    cases: Case | Iterable[Case] | None = None,
    strict: bool = False,
    timeout: float = 60,
    *,
    options: Mapping[str, object] | None = None,
    seed: int = 0,
    isolate: bool = True,
    huge: bool = False,
    supports: Mapping[str, object] | None = None,
    seconds: float | None = None,
) -> Report:
    """Judge a kernel, find the cause of each failure by experiment, and shrink its input.

    kernel: a function, a backend's name, "file.py:function" or "module:function". Its signature is worked out.
    device: a torch device, or "auto" for the GPU if there is one.
    dtype: of every input. By default a user's case runs in its own, and the probes in float32 or with that case.
    cases: the user's own. They replace all but the basic probes, and each also runs as a low-loss twin.
    strict: let the hazard probes, such as -inf masks and invalid labels, change `ok`.
    timeout: seconds for one call, leaving out start-up and compilation.
    options: keywords for the kernel.
    huge: also probe an input of over 2**31 elements, which takes about 25 GiB on the device, or 13 in half precision.
    supports: the sizes and settings that it was built for, each a value, a list or a range, as in {"k": range(1, 9)}.
        Only those are probed, and to refuse one is a failure.
    seconds: for the whole check. After that, as after Ctrl-C, the report so far comes back, marked as partial.
    """
    refuse_inside_child()
    if seconds is not None and not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise ValueError(f"seconds must be a positive number, not {seconds!r}")
    chosen = operation(op)
    chosen.require_checks()
    own = [] if cases is None else list(cases) if isinstance(cases, Iterable) else [cases]
    for case in own:
        if require_case(case).operation is not chosen:
            raise ValueError(f"a {case.op} case cannot check a {op} kernel")
    plan = _Plan(
        op=chosen,
        setting_up=partial(set_up, device=device, options=dict(options or {}), isolate=isolate, timeout=timeout),
        device=device,
        dtype=dtype_name(dtype) if dtype else None,
        cases=None if cases is None else own,
        strict=strict,
        seed=seed,
        huge=huge,
        declared=read_supports(chosen, supports),
        seconds=seconds,
    )
    return plan.run(kernel)


@dataclass(frozen=True, eq=False)
class _Plan:
    """The arguments of a check, but for the kernel. A report keeps them, to recheck another."""

    op: Operation
    setting_up: Callable[[Operation, Backend], Setup]
    device: object
    dtype: str | None
    cases: list[Case] | None
    strict: bool
    seed: int
    huge: bool
    declared: Domain
    seconds: float | None

    def run(self, kernel: Given, earlier: Record | None = None) -> Report:
        """The whole check, or what failed in an earlier one."""
        with clock.limit(self.seconds):
            setup = self.setting_up(self.op, resolve(self.op, kernel))
            try:
                return Report(self._record(setup, earlier), self.run)
            finally:
                setup.close()

    def _record(self, setup: Setup, earlier: Record | None) -> Record:
        try:
            setup.prepare()
            probes = probes_to_repeat(earlier, self._probes()) if earlier else self._probes()
            _load_compiled_code(self.op)
            check_arguments(self.op, [setup], self.device)
            subject = setup.start()
        except KeyboardInterrupt as interrupt:
            subject = setup.unstarted("it had not been loaded yet")
            return Record(subject, self.dtype or USUAL_DTYPE, self.strict, self.seed, stop=clock.Stop.of(interrupt))
        return run_check(subject, probes, self.cases or [], self.dtype, self.strict, self.seed, self.declared)

    def _probes(self) -> list[Probe]:
        designed = iter(self.op.require_checks().probes(self.seed))
        probes = list(designed if self.cases is None else takewhile(lambda probe: probe.role is Role.BASIC, designed))
        return [*probes, huge_probe(self.op, self.seed)] if self.huge else probes


def _load_compiled_code(op: Operation) -> None:
    """numba takes a second over its first function, which can pass while the child imports torch."""
    op.reference(op.plain_case(dtype=USUAL_DTYPE))
    measure(np.zeros(1, USUAL_DTYPE), np.zeros(1), np.zeros(1), Spacing())


def assert_correct(op: str, kernel: Given, *arguments: Any, **options: Any) -> Report:
    """`check`, for pytest: raise AssertionError with the report unless it is ok. Ctrl-C still ends the test run."""
    __tracebackhide__ = True
    report = check(op, kernel, *arguments, **options)
    if report._record.stop is clock.Stop.INTERRUPT:
        raise KeyboardInterrupt(report.headline)
    if not report.ok:
        raise AssertionError(str(report))
    return report
