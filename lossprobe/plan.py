"""The arguments of a check, and the way from those to a report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from .backend.builtin import Backend
from .backend.resolve import Given, resolve
from .backend.setup import Setup, check_arguments
from .checking.again import probes_to_repeat
from .checking.huge import huge_probe
from .checking.own import USUAL_DTYPE
from .checking.record import Record, run_check
from .core import clock
from .core.case import Case, require_case
from .core.checks import Probe, Role
from .core.domain import Domain
from .core.measure import Spacing, measure
from .core.operation import Operation
from .publish.report import Report


def own_cases(op: Operation, cases: Case | Iterable[Case]) -> list[Case]:
    """One case or several, all of this operation. Those that no generator made are marked as private."""
    own = list(cases) if isinstance(cases, Iterable) else [cases]
    for case in own:
        if require_case(case).operation is not op:
            raise ValueError(f"a {case.op} case cannot check a {op.name} kernel")
    return [case.held_as(replace(case.held, private=not case.recipe)) for case in own]


@dataclass(frozen=True, eq=False)
class Plan:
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
    gradient: bool | None  # whether `supports` says that it has one
    model: str  # whose sizes and settings those are, if any's
    seconds: float | None

    def run(self, kernel: Given, earlier: Record | None = None) -> Report:
        """The whole check, or what failed in an earlier one."""
        with clock.limit(self.seconds):
            setup = self.setting_up(self.op, resolve(self.op, kernel)).for_model(self.model)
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
        cases = self.cases or []
        return run_check(subject, probes, cases, self.dtype, self.strict, self.seed, self.declared, self.gradient)

    def _probes(self) -> list[Probe]:
        designed = iter(self.op.require_checks().probes(self.seed))
        probes = list(designed if self.cases is None else takewhile(lambda probe: probe.role is Role.BASIC, designed))
        return [*probes, huge_probe(self.op, self.seed)] if self.huge else probes


def _load_compiled_code(op: Operation) -> None:
    """numba takes a second over its first function, which can pass while the child imports torch."""
    op.reference(op.plain_case(dtype=USUAL_DTYPE))
    measure(np.zeros(1, USUAL_DTYPE), np.zeros(1), np.zeros(1), Spacing())
