"""A whole check: screen, explain, shrink."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from ..backend.subject import Subject
from ..core.case import Case
from ..core.checks import Probe
from ..core.judge import Terms
from .caller import Caller
from .experiments import Ledger
from .explain import explain, unexplained
from .findings import Finding, convention_findings, fault_findings
from .limits import Limit, as_one_limit, find_limits, refusals
from .outcome import Outcome, Standing, standing
from .own import USUAL_DTYPE, DtypeChoice, OwnCase, choose_dtypes, screen_own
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
    screen = Screen(Caller(subject, terms=Terms(may_narrow=dtype is None)))
    choices = choose_dtypes(screen, cases, dtype, probes[0])
    dtype = choices[0].dtype if choices else dtype or USUAL_DTYPE
    outcomes = _failed_trial_runs(choices) + screen.run_all(probes, dtype)
    own = screen_own(screen, cases, choices, seed)
    outcomes += [each.outcome for each in own]

    ledger = Ledger(screen.caller)
    limits = as_one_limit(refusals(outcomes))
    try:
        limits = find_limits(ledger, outcomes, dtype)
        findings = fault_findings(ledger, explain(ledger, outcomes)) + convention_findings(ledger, outcomes)
    except Exception as error:  # a fault of ours must not cost the user what was measured
        warnings.warn(f"lossprobe broke down while it looked for causes: {error!r}", stacklevel=3)
        findings = fault_findings(ledger, unexplained(ledger, outcomes))
    return Record(subject, dtype, strict, seed, (*outcomes,), (*own,), (*findings,), (*limits,), ledger.clock_fired)


def _failed_trial_runs(choices: Sequence[DtypeChoice]) -> list[Outcome]:
    """A call that was only meant to settle a dtype counts too if it fails, as a kernel's very first call may."""
    runs = dict.fromkeys(choice.trial_run for choice in choices)
    return [run for run in runs if run and run.final.failed]
