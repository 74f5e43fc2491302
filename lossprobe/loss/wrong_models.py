"""The mistakes that any loss can have."""

from collections.abc import Iterator, Sequence
from typing import cast

from ..core.checks import WrongModel
from ..core.trial import Trial
from ..core.verdict import Cause
from .exact import LossComparison


def reduced_without_gradient(trials: Sequence[Trial]) -> Iterator[WrongModel]:
    """The loss is divided by something, and the gradient is not."""
    most_telling = max(trials, key=lambda trial: (trial.call.case.ragged, trial.call.case.batch_size))
    if losses := _reduced_alone(most_telling):
        reduction = most_telling.conventions[Cause.REDUCTION]
        yield WrongModel(Cause.GRADIENT_SCALE, f"T{reduction[1:]} ({losses}), and the gradient is not.", _reduced_alone)


def _reduced_alone(trial: Trial) -> str:
    return cast(LossComparison, trial.comparison).reduced_alone()
