"""What surprises people about torch's CTC gradient, on their own batch."""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array
from ..core.checks import Advice
from ..core.trial import Trial
from ..sequence import advice as general
from .case import Case
from .reference import TORCH_FORM

_SHOWN = 6  # classes


def advice(case: Case, choices: general.Choices = None, trial: Trial | None = None) -> list[Advice]:
    """That of any loss over frames and labels, and then NaN from -inf, and why gradcheck fails."""
    found = general.advice(case, choices, trial)
    if not choices or (trial and trial.failed):  # a mask is no mistake for a kernel that is seen to take it
        found += _minus_infinity(case)
    if trial and trial.right and trial.form == TORCH_FORM and general.takes_log_probs(case, choices, trial):
        found += _gradcheck(case, trial)
    return found


def _minus_infinity(case: Case) -> Iterator[Advice]:
    if len(places := np.argwhere(np.isneginf(case.scores).any(-1) & case.live)):
        sample, frame = places[0]
        yield Advice(
            f"Sample {sample} holds -inf in frame {frame}, where torch's gradient is NaN although its loss is right. "
            "Mask the logits with a finite number such as -1e4, and use log_softmax rather than log(softmax(x))."
        )


def _gradcheck(case: Case, trial: Trial) -> Iterator[Advice]:
    part = trial.parts["grad"]
    scales = np.broadcast_to(part.scale, part.observed.shape)[0, :, 0]
    if (telling := (scales > 0) & (case.frames > 0)).any():
        sample = telling.argmax()
        given, true = _listed(part.observed[0, sample]), _listed(trial.exact.grad[0, sample] * scales[sample])
        yield Advice(
            f"In frame 0 of sample {sample} the kernel returns the gradient {given}, where the derivative is {true}. "
            "The extra term is exp(log_probs), which torch adds too, and which cancels in a log-softmax over the "
            "classes. So gradcheck fails unless you check the log_softmax and the loss together.",
            amiss=False,
        )


def _listed(row: Array) -> str:
    shown = [f"{value + 0.0:.3g}" for value in row[:_SHOWN]]
    return f"[{', '.join(shown)}{', …' if len(row) > _SHOWN else ''}]"
