"""Moving a call of frames and labels to the sizes and the blank that a kernel supports, keeping its features."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..core.call import Call
from ..core.domain import Domain, may_grow
from .case import SequenceCase


def conform(call: Call, domain: Domain) -> Call:
    """An invalid label stays what it was: the blank, the class count or -1."""
    case = cast(SequenceCase, call.case)
    moved = _with_lengths(_with_vocabulary(case, domain), domain, feasible=case.frames >= case.frames_needed)
    if call.label is None:
        return call.on(moved)
    return replace(call, case=moved, label={case.blank: moved.blank, case.classes: moved.classes}.get(call.label, -1))


def _with_vocabulary(case: SequenceCase, domain: Domain) -> SequenceCase:
    if not {"blank", "classes"} & set(domain.strays(case)):
        return case
    is_allowed = case.blank in domain.allowed.get("blank", ())
    blank = case.blank if is_allowed else domain.setting("blank", case.settings["blank"])
    classes = domain.nearest("classes", case.classes, _fewest_classes(blank, domain))
    first = case.with_blank(0)
    if classes != case.classes:
        first = _with_more_classes(first, classes) if classes > case.classes else _with_fewer_classes(first, classes)
    return first.with_blank(blank % classes)


def _fewest_classes(blank: int, domain: Domain) -> int:
    """One for a label, and enough for a blank that is not free to move."""
    if "blank" not in domain:
        return 2
    return max(2, -blank if blank < 0 else blank + 1)


def _with_more_classes(case: SequenceCase, classes: int) -> SequenceCase:
    """The old ones are spread out, up to the last. The new ones share about 5% of the likeliest one's probability."""
    may_grow(case, classes / case.classes)
    places = np.linspace(0, classes - 1, case.classes).round().astype(int)
    noise = np.random.default_rng(0).uniform(-1, 1, (*case.scores.shape[:-1], classes))
    scores = case.scores.max(-1, keepdims=True) - 3 - np.log(classes - case.classes) + noise
    scores[..., places] = case.scores
    return case.edit(scores, targets=case.renamed_targets(places), renormalise=case.holds_log_probs)


def _with_fewer_classes(case: SequenceCase, classes: int) -> SequenceCase:
    """Those that the targets use are kept first. If there are too many of those, some labels become equal."""
    used = np.isin(np.arange(case.classes), [0, *case.targets[case.labelled]])
    order = np.argsort(~used, kind="stable")
    ranks = np.argsort(order)
    targets = case.renamed_targets(np.where(ranks, 1 + (ranks - 1) % (classes - 1), 0))
    return case.edit(case.scores[..., order[:classes]], targets=targets, renormalise=case.holds_log_probs)


def _with_lengths(case: SequenceCase, domain: Domain, feasible: np.ndarray) -> SequenceCase:
    """A sample that had an alignment keeps one: by more frames, or where those are limited, by fewer labels."""
    labels = _allowed(case.target_lengths, "labels", domain)
    frames = np.maximum(case.frames, feasible * case.frames_needed) + 2 * (labels - case.target_lengths).clip(0)
    allowed = _allowed(frames, "frames", domain)
    labels = np.where(feasible & (allowed < frames), np.minimum(labels, (allowed + 1) // 2), labels)
    if (allowed == case.frames).all() and (labels == case.target_lengths).all():
        return case
    columns = (labels.max() + 1) / case.scores.shape[2] if case.has_columns else 1
    may_grow(case, columns * allowed.max() / max(case.scores.shape[1], 1))
    return case.resize(allowed, labels)


def _allowed(lengths: np.ndarray, axis: str, domain: Domain) -> np.ndarray:
    """The longest become an allowed size. A range bounds the shorter ones too."""
    longest, values = domain.nearest(axis, int(lengths.max())), domain.allowed.get(axis)
    shortest = values.start if isinstance(values, range) else 0
    return np.where(lengths == lengths.max(), longest, lengths.clip(shortest, longest))
