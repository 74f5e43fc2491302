"""A whole check: screen, explain, shrink."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from ..backend.subject import Subject
from ..core.case import Case
from ..core.checks import Probe
from .caller import Caller
from .experiments import Ledger
from .explain import explain, unexplained
from .findings import Finding, convention_findings, fault_findings
from .limits import Limit, find_limits
from .outcome import Outcome, Standing, standing
from .own import USUAL_DTYPE, OwnCase, choose_dtypes, screen_own
from .screen import Screen


@dataclass(frozen=True, eq=False)
class Record:
    """All that a check found, as plain data."""

    subject: Subject
    dtype: str  # of the probes
    strict: bool
    seed: int
    outcomes: tuple[Outcome, ...] = ()
    own: tuple[OwnCase, ...] = ()
    findings: tuple[Finding, ...] = ()
    limits: tuple[Limit, ...] = ()
    clock_fired: bool = False  # during the experiments

    @property
    def standing(self) -> Standing:
        return standing(self.outcomes, self.strict)


def run_check(
    subject: Subject, probes: Sequence[Probe], cases: Sequence[Case], dtype: str | None, strict: bool, seed: int
) -> Record:
    """Check a kernel on some probes, the first of which is a basic one, and on the user's cases."""
    if subject.problem:
        return Record(subject, dtype or USUAL_DTYPE, strict, seed)
    screen = Screen(Caller(subject))
    choices = choose_dtypes(screen, cases, dtype, probes[0])
    dtype = choices[0].dtype if choices else dtype or USUAL_DTYPE
    outcomes = list(dict.fromkeys(each.trial_run for each in choices if each.trial_run and each.trial_run.final.failed))
    outcomes += screen.run_all(probes, dtype)
    own = screen_own(screen, cases, choices, seed)
    outcomes += [each.outcome for each in own]

    ledger = Ledger(screen.caller)
    try:
        limits = find_limits(ledger, outcomes, dtype)
        findings = fault_findings(ledger, explain(ledger, outcomes)) + convention_findings(ledger, outcomes)
    except Exception as error:  # a fault of ours must not cost the user what was measured
        warnings.warn(f"lossprobe broke down while it looked for causes: {error!r}", stacklevel=3)
        limits, findings = [], fault_findings(ledger, unexplained(ledger, outcomes))
    return Record(subject, dtype, strict, seed, (*outcomes,), (*own,), (*findings,), (*limits,), ledger.clock_fired)
