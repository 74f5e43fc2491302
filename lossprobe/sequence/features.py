"""What can be taken out of a call of frames and labels, to see whether a failure goes with it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..arrays import Array, TooLarge, log_softmax
from ..operation import Call, Case, Feature
from ..verdict import Cause
from .case import edit, live, repeats, resize, trim, unpack


def of_case(remove: Callable[[Case], Case | None]) -> Callable[[Call], Call | None]:
    return lambda call: None if (case := remove(call.case)) is None else replace(call, case=case)


def holds_log_probs(case: Case) -> bool:
    """Whether an edit of the values must be followed by a softmax, to leave the case of the same kind."""
    values = unpack(case)[0]
    if values.ndim == 4:
        return False
    with np.errstate(all="ignore"):
        return not (np.abs(np.exp(values[live(case)].astype(float)).sum(-1) - 1) > 0.03).any()


def _finite(case: Case) -> Case | None:
    values = unpack(case)[0]
    if np.isfinite(values).all():
        return None
    return edit(case, holds_log_probs(case), values=np.where(np.isfinite(values), values, -3.0))


def _may_grow(case: Case, factor: float) -> None:
    """More frames and more classes multiply: unchecked, they make gigabytes of a lattice of 1,000 labels."""
    if factor > 2 and case.values.size * factor > 2**23:
        raise TooLarge("the experiment would be far larger than the case")


def _with_frames(case: Case, lacking: Array) -> Case | None:
    if not lacking.any():
        return None
    values, _, frames, labels = unpack(case)
    frames = np.where(lacking, 2 * labels + 3, frames)
    _may_grow(case, frames.max() / max(values.shape[1], 1))
    return resize(case, frames, labels)


def _long_enough(case: Case) -> Case | None:
    _, _, frames, labels = unpack(case)
    return _with_frames(
        case, (frames >= case.frames_needed) & (frames <= np.maximum(case.frames_needed, labels.clip(1)))
    )


def _labelled(case: Case) -> Case | None:
    _, _, frames, labels = unpack(case)
    return None if labels.all() or case.values.shape[-1] < 2 else resize(case, frames, labels.clip(1))


def _unrepeated(case: Case) -> Case | None:
    if not repeats(case).any():
        return None
    values, targets, _, labels = unpack(case)
    while values.shape[-1] < 3:
        values = np.concatenate([values, values[..., -1:]], -1)
    targets = targets.copy()
    for sample, length in enumerate(labels):
        for position in range(1, length):
            if targets[sample, position] == targets[sample, position - 1]:
                taken = case.blank, targets[sample, position]
                targets[sample, position] = next(label for label in range(3) if label not in taken)
    return edit(case, holds_log_probs(case), values=values, targets=targets)


def _all_distinct(case: Case) -> Case | None:
    values, targets, _, labels = unpack(case)
    if all(len(set(row[:length].tolist())) == length for row, length in zip(targets, labels)):
        return None
    classes = max(values.shape[-1], labels.max() + 1)
    _may_grow(case, classes / values.shape[-1])
    others, targets = np.delete(np.arange(classes), case.blank), targets.copy()
    for row, length in zip(targets, labels):
        again = np.setdiff1d(np.arange(length), np.unique(row[:length], return_index=True)[1])
        row[again] = np.setdiff1d(others, row[:length])[: len(again)]
    return edit(case, holds_log_probs(case), values=values.take(range(classes), -1, mode="wrap"), targets=targets)


def move_blank(case: Case, blank: int) -> Case | None:
    """The same problem, with the classes rotated so that the blank is `blank`."""
    values, targets, _, _ = unpack(case)
    step = blank - case.blank
    targets = (targets + step) % values.shape[-1]
    return edit(case, values=np.roll(values, step, -1), targets=targets, blank=blank) if step else None


def _trimmed(case: Case) -> Case | None:
    return None if (trimmed := trim(case)) is case else trimmed


def _even(case: Case) -> Case | None:
    _, _, frames, labels = unpack(case)
    return resize(case, frames.max(), labels.max()) if np.ptp(frames) or np.ptp(labels) else None


def _moderate(case: Case) -> Case | None:
    values = unpack(case)[0].astype(float)
    scores = values[live(case)]
    magnitude = np.abs(scores[np.isfinite(scores)]).max(initial=0)
    if magnitude <= 8 and (values.ndim == 4 or holds_log_probs(case)):
        return None
    with np.errstate(invalid="ignore"):
        centred = np.where(np.isfinite(values), log_softmax(values), values)
    spread = np.abs(centred[np.isfinite(centred)]).max(initial=1)
    return edit(case, values.ndim == 3, values=centred * min(1, 4 / spread))


EVEN = Feature(Cause.PADDING, "samples of unequal length", "every sample at full length", of_case(_even), False)
FEATURES = (
    Feature(Cause.NON_FINITE_INPUT, "-inf or NaN in the input", "finite values in its place", of_case(_finite)),
    Feature(
        Cause.SHORT_INPUT,
        "a sample of zero frames",
        "some frames",
        of_case(lambda case: _with_frames(case, unpack(case)[2] == 0)),
    ),
    Feature(
        Cause.UPSTREAM_GRADIENT,
        "an incoming gradient other than 1",
        "an incoming gradient of 1",
        lambda call: None if call.weights is None else replace(call, weights=None),
    ),
    Feature(
        Cause.INFEASIBLE,
        "a sample that has no alignment",
        "enough frames for it",
        of_case(lambda case: _with_frames(case, unpack(case)[2] < case.frames_needed)),
    ),
    Feature(Cause.EMPTY_TARGET, "an empty target", "one label", of_case(_labelled)),
    Feature(Cause.REPEATED_LABELS, "a label that repeats the one before", "distinct labels", of_case(_unrepeated)),
    Feature(Cause.REPEATED_LABELS, "a label that occurs twice", "each label once", of_case(_all_distinct)),
    Feature(Cause.SHORT_INPUT, "no frame to spare, or fewer frames than labels", "more frames", of_case(_long_enough)),
    Feature(
        Cause.BLANK_INDEX,
        "a blank other than class 0",
        "the classes rotated to make it 0",
        of_case(lambda case: move_blank(case, 0)),
    ),
    Feature(Cause.PADDING, "spare padding", "the padding cut off", of_case(_trimmed)),
    EVEN,
    Feature(Cause.RANGE, "large or unnormalised scores", "the scores rescaled to within 8 of zero", of_case(_moderate)),
)
