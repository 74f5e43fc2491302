"""What is amiss with a user's own batch of frames and labels."""

import numpy as np

from ..core.case import HUGE
from ..core.checks import Advice
from ..core.verdict import Cause
from .case import SequenceCase


def advice(case: SequenceCase) -> list[Advice]:
    """Too few frames, NaN, masked labels, and scores of the wrong kind. No kernel is run."""
    return [*_too_short(case), *_not_finite(case), *_masked_labels(case), *_wrong_kind(case)]


def _too_short(case: SequenceCase) -> list[Advice]:
    return [
        Advice(
            f"Sample {sample} has too few frames: {case.frames[sample]}, where its {case.target_lengths[sample]} "
            f"labels need {case.frames_needed[sample]}. Its true loss is inf.",
            Cause.INFEASIBLE,
        )
        for sample in np.flatnonzero(case.frames < case.frames_needed)[:3]
    ]


def _not_finite(case: SequenceCase) -> list[Advice]:
    places = np.argwhere(~(case.scores < np.inf) & case.live[..., None])
    if not len(places):
        return []
    sample, frame, *_ = place = tuple(places[0])
    text = f"Sample {sample} already holds {case.scores[place]} in frame {frame}, before the kernel sees it."
    return [Advice(text, Cause.NON_FINITE_INPUT)]


def _masked_labels(case: SequenceCase) -> list[Advice]:
    if not (case.scores <= -HUGE).any():
        return []
    for sample in np.flatnonzero(case.frames):
        best = case.scores[sample][case.live[sample]].max(0)
        if masked := [label for label in case.targets[sample][case.labelled[sample]] if best[label] <= -HUGE]:
            return [Advice(f"The target of sample {sample} uses class {masked[0]}, which is masked out.", Cause.RANGE)]
    return []


def _wrong_kind(case: SequenceCase) -> list[Advice]:
    rows = case.scores[case.live].astype(float)
    rows = rows[(rows < np.inf).all(-1)]
    if not len(rows):
        return []
    if rows.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=0.02):
        return [
            Advice("The scores are probabilities: they sum to 1 over the classes. Take their logarithm.", Cause.RANGE)
        ]
    if case.takes_log_probs and (gap := np.abs(np.logaddexp.reduce(rows, -1)).max()) > 0.05:
        text = (
            f"log_probs are not normalised (a frame's logsumexp is off by {gap:.3g}): they look like logits. "
            "Apply log_softmax over the classes first."
        )
        return [Advice(text, Cause.RANGE, moot_under=Cause.HIDDEN_SOFTMAX)]
    return []
