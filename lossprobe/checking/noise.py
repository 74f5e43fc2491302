"""Does a failure come every time, and with the same output?"""

from dataclasses import dataclass, replace

from ..backend.subject import DIRT
from ..core.trial import Trial
from .experiments import Experiments

REPEATS = 16


@dataclass(frozen=True)
class Noise:
    """How the failing call went when it was repeated on dirty memory."""

    failed: int
    answered: int
    varies: bool
    sentence: str


def measure_noise(experiments: Experiments, trial: Trial) -> Noise:
    """Fewer times where a call is large, or costs a process."""
    count = 2 if trial.result.fatal else 4 if trial.call.case.values.size > 100_000 else REPEATS
    failed = answered = 0
    varies = False
    for dirt in range(count):
        run = experiments.run(replace(trial.call, repeats=1, dirt=dirt))
        if run.parts or experiments.persists(trial, run):
            failed, answered, varies = failed + run.failed, answered + 1, varies or trial.differs_from(run)
    said = f"in {failed} of {answered} further identical calls, and its output varies between them"
    return Noise(failed, answered, varies, f"{trial.failure.complaint} {said}.")


def repeated(trial: Trial, noise: Noise) -> Trial:
    """For a failure that varies. If it showed every time, each kind of dirt once is enough."""
    if not noise.varies:
        return replace(trial, call=replace(trial.call, repeats=1))
    few = trial.result.fatal or noise.failed == noise.answered
    return replace(trial, call=replace(trial.call, repeats=len(DIRT) if few else 2 * REPEATS))
