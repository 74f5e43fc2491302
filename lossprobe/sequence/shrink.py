"""Simpler cases of frames and labels. Each pass yields candidates, boldest first."""

from collections.abc import Iterator

import numpy as np

from .case import SequenceCase


def _smaller(count: int) -> list[int]:
    """0, 1, 2, then ever closer to `count`."""
    return sorted({0, 1, 2, *(count - (count >> shift) for shift in range(1, count.bit_length()))} & set(range(count)))


def shorten(case: SequenceCase) -> Iterator[SequenceCase]:
    """Fewer labels or frames: in all samples at once, then in one."""
    frames, labels = case.frames, case.target_lengths
    for count in _smaller(int(labels.max())):
        yield case.resize(frames, np.minimum(labels, count))
    for count in _smaller(int(frames.max())):
        yield case.resize(np.minimum(frames, count), labels)
    for sample in range(min(len(frames), 4)):  # in the same arrays, which keeps any padding that the failure needs
        one = np.arange(len(frames)) == sample
        for count in _smaller(int(labels[sample])):
            yield case.edit(target_lengths=np.where(one, count, labels))
        for count in _smaller(int(frames[sample])):
            yield case.edit(frames=np.where(one, count, frames))


def cut_padding(case: SequenceCase) -> Iterator[SequenceCase]:
    """No spare padding, or a single frame or column of it."""
    yield case.trim()
    for spare in (0, 1):
        yield case.edit(case.scores[:, : max(case.frames.max() + spare, 1)])
        width = case.target_lengths.max() + spare
        scores = case.scores[:, :, : width + 1] if case.has_columns else case.scores
        yield case.edit(scores, targets=case.targets[:, :width])


def drop_leading(case: SequenceCase) -> Iterator[SequenceCase]:
    """Without the first frames or labels."""
    frames, labels = case.frames, case.target_lengths
    for count in sorted({int(frames.min()) // 2, 1} & set(range(1, frames.min())), reverse=True):
        yield case.edit(case.scores[:, count:], frames=frames - count)
    for count in sorted({int(labels.min()) // 2, 1} & set(range(1, labels.min() + 1)), reverse=True):
        scores = case.scores[:, :, count:] if case.has_columns else case.scores
        yield case.edit(scores, targets=case.targets[:, count:], target_lengths=labels - count)


def drop_classes(case: SequenceCase) -> Iterator[SequenceCase]:
    """Without classes that no target uses."""
    classes = np.arange(case.classes)
    unused = np.setdiff1d(classes, [case.blank, *case.targets[case.labelled]])
    half = len(unused) // 2
    for dropped in (unused, unused[1:], unused[:half], unused[half:], *unused[:8, None]):
        kept = np.setdiff1d(classes, dropped)
        if 2 <= len(kept) < len(classes):
            renamed = np.searchsorted(kept, case.targets).clip(max=len(kept) - 1)
            yield case.edit(
                case.scores[..., kept],
                targets=np.where(case.targets < 0, case.targets, renamed),
                blank=np.searchsorted(kept, case.blank),
                renormalise=case.holds_log_probs,
            )


def simplify_values(case: SequenceCase) -> Iterator[SequenceCase]:
    """Uniform scores, then scores of fewer digits."""
    scores, log_probs = case.scores.astype(float), case.holds_log_probs
    finite, logits = np.isfinite(scores), scores
    if log_probs:
        with np.errstate(invalid="ignore"):
            logits = np.where(finite, scores - np.where(finite, scores, -np.inf).max(-1, keepdims=True), scores)
    yield case.edit(np.where(finite, 0, scores), renormalise=log_probs)
    yield case.edit(np.where(finite & case.live[..., None], 0, np.round(logits)), renormalise=log_probs)
    for decimals in (-2, -1, 0, 1):
        yield case.edit(np.round(logits, decimals), renormalise=log_probs)


PASSES = (cut_padding, shorten, drop_leading, drop_classes, simplify_values)
