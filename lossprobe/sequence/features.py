"""What can be taken out of a call of frames and labels, to see whether a failure or a refusal goes with it."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Array, log_softmax
from ..core.call import Call
from ..core.checks import NO_GRADIENT, Feature, on_case, usage_feature
from ..core.domain import may_grow
from ..core.usage import Usage
from ..core.verdict import Cause
from .case import SequenceCase
from .onset import spread_at_onset


def _finite(case: SequenceCase) -> SequenceCase | None:
    finite = np.isfinite(case.scores)
    if finite.all():
        return None
    return case.edit(np.where(finite, case.scores, -3.0), renormalise=case.holds_log_probs)


def _with_frames(case: SequenceCase, lacking: Array) -> SequenceCase | None:
    if not lacking.any():
        return None
    frames = np.where(lacking, 2 * case.target_lengths + 3, case.frames)
    may_grow(case, frames.max() / max(case.scores.shape[1], 1))
    return case.resize(frames, case.target_lengths)


def _some_frames(case: SequenceCase) -> SequenceCase | None:
    return _with_frames(case, case.frames == 0)


def _feasible(case: SequenceCase) -> SequenceCase | None:
    return _with_frames(case, case.frames < case.frames_needed)


def _long_enough(case: SequenceCase) -> SequenceCase | None:
    tight = case.frames <= np.maximum(case.frames_needed, case.target_lengths.clip(1))
    return _with_frames(case, tight & (case.frames >= case.frames_needed))


def _unweighted(call: Call) -> Call | None:
    return None if call.weights is None else replace(call, weights=None)


def _labelled(case: SequenceCase) -> SequenceCase | None:
    if case.target_lengths.all() or case.classes < 2:
        return None
    return case.resize(case.frames, case.target_lengths.clip(1))


def _unrepeated(case: SequenceCase) -> SequenceCase | None:
    if not case.repeats.any():
        return None
    scores, targets = case.scores, case.targets.copy()
    while scores.shape[-1] < 3:
        scores = np.concatenate([scores, scores[..., -1:]], -1)
    for row, length in zip(targets, case.target_lengths):
        for position in range(1, length):
            if row[position] == row[position - 1]:
                row[position] = next(label for label in range(3) if label not in (case.blank, row[position]))
    return case.edit(scores, targets=targets, renormalise=case.holds_log_probs)


def _all_distinct(case: SequenceCase) -> SequenceCase | None:
    targets, labels = case.targets.copy(), case.target_lengths
    if all(len(set(row[:length].tolist())) == length for row, length in zip(targets, labels)):
        return None
    classes = max(case.classes, labels.max() + 1)
    may_grow(case, classes / case.classes)
    others = np.delete(np.arange(classes), case.blank)
    for row, length in zip(targets, labels):
        again = np.setdiff1d(np.arange(length), np.unique(row[:length], return_index=True)[1])
        row[again] = np.setdiff1d(others, row[:length])[: len(again)]
    scores = case.scores.take(range(classes), -1, mode="wrap")
    return case.edit(scores, targets=targets, renormalise=case.holds_log_probs)


def _blank_first(case: SequenceCase) -> SequenceCase | None:
    return None if case.blank == 0 else case.with_blank(0)


def _blank_last(case: SequenceCase) -> SequenceCase | None:
    return None if case.blank == case.classes - 1 else case.with_blank(case.classes - 1)


def _trimmed(case: SequenceCase) -> SequenceCase | None:
    trimmed = case.trim()
    return None if trimmed is case else trimmed


def _valid_filler(case: SequenceCase) -> SequenceCase | None:
    invalid = (case.targets < 0) | (case.targets >= case.classes)  # which only padding can be
    return case.edit(targets=np.where(invalid, case.blank, case.targets)) if invalid.any() else None


def _even(case: SequenceCase) -> SequenceCase | None:
    return case.resize(case.frames.max(), case.target_lengths.max()) if case.ragged else None


def _moderate(case: SequenceCase) -> SequenceCase | None:
    scores = case.scores.astype(float)
    live = scores[case.live]
    small = np.abs(live[np.isfinite(live)]).max(initial=0) <= 8
    if small and (case.holds_log_probs or not case.takes_log_probs):
        return None
    with np.errstate(invalid="ignore"):
        centred = np.where(np.isfinite(scores), log_softmax(scores), scores)
    spread = np.abs(centred[np.isfinite(centred)]).max(initial=1)
    return case.edit(centred * min(1, 4 / spread), renormalise=case.takes_log_probs)


UNEQUAL_LENGTHS = Feature(
    Cause.PADDING,
    "samples of unequal length",
    "every sample at full length",
    on_case(_even),
    decisive=False,
    unwritten=True,
    misleading=True,
)
BLANK_NOT_LAST = Feature(
    Cause.BLANK_INDEX,
    "a blank other than the last class",
    "the classes rotated to make it the last",
    on_case(_blank_last),
    setting="blank",
)
SETTINGS = (
    Feature(
        Cause.PADDING,
        "targets that are padded with a number that is no class",
        "the blank in its place",
        on_case(_valid_filler),
        dispensable=True,
        cosmetic=True,
    ),
    BLANK_NOT_LAST,
    NO_GRADIENT,
)
FEATURES = (
    usage_feature(Usage.TWICE, Cause.UPSTREAM_GRADIENT, "a single one", dispensable=True),
    usage_feature(Usage.INTERLEAVED, Cause.NON_DETERMINISTIC, Usage.ALONE.value),
    Feature(
        Cause.NON_FINITE_INPUT,
        "-inf or NaN in the input",
        "finite values in its place",
        on_case(_finite),
        unwritten=True,
        dispensable=True,
    ),
    Feature(
        Cause.SHORT_INPUT,
        "a sample of zero frames",
        "some frames",
        on_case(_some_frames),
        unwritten=True,
        dispensable=True,
    ),
    Feature(Cause.UPSTREAM_GRADIENT, "an incoming gradient other than 1", "an incoming gradient of 1", _unweighted),
    Feature(
        Cause.INFEASIBLE,
        "a sample that has no alignment",
        "enough frames for it",
        on_case(_feasible),
        unwritten=True,
        misleading=True,
        dispensable=True,
    ),
    Feature(Cause.EMPTY_TARGET, "an empty target", "one label", on_case(_labelled), unwritten=True, misleading=True),
    Feature(
        Cause.REPEATED_LABELS,
        "a label that repeats the one before",
        "distinct labels",
        on_case(_unrepeated),
        single_sample=True,
    ),
    Feature(
        Cause.REPEATED_LABELS,
        "a label that occurs twice",
        "each label once",
        on_case(_all_distinct),
        single_sample=True,
    ),
    Feature(
        Cause.SHORT_INPUT,
        "a sample that has no frame to spare, or fewer frames than labels",
        "more frames",
        on_case(_long_enough),
        unwritten=True,
    ),
    Feature(
        Cause.BLANK_INDEX,
        "a blank other than class 0",
        "the classes rotated to make it 0",
        on_case(_blank_first),
        setting="blank",
    ),
    Feature(
        Cause.PADDING,
        "spare padding",
        "the padding cut off",
        on_case(_trimmed),
        unwritten=True,
        misleading=True,
        dispensable=True,
        cosmetic=True,
    ),
    UNEQUAL_LENGTHS,
    Feature(
        Cause.RANGE,
        "large or unnormalised scores",
        "the scores rescaled to within 8 of zero",
        on_case(_moderate),
        onset=spread_at_onset,
    ),
)
