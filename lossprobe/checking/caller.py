"""Calling a kernel during a check, with what its earlier answers have shown of its habits."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from ..backend.subject import Subject
from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.case import Case, Sizes, reaches
from ..core.checks import Checks, Feature
from ..core.result import Status
from ..core.trial import Trial
from ..core.verdict import Obstacle, Symptom
from .pace import Pace

_HUNGRY = 2**24  # bytes. On a case that needs more, SIGKILL is taken for the out-of-memory killer


@dataclass
class Caller:
    subject: Subject
    pace: Pace = field(default_factory=Pace)
    form: str = ""  # of the gradient, where the kernel was right
    has_gradient: bool = False
    refuses: list[Feature] = field(default_factory=list)
    hangs_at: list[Sizes] = field(default_factory=list)
    profile: bool = True  # until an answer shows that the route can be seen without

    @property
    def checks(self) -> Checks:
        return self.subject.op.require_checks()

    def run(self, call: Call, confirm: bool = False) -> Trial:
        """One judged call. To run out of time or memory on a case that is large for this kernel accuses nobody."""
        subject, limit = self.subject, self._time_limit(call.case)
        profile = self.profile and bool(subject.op.routes)
        try:
            call.case.require_memory()
            trial = subject.run(call, form=self.form, confirm=confirm, timeout=limit, profile=profile)
        except TooLarge as error:
            return Trial.not_run(call, Obstacle.TOO_LARGE, str(error))
        if trial.result.fatal or trial.result.earlier:
            subject.runner.prepare()
        if trial.result.status is Status.KILLED and call.case.memory > _HUNGRY:
            return trial.withheld(Obstacle.OUT_OF_MEMORY, trial.result.message)
        if trial.failure.symptom is Symptom.HANG:
            if not self._is_hang(call.case, limit):
                return trial.withheld(Obstacle.OUT_OF_TIME, f"it gave no answer in {limit:g} s, and may only be slow")
            self.hangs_at.append(call.case.sizes)
        return self._learn_from(trial)

    def run_as_accepted(self, call: Call) -> Trial:
        """`run`, and after a refusal once more, without spare padding and what the kernel is known to refuse."""
        trial = self.run(call)
        if trial.obstacle is not Obstacle.REFUSED:
            return trial
        cosmetic = [feature for feature in self.checks.features if feature.cosmetic]
        accepted, dropped = drop(call, [*self.refuses, *cosmetic])
        return self.run(accepted) if dropped else trial

    def _time_limit(self, case: Case) -> float:
        """A kernel that is known to hang has failed already, so its further hangs are not waited out in full."""
        timeout = self.subject.timeout
        return min(timeout, 2 + 100 * self.pace.predict(case)) if self.hangs_at else timeout

    def _is_hang(self, case: Case, limit: float) -> bool:
        """Where nothing near the case's size has been timed, first time ever larger plain cases on the way to it."""
        if self.pace.is_ample(limit, case) or any(reaches(case.sizes, known) for known in self.hangs_at):
            return True
        for sizes in self.pace.steps_towards(case):
            step = self.subject.op.plain_case(sizes, dtype=case.dtype)
            result = self.subject.run(drop(Call(step), self.refuses)[0], confirm=False, timeout=limit).result
            if result.status is Status.TIMED_OUT:
                return self.pace.is_ample(limit, step)
            if result.status is Status.ANSWERED:
                self.pace.record(step, result.seconds)
        return self.pace.is_ample(limit, case)

    def _learn_from(self, trial: Trial) -> Trial:
        """A kernel that has given a gradient before, and gives none now, is judged on a gradient of zeros."""
        call, result = trial.call, trial.result
        if result.status is Status.ANSWERED:
            self.pace.record(call.case, result.seconds)
            self.profile &= result.hidden
        if not trial.parts:
            return trial
        if len(trial.parts) == len(call.case.operation.outputs):
            self.has_gradient = call.case.operation.differentiable
        elif self.has_gradient:
            zeros = np.zeros(call.case.values.shape, np.float32)
            completed = replace(result, outputs=(*result.outputs, zeros), dtypes=(*result.dtypes, "float32"))
            trial = Trial.of(call, completed, trial.exact, form=self.form)
        if trial.right and not self.form:
            self.form = trial.form
        return trial


def drop(call: Call, features: Iterable[Feature]) -> tuple[Call, tuple[Feature, ...]]:
    """The call without these features, and those of them that it had. One that would make it far larger stays."""
    dropped = []
    for feature in features:
        without = feature.without(call)
        if without and not is_costly(without, call):
            call = without
            dropped.append(feature)
    return call, tuple(dropped)


def is_costly(changed: Call, original: Call) -> bool:
    """Whether a changed call is both large and far larger than the one that it came from."""
    return changed.case.values.size > max(2 * original.case.values.size, 10**6)
