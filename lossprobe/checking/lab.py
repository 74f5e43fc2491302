"""A kernel on the bench: the few questions that every experiment asks of it."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import TooLarge, require_memory, roundoff
from ..operation import Call, Operation, assign, cast, is_seeded, seeded_case
from ..trial import Runner, Trial, not_run
from ..verdict import Judgement, Verdict

NOT_NUMERICAL = ("crash", "shape", "input", "label")


@dataclass
class Lab:
    op: Operation
    runner: Runner
    dtype: str
    deadline: float = np.inf  # later experiments are not run, and so support nothing
    slowest: float = 0.0
    known: set[str] = field(default_factory=set)  # the symptoms of faults that show on any input

    def allow(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def run(self, call: Call, probing: bool = False) -> Trial:
        """An experiment, unlike a probe, does not confirm a crash, and waits only a short while for a hang."""
        if self.out_of_time and not probing:
            return not_run(call, "no time was left")
        try:
            require_memory(self.op.memory(call.case), "it")
            case = cast(call.case, self.dtype)
        except TooLarge as error:
            return not_run(call, str(error))
        if is_seeded(call.case):
            assign(case, recipe=call.case.recipe)
        brief = not probing and case.values.size < 10_000
        timeout = min(self.runner.timeout, 2 + 10 * self.slowest) if brief else None
        trial = self.runner.run(replace(call, case=case), confirm=probing, timeout=timeout)
        if trial.verdict is Verdict.REFUSED and (trimmed := case.trim()) is not case:
            return self.run(replace(call, case=trimmed), probing)
        if trial.result.fatal and self.runner.parcel:
            self.runner.worker.prepare()
        self.slowest = max(self.slowest, np.nan_to_num(trial.result.seconds))
        return trial

    def plain(self, seed: int = 0) -> Call:
        """A small call with no feature at all."""
        return Call(seeded_case(self.op.name, seed, self.dtype, **self.op.fit(dict(self.op.smallest))))

    def persists(self, trial: Trial, other: Trial) -> bool:
        """Whether `other` fails too, and not merely of a fault that is already known to show everywhere."""
        symptom = other.judgement.symptom
        return other.failed and (symptom == trial.judgement.symptom or symptom not in self.known)

    def relieves(self, trial: Trial, other: Trial) -> bool:
        """Whether the failure is gone, by a jump too large for an error that hovers around its budget."""
        if other.failed:
            return not self.persists(trial, other)
        return other.verdict in (Verdict.MATCH, Verdict.CONVENTION) and trial.ratio > max(4, 10 * other.ratio)

    def cures(self, trial: Trial, call: Call) -> bool:
        return self.relieves(trial, self.run(call))

    def right_when_fresh(self, trial: Trial) -> bool:
        """Whether the failure needs what earlier calls left behind."""
        if not self.runner.parcel:
            return False
        self.runner.worker.renew()
        return self.run(trial.call, probing=True).verdict in (Verdict.MATCH, Verdict.CONVENTION, Verdict.INCONCLUSIVE)

    def differ(self, a: Trial, b: Trial) -> bool:
        """Whether two runs gave outputs further apart than rounding explains."""
        if a.verdict is not b.verdict or a.parts.keys() != b.parts.keys():
            return a.failed or b.failed
        for name, part in a.parts.items():
            mine, theirs = part.observed, b.parts[name].observed
            with np.errstate(invalid="ignore"):
                same = (np.abs(mine - theirs) <= 2 * part.budgets + 1e-5 * np.abs(mine)) | (mine == theirs)
            if not (same | np.isnan(mine) & np.isnan(theirs) | np.isnan(part.scale)).all():
                return True
        return False

    def rejudge(self, trial: Trial, call: Call, unit: float | None = None) -> Judgement:
        """The same output, taken as the answer to another call or under another budget."""
        exact = trial.exact if call is trial.call else self.op.reference(call.case)
        return self.op.judge(call, exact, trial.result, self.runner.options, unit or roundoff(self.dtype))


def went_wrong(trial: Trial) -> str:
    """The start of a sentence."""
    return {
        "loss": "The loss is wrong",
        "grad": "The gradient is wrong",
        "weight": "The weights are wrong",
        "id": "The ids are wrong",
        "shape": "The output has the wrong shape or type",
        "crash": "The kernel hangs" if "hung" in trial.result.message[:20] else "The kernel crashes",
    }.get(trial.judgement.symptom, "The output is wrong")
