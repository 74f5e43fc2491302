"""The traits of a batch of frames and labels. Those that have no `add` are put in by `build`, in build.py."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.arrays import Array, TooLarge, log_softmax
from ..core.traits import SPARE, Trait, of_case, other_than
from ..core.trial import Trial
from ..core.verdict import Cause
from .alignments import twin
from .case import SequenceCase

_LARGE_SCORE, _HIGH_LOSS = 20, 30

# Lengths and padding


def _even(case: SequenceCase) -> SequenceCase:
    return case.resize(case.frames.max(), case.target_lengths.max())


def _with_more_frames(case: SequenceCase, lacking: Array) -> SequenceCase:
    frames = np.where(lacking, 2 * case.target_lengths + 3, case.frames)
    if case.values.size * frames.max() > max(2**23, 2 * case.values.size) * max(case.scores.shape[1], 1):
        raise TooLarge("it would grow too large with more frames")
    return case.resize(frames, case.target_lengths)


def _short(present: str, cause: Cause, which: Callable[[Any], Array], **more: Any) -> Trait:
    """The trait that some samples, flagged by `which`, have few frames."""
    return of_case(
        present, "more frames", cause, shows=which, remove=lambda case: _with_more_frames(case, which(case)), **more
    )


def _is_no_class(case: SequenceCase) -> Array:
    return (case.targets < 0) | (case.targets >= case.classes)


_EVEN = "every sample at full length"
RAGGED = of_case(
    "samples of unequal length",
    _EVEN,
    Cause.PADDING,
    shows=lambda case: case.ragged,
    remove=_even,
    samples=2,
    avoided_by={"batch": 1},
)
# As a data loader makes a batch. Only `build` makes it; a finished call shows it as RAGGED.
SORTED = Trait(
    "samples of unequal length, longest first and padded with zeros",
    _EVEN,
    Cause.PADDING,
    samples=2,
    avoided_by={"batch": 1},
)
NEGATIVE_FILLER = of_case(
    "targets that are padded with a number that is no class",
    "the blank in its place",
    Cause.PADDING,
    add=lambda case, rng: case.edit(targets=np.where(case.labelled, case.targets, -1)),
    shows=_is_no_class,
    remove=lambda case: case.edit(targets=np.where(_is_no_class(case), case.blank, case.targets)),
    samples=2,
    optional=True,
)
NAN_PADDING = of_case(
    "-inf or NaN in the padding",
    "zeros there",
    Cause.NON_FINITE_INPUT,
    add=lambda case, rng: case.edit(np.where(case.live[..., None], case.scores, np.nan)),
    shows=lambda case: ~np.isfinite(case.scores[~case.live]),
    remove=lambda case: case.edit(np.where(case.live[..., None], case.scores, 0)),
    samples=2,
    optional=True,
)
UNEVEN = RAGGED, SORTED, NEGATIVE_FILLER, NAN_PADDING  # the traits that are built on unequal lengths

EMPTY = of_case(
    "an empty target",
    "one label",
    Cause.EMPTY_TARGET,
    shows=lambda case: case.target_lengths == 0,
    remove=lambda case: case.resize(case.frames, case.target_lengths.clip(1)),
    samples=2,
    avoided_by={"labels": range(1, 2**31)},
)
NO_COLUMNS = of_case(
    "empty targets in a tensor of width 0",
    "a column of padding",
    Cause.EMPTY_TARGET,
    shows=lambda case: not case.targets.size,
    remove=lambda case: case.padded(0, 1),
    avoided_by={"labels": range(1, 2**31)},
)
NO_FRAMES = _short(
    "a sample of zero frames", Cause.SHORT_INPUT, lambda case: case.frames == 0, samples=2, optional=True
)
INFEASIBLE = _short(
    "a sample that has too few frames for its labels",
    Cause.INFEASIBLE,
    lambda case: case.frames < case.frames_needed,
    samples=2,
    optional=True,
)
ONE_FRAME = _short("a sample of one frame", Cause.SHORT_INPUT, lambda case: case.frames == 1, samples=2)
TIGHT = _short(
    "a sample that has just enough frames for its labels",
    Cause.SHORT_INPUT,
    lambda case: case.frames == case.frames_needed,
    samples=2,
)
FEW_FRAMES = _short(
    "fewer frames than labels", Cause.SHORT_INPUT, lambda case: case.frames < case.target_lengths, samples=2
)

# Labels


def _relabelled(case: SequenceCase, earlier: int) -> SequenceCase:
    """Replace each label that equals one of the `earlier` before it, as far as there are classes to spare."""
    targets, labels = case.targets.copy(), np.delete(np.arange(case.classes), case.blank)
    for row, length in zip(targets, case.target_lengths):
        for position in range(1, length):
            nearby = row[max(position - earlier, 0) : min(position + earlier + 1, length)]
            if row[position] in row[max(position - earlier, 0) : position]:
                row[position] = next(iter(np.setdiff1d(labels, nearby)), row[position])
    return case.edit(targets=targets)


def _has_a_label_twice(case: SequenceCase) -> bool:
    return any(len(set(row[:length])) < length for row, length in zip(case.targets.tolist(), case.target_lengths))


def _invalid_label(present: str, label: Callable[[Any], int]) -> Trait:
    return Trait(
        present,
        "valid labels",
        Cause.INVALID_LABELS,
        add=lambda call, rng: replace(call, label=label(call.case)),
    )


REPEATS = of_case(
    "a label that repeats the one before",
    "distinct labels",
    Cause.REPEATED_LABELS,
    shows=lambda case: case.repeats,
    remove=lambda case: _relabelled(case, 1),
)
DUPLICATE_LABEL = of_case(
    "a label that occurs twice",
    "each label once",
    Cause.REPEATED_LABELS,
    shows=_has_a_label_twice,
    remove=lambda case: _relabelled(case, case.targets.shape[1]),
)
BLANK_NOT_FIRST = other_than(
    "blank", 0, "a blank other than class 0", "the classes rotated to make it 0", Cause.BLANK_INDEX
)
BLANK_NOT_LAST = other_than(
    "blank", -1, "a blank other than the last class", "the classes rotated to make it the last", Cause.BLANK_INDEX, True
)
INVALID_LABELS = (
    _invalid_label("a label that is the blank", lambda case: case.blank),
    _invalid_label("a label that is the class count", lambda case: case.classes),
    _invalid_label("a label of -1", lambda case: -1),
)

# Scores


def _live_scores(case: SequenceCase) -> Array:
    live = case.scores[case.live]
    return live[np.isfinite(live)]


def _is_large(case: SequenceCase) -> bool:
    unnormalised = case.takes_log_probs and case.meant_as_log_probs and not case.holds_log_probs
    return unnormalised or np.abs(_live_scores(case)).max(initial=0) > _LARGE_SCORE


def _moderate(case: SequenceCase) -> SequenceCase:
    with np.errstate(invalid="ignore"):
        centred = np.where(np.isfinite(case.scores), log_softmax(case.scores), case.scores)
    spread = np.abs(centred[np.isfinite(centred)]).max(initial=1)
    return case.edit(centred * min(1, 4 / spread), renormalise=case.takes_log_probs)


def _shifted(case: SequenceCase, rng: np.random.Generator) -> SequenceCase:
    """Up and down by turns, so that the sums along a path, and with them the budget, stay small."""
    shifts = np.resize(np.array([1, -1], np.float32), case.scores.shape[1]) * (30 if case.takes_log_probs else 150)
    shifts[0] *= 2
    return case.edit(case.scores + shifts.reshape(-1, *[1] * (case.scores.ndim - 2)))


def _lowered(case: SequenceCase, classes: Array, by: float) -> SequenceCase:
    """With one class of each sample, [N], lower by so much in every frame."""
    scores = case.scores.copy()
    scores[np.arange(case.batch_size), ..., classes] -= by
    return case.edit(scores, renormalise=case.takes_log_probs)


def _ruled_out(case: SequenceCase, rng: np.random.Generator) -> SequenceCase:
    """A class that every path needs is 2,000 lower: the first label, a middle one, the last or the blank, by turns.

    A path that cheats then wins, if all that forbids it is a finite stand-in for log 0, such as ln 1e-307 or -1,000.
    """
    with_blank = np.pad(case.targets, ((0, 0), (0, 1)), constant_values=case.blank)
    samples, labels = np.arange(case.batch_size), case.target_lengths
    positions = np.choose((samples + rng.integers(4)) % 4, [0, labels // 2, labels - 1, -1])
    return _lowered(case, with_blank[samples, positions], 2000)


def _scaled(present: str, factor: float) -> Trait:
    def add(case: SequenceCase, rng: np.random.Generator) -> SequenceCase:
        large = case.edit(case.scores * factor, renormalise=case.takes_log_probs)
        return large.edit(large.scores.clip(-6e4, 6e4))  # as float16 holds

    return of_case(present, _MODERATE, Cause.RANGE, add=add)


def _masked(present: str, where: Callable[[Any], tuple[Any, ...]], value: float = -np.inf, **more: Any) -> Trait:
    """The trait that the scores at this batch-first index are not finite."""

    def add(case: SequenceCase, rng: np.random.Generator) -> SequenceCase:
        scores = case.scores.copy()
        scores[where(case)] = value
        return case.edit(scores, renormalise=case.takes_log_probs)

    return of_case(present, "finite values there", Cause.NON_FINITE_INPUT, add=add, samples=2, **more)


def _unused_class(case: SequenceCase) -> Array:
    return np.setdiff1d(np.arange(case.classes), [case.blank, *case.targets[0]])[:1]


def _true_loss(trial: Trial) -> str:
    return f"the true loss is about {np.nan_to_num(trial.exact.loss, posinf=0).max():.3g}"


def _magnitude(trial: Trial) -> str:
    largest = np.abs(_live_scores(cast(SequenceCase, trial.call.case))).max()
    said = f"the scores reach about {largest:.3g} in magnitude"
    return f"{said} and {_true_loss(trial)}" if (trial.exact.loss > 0).all() else said


_MODERATE = "moderate scores"
SHARP = of_case(
    "large or unnormalised scores",
    "the scores rescaled to within 8 of zero",
    Cause.RANGE,
    shows=_is_large,
    remove=_moderate,
    amount=_magnitude,
)
SHARP_AND_WRONG = Trait("confident scores that are wrong in a few frames", _MODERATE, Cause.RANGE)
SHIFTED = of_case("scores far above and below zero", _MODERATE, Cause.RANGE, add=_shifted)
RAISED = of_case(
    "scores that are all far above zero",
    _MODERATE,
    Cause.RANGE,
    add=lambda case, rng: case.edit(case.scores + (100 if case.takes_log_probs else 3e4)),
)
RULED_OUT = of_case("a very low score for a class that every alignment needs", _MODERATE, Cause.RANGE, add=_ruled_out)
SCALED = _scaled("scores scaled by 40", 40), _scaled("scores scaled by 30,000", 3e4)
UNIFORM = of_case(
    "uniform scores",
    "uneven scores",
    add=lambda case, rng: case.edit(0 * case.scores, renormalise=case.takes_log_probs),
)
OFF_CENTRE = Trait("labels that are all emitted early or all late", "labels that are spread over the frames")
UNTRAINED = of_case(
    "scores that give a high loss",
    "scores that follow the target",
    shows=lambda case: np.nan_to_num(case.operation.reference(case).loss, posinf=0) > _HIGH_LOSS,
    remove=twin,
    amount=_true_loss,
)
NOT_FINITE = of_case(
    "-inf or NaN in the input",
    "finite values there",
    Cause.NON_FINITE_INPUT,
    shows=lambda case: ~np.isfinite(case.scores[case.live]),
    remove=lambda case: case.edit(
        np.where(np.isfinite(case.scores), case.scores, -3), renormalise=case.holds_log_probs
    ),
    optional=True,
)
NAN_SAMPLE = _masked("NaN in another sample", lambda case: (-1, 0), np.nan)
MASKED_CLASS = _masked("-inf for an unused class", lambda case: (0, ..., _unused_class(case)))
MASKED_BLANK = _masked(
    "-inf for the blank, in some frames", lambda case: (0, slice(0, 2), *[0] * case.has_columns, case.blank)
)
MASKED_LABEL = _masked("-inf for a label, in some frames", lambda case: (0, slice(1, None), ..., case.targets[0, :1]))

TRAITS = (
    NAN_PADDING,
    NOT_FINITE,
    NAN_SAMPLE,
    MASKED_CLASS,
    MASKED_BLANK,
    MASKED_LABEL,
    NO_FRAMES,
    INFEASIBLE,
    NO_COLUMNS,
    EMPTY,
    REPEATS,
    DUPLICATE_LABEL,
    ONE_FRAME,
    TIGHT,
    FEW_FRAMES,
    BLANK_NOT_FIRST,
    BLANK_NOT_LAST,
    NEGATIVE_FILLER,
    SPARE,
    RAGGED,
    SORTED,
    SHARP,
    SHARP_AND_WRONG,
    SHIFTED,
    RAISED,
    RULED_OUT,
    *SCALED,
    UNIFORM,
    OFF_CENTRE,
    UNTRAINED,
    *INVALID_LABELS,
)
