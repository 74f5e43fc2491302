"""Simpler cases of frames and labels. Each pass yields candidates, boldest first."""

from collections.abc import Iterator

import numpy as np

from ..operation import Case
from .case import edit, live, resize, trim, unpack
from .features import holds_log_probs


def smaller(count: int) -> list[int]:
    """0, 1, 2, then ever closer to `count`."""
    return sorted({0, 1, 2, *(count - (count >> shift) for shift in range(1, count.bit_length()))} & set(range(count)))


def shorten(case: Case) -> Iterator[Case]:
    _, _, frames, labels = unpack(case)
    for count in smaller(int(labels.max())):
        yield resize(case, frames, np.minimum(labels, count))
    for count in smaller(int(frames.max())):
        yield resize(case, np.minimum(frames, count), labels)
    for sample in range(min(len(frames), 4)):  # in the same arrays, which keeps any padding that the failure needs
        one = np.arange(len(frames)) == sample
        yield from (edit(case, labels=np.where(one, count, labels)) for count in smaller(int(labels[sample])))
        yield from (edit(case, frames=np.where(one, count, frames)) for count in smaller(int(frames[sample])))


def cut_padding(case: Case) -> Iterator[Case]:
    yield trim(case)
    values, targets, frames, labels = unpack(case)
    for spare in (0, 1):
        yield edit(case, values=values[:, : max(frames.max() + spare, 1)])
        width = labels.max() + spare
        yield edit(case, values=values[:, :, : width + 1] if values.ndim == 4 else values, targets=targets[:, :width])


def drop_leading(case: Case) -> Iterator[Case]:
    values, targets, frames, labels = unpack(case)
    for count in {int(frames.min()) // 2, 1} & set(range(1, frames.min())):
        yield edit(case, values=values[:, count:], frames=frames - count)
    for count in {int(labels.min()) // 2, 1} & set(range(1, labels.min() + 1)):
        kept = values[:, :, count:] if values.ndim == 4 else values
        yield edit(case, values=kept, targets=targets[:, count:], labels=labels - count)


def drop_classes(case: Case) -> Iterator[Case]:
    values, targets, _, labels = unpack(case)
    classes, used = np.arange(values.shape[-1]), np.arange(targets.shape[1]) < labels[:, None]
    unused = np.setdiff1d(classes, [case.blank, *targets[used]])
    singles = [unused[index : index + 1] for index in range(len(unused))][:8]
    for dropped in (unused, unused[1:], unused[: len(unused) // 2], unused[len(unused) // 2 :], *singles):
        if 2 <= len(kept := np.setdiff1d(classes, dropped)) < len(classes):
            renamed = np.where(targets < 0, targets, np.searchsorted(kept, targets).clip(max=len(kept) - 1))
            blank = np.searchsorted(kept, case.blank)
            yield edit(case, holds_log_probs(case), values=values[..., kept], targets=renamed, blank=blank)


def simplify_values(case: Case) -> Iterator[Case]:
    values, log_probs = unpack(case)[0].astype(float), holds_log_probs(case)
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        logits = np.where(finite, values - log_probs * np.where(finite, values, -np.inf).max(-1, keepdims=True), values)
    yield edit(case, log_probs, values=np.where(finite, 0, values))
    yield edit(case, log_probs, values=np.where(finite & live(case)[..., None], 0, np.round(logits)))
    for decimals in (-2, -1, 0, 1):
        yield edit(case, log_probs, values=np.round(logits, decimals))


PASSES = (cut_padding, shorten, drop_leading, drop_classes, simplify_values)
