"""How far apart the scores of a frame must be for a fault of range to show. That number often names the bug."""

from typing import cast

import numpy as np

from ..core.checks import Experimenter
from ..core.trial import Trial
from .case import SequenceCase

_HARMLESS = 4


def spread_at_onset(experiments: Experimenter, trial: Trial) -> str:
    """Bisect the factor on the failing scores. "" if the fault needs more than a spread, such as an offset."""
    case = cast(SequenceCase, trial.call.case)
    scores = case.scores.astype(float)
    if not np.isfinite(scores).all():
        return ""
    below = scores - scores.max(-1, keepdims=True)
    widest = -below[case.live].min(initial=0)

    def at(spread: float) -> Trial:
        return experiments.run(trial.call.on(case.edit(below * (spread / widest), renormalise=case.takes_log_probs)))

    right, wrong = _HARMLESS, int(np.ceil(widest))
    if not (right < wrong < 2**16 and at(right).right and at(wrong).failed):
        return ""
    while wrong - right > 1:
        middle = (right + wrong) // 2
        if not ((probed := at(middle)).right or probed.failed):
            return ""
        right, wrong = (middle, wrong) if probed.right else (right, middle)
    said = f"The smallest case is right while a frame's scores span {right:,}, and wrong at {wrong:,}."
    return f"{said}{_ceiling(at(2 * wrong), at(4 * wrong))}"


def _ceiling(far: Trial, further: Trial) -> str:
    """A loss that stops growing has met a clamp, or a finite stand-in for log 0."""
    if not all("loss" in each.parts and each.parts["loss"].outside for each in (far, further)):
        return ""
    first, second = (each.parts["loss"].observed.sum() for each in (far, further))
    return f" Its loss then stops at {second:.5g}." if np.isfinite(second) and np.isclose(first, second, 1e-4) else ""
