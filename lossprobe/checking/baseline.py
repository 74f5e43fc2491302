"""Which of a kernel's hazards the usual library fails on too, and which are therefore no news to its maintainer."""

from dataclasses import dataclass

from ..backend.builtin import built_in
from ..backend.resolve import resolve
from ..backend.setup import set_up
from ..backend.subject import Subject
from ..core.verdict import Obstacle
from .findings import Finding
from .own import USUAL_DTYPE
from .record import Record


@dataclass(frozen=True)
class Shared:
    """The findings on whose smallest input a built-in backend fails in the same way."""

    backend: str = ""
    findings: tuple[Finding, ...] = ()


def shared_hazards(record: Record) -> Shared:
    """By running the operation's first built-in backend, in a child. It is never compared with itself."""
    subject, hazards = record.subject, [finding for finding in record.findings if finding.hazard]
    usual = next(iter(built_in(subject.op)), None)
    if not hazards or usual is None or usual.name == subject.backend.name:
        return Shared()
    setup = set_up(subject.op, resolve(subject.op, usual.name), isolate=True, timeout=subject.timeout)
    try:
        baseline = setup.start()
        return Shared(usual.name, tuple(finding for finding in hazards if _fails_alike(baseline, finding)))
    finally:
        setup.close()


def _fails_alike(baseline: Subject, finding: Finding) -> bool:
    call = finding._trial.call
    trial = baseline.run(call)
    if trial.obstacle is Obstacle.REFUSED and call.case.dtype != USUAL_DTYPE:
        trial = baseline.run(call.on(call.case.cast(USUAL_DTYPE)))
    baseline.hazard_runner.restart()  # a hazard may have damaged its memory
    return trial.failed and trial.failure == finding._trial.failure
