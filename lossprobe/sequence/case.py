"""A case of frames and labels: validating it, reading it and editing it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import SPACING, Array, log_softmax
from ..core.case import Case, Field, GivenForm, Sizes
from ..core.saved import Saved
from . import fields
from .saved import from_saved

_SUBSAMPLING = ". Lengths count the frames that the model gives out, after any subsampling"


class SequenceCase(Case):
    """A subclass declares scores, `targets` [N, U], frames per sample [N], `target_lengths` [N] and `blank`."""

    targets: Array
    target_lengths: Array
    blank: int

    label_field = "targets"
    holds_logits: ClassVar[bool]  # rather than log-probs, unless a variant says otherwise
    has_columns: ClassVar[bool]  # the scores have an axis of U + 1 label positions
    blank_from_end: ClassVar[bool]  # a negative blank counts back from the last class

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_blank()
        self._check_lengths()
        self._check_labels()

    def given_form(self) -> GivenForm:
        concatenated = not fields.is_nested(self.targets) and np.ndim(self.targets) == 1
        return replace(super().given_form(), choices={"targets": "concatenated"} if concatenated else {})

    def read_tensor(self, declared: Field, given: Any) -> tuple[Array, str]:
        if declared.name == "targets":
            self._refuse_empty()
            labels, _ = self.read_tensor(self.declared()[3], self.target_lengths)
            return super().read_tensor(declared, fields.padded(given, labels))
        if declared not in self.declared()[2:4]:
            return super().read_tensor(declared, given)
        self._refuse_fractions(declared.name, given)
        lengths, dtype = super().read_tensor(declared, given)
        if (lengths < 0).any():
            sample = np.argmax(lengths < 0)
            raise ValueError(f"{declared.name} of sample {sample} is negative: {lengths[sample]}")
        return lengths, dtype

    def _refuse_empty(self) -> None:
        batch, _, *others = self.scores.shape
        if 0 in (batch, *others):
            shape = list(self.values.shape)
            raise ValueError(
                f"{self.declared()[0].name} of shape {shape} is empty; its axes are {', '.join(self.axes)}"
            )

    def _refuse_fractions(self, name: str, given: object) -> None:
        """A length of 1.0 may mean all of it. It is taken for a count only where the two come to the same."""
        if (fractions := fields.as_fractions(name, given)) is None:
            return
        if name == "target_lengths":
            rows = fields.as_rows(self.targets)
            more = rows.ndim == 2 and ((rows[:, 1:] > 0) & (rows[:, 1:] != self.blank)).any()
        else:
            more = self.scores.shape[1] > 1
        if more or not fields.is_whole(fractions):
            raise ValueError(
                f"{name} {fractions[:8].round(4).tolist()} look like fractions of the padded length, as SpeechBrain's "
                "are. Give counts, as integers: round(fraction * padded length)"
            )

    def _check_blank(self) -> None:
        lowest = -self.classes if self.blank_from_end else 0
        if not lowest <= self.blank < self.classes:
            raise ValueError(f"blank is {self.blank}, but there are {self.classes} classes")
        self.assign(blank=self.blank % self.classes)

    def _check_lengths(self) -> None:
        values_name, _, frames_name = (declared.name for declared in self.declared()[:3])
        frames, width = self.scores.shape[1], self.targets.shape[1]
        _at_most(frames_name, self.frames, frames, f"{values_name} has only {frames} frames{_SUBSAMPLING}")
        _at_most("target_lengths", self.target_lengths, width, f"targets has only {width} columns")
        if self.has_columns:
            columns = self.scores.shape[2]
            reason = f"{values_name} has {columns} columns, for {columns - 1} labels"
            _at_most("target_lengths", self.target_lengths, columns - 1, reason)

    def _check_labels(self) -> None:
        problems = {
            f"is out of range for {self.classes} classes": (self.targets < 0) | (self.targets >= self.classes),
            "equals the blank": self.targets == self.blank,
        }
        for problem, bad in problems.items():
            if len(places := np.argwhere(bad & self.labelled)):
                sample, position = places[0]
                raise ValueError(
                    f"label {self.targets[sample, position]} of sample {sample}, position {position}, {problem}: "
                    "the call is at fault, not the kernel. Check the targets, their lengths and `blank`"
                )

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        """Scores whose key calls them logits, or log-probs, are remembered as such."""
        (keywords, strides), main = from_saved(cls.declared(), saved), cls.declared()[0].name
        case = cls(**keywords)
        others = {name: each for name, each in case.given.strides.items() if name != main}
        case.assign(given=replace(case.given, strides=others | ({main: strides} if strides else {})))
        named = cls.operation.choices.named_by(saved.keys.get(main, ""))
        return case.with_scores_called(named["scores"]) if "scores" in named else case

    def with_scores_called(self, kind: str) -> Self:
        """The same values, meant as "logits" or as "log-probs"."""
        return self.given_as(replace(self.given, choices={**self.given.choices, "scores": kind}))

    @property
    def takes_log_probs(self) -> bool:
        """Whether the loss is of the scores as they are, with no softmax."""
        return not self.holds_logits

    @property
    def scores(self) -> Array:
        """`values`, batch first."""
        return np.moveaxis(self.values, self.batch_axis, 0)

    @property
    def frames(self) -> Array:
        """How many frames each sample has, [N]."""
        return getattr(self, self.declared()[2].name)

    @property
    def classes(self) -> int:
        return self.values.shape[-1]

    @property
    @abstractmethod
    def frames_needed(self) -> Array:
        """The fewest frames in which each sample's target has an alignment, [N]."""

    @property
    def labelled(self) -> Array:
        """Which of `targets` are not padding, [N, U]."""
        return np.arange(self.targets.shape[1]) < self.target_lengths[:, None]

    @property
    def live(self) -> Array:
        """Which rows of `scores` are not padding: [N, T], or [N, T, U + 1]."""
        mask = np.arange(self.scores.shape[1]) < self.frames[:, None]
        if not self.has_columns:
            return mask
        return mask[..., None] & (np.arange(self.scores.shape[2]) <= self.target_lengths[:, None, None])

    @property
    def repeats(self) -> Array:
        """How many labels of each sample equal the one before, [N]."""
        return ((self.targets[:, 1:] == self.targets[:, :-1]) & self.labelled[:, 1:]).sum(1)

    @property
    def holds_log_probs(self) -> bool:
        """Whether an edit of the scores must be followed by a softmax, to leave the case of the same kind."""
        if not self.takes_log_probs:
            return False
        with np.errstate(all="ignore"):
            return not (np.abs(np.exp(self.scores[self.live].astype(float)).sum(-1) - 1) > 0.03).any()

    @property
    def meant_as_log_probs(self) -> bool:
        """By the key that the scores were saved under, or else by the name of their field."""
        return self.given.choices.get("scores", "log-probs" if self.takes_log_probs else "logits") == "log-probs"

    @cached_property
    def normalisation_gap(self) -> float:
        """The largest |logsumexp| of a row that is no padding and has one."""
        with np.errstate(invalid="ignore"):
            gaps = [np.logaddexp.reduce(rows[live].astype(float), -1) for rows, live in zip(self.scores, self.live)]
        return max(np.abs(gap[np.isfinite(gap)]).max(initial=0) for gap in gaps)

    def for_kernel(self, choices: Mapping[str, str]) -> tuple[Self, str]:
        """Logits get their log-softmax for a kernel that takes log-probs: here for CTC, and otherwise in each call."""
        if choices["scores"] == "logits":
            return self if self.holds_logits else self.with_scores_called("logits"), ""
        if self.meant_as_log_probs:
            return self, ""
        change = (
            "Your batch holds logits and the kernel takes log-probs, so it got their log-softmax, as it must from you."
        )
        case, gap = self, self.normalisation_gap
        if self.takes_log_probs:
            if gap > 8 * SPACING[self.dtype][0]:  # or else they are normalised to within rounding
                scores = np.where(self.live[..., None], log_softmax(self.scores), self.scores)
                case = self.edit(np.where(np.isnan(scores), self.scores, scores))
            case = case.with_scores_called("log-probs")
        return case, change if gap > 0.05 else ""

    @property
    def sizes(self) -> Sizes:
        labels, frames = int(self.target_lengths.max()), int(self.frames.max())
        return {"batch": self.batch_size, "classes": self.classes, "labels": labels, "frames": frames}

    @property
    def settings(self) -> dict[str, Any]:
        """A blank that is the last class is -1, so that it stays the last among more classes."""
        return super().settings | {"blank": -1 if 0 < self.blank == self.classes - 1 else self.blank}

    def keeps_to(self, name: str, values: Sequence[Any]) -> bool:
        """A range of lengths bounds every sample, and a list only the longest."""
        if name == "blank":
            return self.blank in values or self.blank - self.classes in values
        lengths = {"frames": self.frames, "labels": self.target_lengths}.get(name)
        if lengths is not None and isinstance(values, range) and lengths.min() < values.start:
            return False
        return super().keeps_to(name, values)

    @property
    def ragged(self) -> bool:
        return bool(np.ptp(self.frames) or np.ptp(self.target_lengths))

    @property
    def has_first_label(self) -> bool:
        return bool(self.target_lengths[0])

    @property
    def may_damage(self) -> bool:
        return not self.frames.all()

    def edit(
        self, scores: Array | None = None, *, frames: Array | None = None, renormalise: bool = False, **others: object
    ) -> Self:
        """A case with other batch-first `scores`, other `frames`, or other fields by their own names."""
        if frames is not None:
            others[self.declared()[2].name] = frames
        if scores is not None:
            if renormalise:
                normalised = log_softmax(scores)
                scores = np.where(np.isfinite(normalised), normalised, scores)
            others[self.declared()[0].name] = np.moveaxis(scores, 0, self.batch_axis)
        return self.changed(**others)

    def resize(self, frames: ArrayLike, labels: ArrayLike) -> Self:
        """A case of these lengths with no spare padding. A sample that grows cycles through what it had."""
        frames, labels = np.broadcast_to(frames, self.batch_size), np.broadcast_to(labels, self.batch_size)
        scores, samples = self.scores, np.arange(self.batch_size)[:, None]
        if not scores.shape[1]:
            scores = np.zeros((len(scores), 1, *scores.shape[2:]))
        scores = scores[samples, _positions(self.frames, frames, scores.shape[1], 1)]
        if self.has_columns:
            columns = _positions(self.target_lengths + 1, labels + 1, scores.shape[2], 1)
            scores = np.take_along_axis(scores, columns[:, None, :, None], 2)
        positions = _positions(self.target_lengths, labels, self.targets.shape[1], 0)
        targets = np.pad(self.targets, ((0, 0), (0, 1)))[samples, positions]
        invented = (self.target_lengths == 0)[:, None] & (np.arange(targets.shape[1]) < labels[:, None])
        targets = np.where(invented, (self.blank + 1) % self.classes, targets)
        return self.edit(scores, frames=frames, targets=targets, target_lengths=labels)

    def padded(self, frames: int, columns: int) -> Self:
        """With this many more spare frames and spare label positions."""
        spare = (0, frames, columns, 0) if self.has_columns else (0, frames, 0)
        targets = np.pad(self.targets, ((0, 0), (0, columns)), constant_values=(self.blank + 1) % self.classes)
        return self.edit(np.pad(self.scores, [(0, count) for count in spare], "wrap"), targets=targets)

    def trim(self) -> Self:
        frames, labels = max(self.frames.max(), 1), self.target_lengths.max()
        needed = (frames, labels + 1) if self.has_columns else (frames,)
        if self.scores.shape[1:-1] == needed and self.targets.shape[1] == labels:
            return self
        return self.resize(self.frames, self.target_lengths)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """The same problem under other settings.

        The classes are rotated to another blank, and logits get their log-softmax for a kernel that applies none.
        """
        blank = settings.get("blank", self.blank) % self.classes
        is_class = (self.targets >= 0) & (self.targets < self.classes)
        targets = np.where(is_class, (self.targets + blank - self.blank) % self.classes, self.targets)
        other = self.edit(np.roll(self.scores, blank - self.blank, -1), targets=targets, **{**settings, "blank": blank})
        if other.takes_log_probs and not (self.takes_log_probs or self.meant_as_log_probs):
            return other.edit(other.scores, renormalise=True)
        return other


def _at_most(name: str, lengths: Array, limit: int, reason: str) -> None:
    if (lengths > limit).any():
        sample = np.argmax(lengths > limit)
        raise ValueError(f"{name} of sample {sample} is {lengths[sample]}, but {reason}")


def _positions(old: Array, new: Array, available: int, least: int) -> Array:
    """Where each step of a resized axis is read from, [N, the longest new length]."""
    steps = np.arange(max(new.max(), least))
    return np.where(steps < new[:, None], steps % np.maximum(old, 1)[:, None], steps % max(available, 1))
