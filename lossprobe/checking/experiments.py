"""Further calls of a kernel, to learn more about one failure. They are rationed by count, not by the clock."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core import clock
from ..core.arrays import HALVES, TooLarge
from ..core.call import Call
from ..core.case import Case, Sizes
from ..core.checks import Answer, Checks
from ..core.domain import Domain, Outside
from ..core.measure import CLEARLY
from ..core.result import Status
from ..core.trial import Trial
from ..core.verdict import Failure, Obstacle, Symptom
from .caller import Caller

DIAGNOSING, SHRINKING = 1000, 400  # calls for one fault
BACKSTOP = 600.0  # seconds for those calls
_DEATH = 30  # a call that costs a process counts as this many, and twice that if it was waited for
_WORK_PER_CALL = 1_000_000  # and a large one as one more for each so much work
_REMEMBERED = 20_000  # values. The trials of calls up to this size are kept


@dataclass
class Ledger:
    """What all the experiments of one check have in common."""

    caller: Caller
    everywhere: set[Failure] = field(default_factory=set)  # the ways in which the kernel fails on any input
    clock_fired: bool = False  # an experiment timed out, or met the backstop
    stop: clock.Stop | None = None  # why no further experiment is made
    trials: dict[tuple[int, str], Trial] = field(default_factory=dict)  # by fingerprint and dtype

    def experiments(self, dtype: str, calls: int, like: Case | None = None) -> "Experiments":
        """They keep to the caller's domain, and to the variant and kind of scores of the case that they are about."""
        variant = Domain.at(like.variant_settings if like else {})
        domain = Domain(like.possible_sizes if like else {}) | self.caller.domain | variant
        logits = self.caller.subject.takes_logits and (like is None or like.as_logits() is like)
        return Experiments(self, dtype, calls, time.monotonic() + BACKSTOP, domain, variant, logits)

    def about(self, trial: Trial, calls: int) -> "Experiments":
        return self.experiments(trial.call.case.dtype, calls, trial.call.case)


@dataclass
class Experiments:
    """The ration of calls for one job on one failure, and how their trials are read."""

    ledger: Ledger
    dtype: str
    calls_left: int
    deadline: float
    domain: Domain
    variant: Domain
    logits: bool  # whether their scores are kept unnormalised
    unanswered: int = 0  # how many have said nothing

    @property
    def checks(self) -> Checks:
        return self.ledger.caller.checks

    @property
    def spent(self) -> bool:
        if self.calls_left > 0 and time.monotonic() > self.deadline:
            self.calls_left, self.ledger.clock_fired = 0, True
        return self.calls_left <= 0 or self.ledger.stop is not None

    def run(self, call: Call) -> Trial:
        """Call the kernel in the dtype of the failure and inside the domain, and judge it. A death is not confirmed.

        A call that was answered before is not made again, unless it is meant to meet dirty memory.
        """
        try:
            call = self.domain.moved(call)
        except (Outside, TooLarge) as error:
            self.unanswered += 1
            return Trial.not_run(call, Obstacle.OUTSIDE, str(error))
        call = call.on((call.case.as_logits() if self.logits else call.case).cast(self.dtype))
        repeatable = call.repeats == 1 and call.dirt is None and call.case.values.size <= _REMEMBERED
        key = (call.fingerprint, self.dtype) if repeatable else None
        trial = (key and self.ledger.trials.get(key)) or self._call(call)
        if key and trial.parts:
            self.ledger.trials[key] = trial
        self.ledger.clock_fired |= trial.obstacle is Obstacle.OUT_OF_TIME
        self.unanswered += not (trial.failed or trial.right)
        return trial

    def _call(self, call: Call) -> Trial:
        if self.spent:
            return Trial.not_run(call, Obstacle.SKIPPED, "no calls were left")
        try:
            trial = self.ledger.caller.run_as_accepted(call)
        except KeyboardInterrupt as interrupt:  # what has been found so far still stands
            self.ledger.stop = clock.Stop.of(interrupt)
            return Trial.not_run(call, Obstacle.STOPPED, self.ledger.stop.value)
        work = max(self.checks.work(call.case.sizes), call.case.values.size)
        self.calls_left -= 1 + call.repeats // 8 + int(work // _WORK_PER_CALL)
        if trial.result.fatal:
            self.calls_left -= 2 * _DEATH if trial.result.status is Status.TIMED_OUT else _DEATH
        return trial

    def run_afresh(self, call: Call) -> Trial | None:
        """As the first call of a new process. None if there is no other process to be had."""
        runner = self.ledger.caller.subject.runner
        if not runner.isolated:
            return None
        runner.restart()
        self.ledger.trials.clear()
        return self.run(call)

    def plain(self, sizes: Sizes | None = None, seed: int = 0) -> Call:
        """A low-loss call with no feature at all."""
        return Call(self.ledger.caller.subject.op.plain_case(sizes, seed, self.dtype))

    def answer(self, failed: Trial, other: Trial) -> Answer:
        """What another trial says about a failure.

        A cure is a jump too large for an error that hovers around its budget. To fail only of a fault that is known
        to show everywhere is a cure too. A hang says nothing about a wrong value, nor a wrong value about a hang.
        """
        least, jump = (2, 4) if self.dtype in HALVES else (CLEARLY, 10)  # a right half output uses more of its budget
        shown = not (failed.failure.in_gradient and other.forward_only)
        if other.right and shown and failed.ratio > max(least, jump * other.ratio):
            return Answer.CURED
        if other.failed and other.failure == failed.failure:
            return Answer.PERSISTS
        if other.failed and other.failure.symptom is not Symptom.HANG and other.failure in self.ledger.everywhere:
            return Answer.CURED
        if other.failed and Symptom.HANG not in (failed.failure.symptom, other.failure.symptom):
            return Answer.PERSISTS
        self.unanswered += other.failed or other.right  # `run` has counted the rest
        return Answer.UNKNOWN

    def cures(self, failed: Trial, call: Call) -> bool:
        """Whether the kernel is shown to be rid of the failure on this other call."""
        other = self.run(call)
        if other.call.fingerprint == failed.call.fingerprint:  # the change was refused, and so taken back
            self.abstain()
            return False
        return self.answer(failed, other) is Answer.CURED

    def abstain(self) -> str:
        """For an explanation that cannot be tested here, and so is not ruled out. Returns "", for it to return."""
        self.unanswered += 1
        return ""

    def supports(self, changes: Mapping[str, Any]) -> str:
        """The argument of `check` that declares the variant under test, but for these settings."""
        return (self.ledger.caller.declared | self.variant | Domain.at(changes)).as_supports

    def persists(self, failed: Trial, other: Trial) -> bool:
        """Whether another trial is shown to fail too."""
        return self.answer(failed, other) is Answer.PERSISTS
