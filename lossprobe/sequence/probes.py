"""The designed inputs for a loss over frames and labels: plain ones, single features, sizes, then extremes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from ..core.call import Call
from ..core.case import Sizes
from ..core.checks import Probe, Role
from ..core.layouts import VIEWS, Layout
from ..core.mixes import USAGE_TRAITS, Mix
from ..core.operation import Operation
from ..core.probing import (
    best_first,
    combination_probes,
    group,
    hazards,
    later,
    mix_probe,
    model_probes,
    size_probe,
    sizes_to_probe,
)
from ..core.usage import Usage
from .case import SequenceCase
from .mixes import REPEATS, SORTED, WEIGHTED


def sequence_probes(
    op: Operation, seed: int, limits: Sizes, models: Mapping[str, Sizes], real_sizes: Sequence[Sizes]
) -> Iterator[Probe]:
    """`limits` has the largest size to probe on each axis, and `models` the shapes of well-known models."""
    draw = _Draw(op, seed)
    yield from _basic(draw)
    yield from _calls_and_labels(draw)
    yield from _padding(draw)
    yield from _short_samples(draw)
    yield from group("strides", {layout.value: Call(draw(3), layout) for layout in VIEWS})
    yield from _range(draw)
    yield from _combined(draw)
    yield from _random_combinations(draw)
    yield from best_first(
        combination_probes(op, seed),
        _sizes(op, seed, limits),
        _large(draw),
        model_probes(op, seed, models),
        _usages(op, seed),
        (mix_probe(op, "batches of real size", Mix(sizes, (WEIGHTED, REPEATS, SORTED), seed)) for sizes in real_sizes),
    )
    yield from _extremes(draw)


@dataclass(frozen=True)
class _Draw:
    """Small float64 cases, with no repeated label unless one is asked for."""

    op: Operation
    seed: int

    def __call__(
        self, batch: int = 1, frames: int = 8, classes: int = 6, labels: int = 3, kind: str = "softmax", **more: object
    ) -> SequenceCase:
        keywords = {"dtype": "float64", "repeats": 0, **more}
        return cast(SequenceCase, self.op.generate(batch, frames, classes, labels, kind, self.seed, **keywords))

    def lengths(
        self, frames: list[int], labels: list[int], classes: int = 6, kind: str = "softmax", **more: object
    ) -> SequenceCase:
        return self(len(frames), max(frames), classes, max(*labels, 1), kind, **more).resize(frames, labels)

    def ragged(self) -> SequenceCase:
        return self.lengths([7, 10, 5], [3, 2, 1], kind="peaked:2")


def _basic(draw: _Draw) -> Iterator[Probe]:
    cases = {
        "one sample": draw(1, 8, 8, 3, "peaked:2"),
        "odd sizes": draw(1, 7, 5, 2),
        "one label": draw(1, 4, 3, 1, "peaked:2"),
        "two samples": draw(2, 9, 7, 4, "peaked:3"),
        "three samples": draw(3, 6, 4, 2, "dirichlet"),
        "uniform frames": draw(1, 10, 6, 5, "uniform"),
    }
    return group("basic", cases, Role.BASIC)


def _calls_and_labels(draw: _Draw) -> Iterator[Probe]:
    yield from group("repeated calls", {"32 times, on dirty memory": Call(draw(2, kind="peaked:2"), repeats=32)})
    weighted = {
        "weight 2": Call(draw(), weights=(2.0,)),
        "weights 2, 0, -1": Call(draw(3), weights=(2.0, 0.0, -1.0)),
        "300 unequal weights": Call(draw(300, 4, 3, 1, "peaked:2"), weights=tuple(1 + n / 64 for n in range(300))),
    }
    yield from group("upstream gradient", weighted)
    blanks = {"last": draw(blank=5), "in the middle": draw(2, blank=2, labels=5, frames=11)}
    yield from group("blank index", blanks, about=("blank",))
    repeated = {
        "one repeat": draw(repeats=1),
        "all the same": draw(1, 10, 4, 4, "peaked:2", repeats=3),
        "two classes": draw(1, 8, 2, 2, repeats=1),
        "a label that returns": draw(1, 10, 3, 4),
        "labels that are equal in one byte": draw(1, 8, 600, 4).edit(targets=[[1, 257, 256, 512]]),
    }
    yield from group("repeated labels", repeated)


def _padding(draw: _Draw) -> Iterator[Probe]:
    inputs: dict[str, SequenceCase | Call] = {
        "16 times, on dirty memory": Call(draw.ragged(), repeats=16),
        "longest first": draw.lengths([10, 8, 5], [4, 3, 2]),
        "longest last": draw.lengths([5, 8, 10], [2, 3, 4]),
        "only the middle is short": draw.lengths([8, 5, 8], [3, 2, 3]),
        "only frames differ": draw.lengths([6, 9], [2, 2]),
        "only labels differ": draw.lengths([9, 9], [2, 4]),
        "spare frames": draw().padded(3, 0),
        "spare columns": draw(2).padded(0, 2),
        "finite junk": _junk(draw.ragged(), 10.0),
        "targets padded with -1": _junk(draw.ragged().padded(1, 1), 1.0, -1),
    }
    return group("padding", inputs)


def _short_samples(draw: _Draw) -> Iterator[Probe]:
    empty = {
        "alone": draw(labels=0),
        "mixed": draw.lengths([6, 8, 7], [2, 0, 3]),
        "a whole batch": draw.lengths([6, 4], [0, 0]),
        "a whole batch, padded": draw(2, labels=0).padded(0, 2),
    }
    yield from group("empty targets", empty, about=("labels",))
    short = {
        "one frame": draw(1, 1, labels=1),
        "one frame, no label": draw(1, 1, labels=0),
        "one frame, in a batch": draw.lengths([5, 1], [2, 1]),
        "as many frames as labels": draw(1, 4, labels=4),
        "[a, a] in three frames": draw(1, 3, labels=2, kind="uniform", repeats=1),
        "six labels, three repeats, nine frames": draw(1, 9, labels=6, repeats=3),
        "more labels than frames": draw.lengths([6, 2], [2, 5]),
        "[a, a] in two frames": draw.lengths([2, 6], [2, 2], repeats=1),
        "[a, a, a] in four frames": draw.lengths([7, 4], [3, 3], repeats=2),
        "more labels than frames, alone": draw(1, 2, labels=3),
    }
    for name, case in short.items():
        feasible = (case.frames >= case.frames_needed).all()
        yield from group("short inputs" if feasible else "infeasible samples", {name: case})


def _range(draw: _Draw) -> Iterator[Probe]:
    plain, short = draw(2), draw(1, 5).edit(targets=[[1, 2, 3]])
    shifts = (3, 30, -30) if plain.takes_log_probs else (30, 300, -300)  # log-probs near 88 would be a hazard
    cases = {
        **{f"logits scaled by {scale}": draw(2, kind=f"softmax:{scale}") for scale in (5, 15, 40, 100)},
        "sharp on the wrong alignment": draw(kind="misaligned:300"),
        "sharp on the right alignment": draw(kind="peaked:300"),
        "the first label all but ruled out": _ruled_out(short, short.targets[0, 0]),
        "a middle label all but ruled out": _ruled_out(short, short.targets[0, 1]),
        "the last label all but ruled out": _ruled_out(short, short.targets[0, 2]),
        "the blank all but ruled out": _ruled_out(draw(1, 4, labels=2, repeats=1), short.blank),
        "unnormalised": draw(2, kind="randn"),
        **{f"shifted by {shift}": plain.edit(plain.scores + shift) for shift in shifts},
    }
    return group("range", cases)


def _combined(draw: _Draw) -> Iterator[Probe]:
    mixed = draw.lengths([9, 2, 12, 1, 6], [4, 1, 0, 1, 3], repeats=1)
    inputs: dict[str, SequenceCase | Call] = {
        "ragged, empty, short, repeats": mixed,
        "the same, with another blank": mixed.with_blank(3),
        "the same, with junk and weights": Call(_junk(mixed.padded(2, 1), 5.0), weights=(1.0, 2.0, -1.0, 0.5, 0.0)),
        "the same, transposed": Call(mixed, Layout.TRANSPOSED),
        "ragged and sharp, blank last": draw.lengths([11, 6], [3, 4], kind="softmax:20").with_blank(5),
    }
    return group("combined", inputs)


def _random_combinations(draw: _Draw) -> Iterator[Probe]:
    rng = np.random.default_rng(draw.seed)
    for number in range(1, 25):
        labels, classes = rng.integers(0, 7, rng.integers(2, 7)), int(rng.integers(3, 12))
        frames = 2 * labels + rng.integers(1, 4, len(labels))
        kind = rng.choice(["softmax", "softmax:6", "peaked:3"]).item()
        blank = rng.choice([0, classes - 1, int(rng.integers(classes))])
        case = draw.lengths(frames.tolist(), labels.tolist(), classes, kind, blank=blank, repeats=None)
        weights = tuple(rng.choice([-1, 0, 0.5, 2], len(labels)).tolist()) if number % 3 == 0 else None
        yield from group("random combinations", {f"number {number}": Call(_junk(case, 3.0), weights=weights)})


def _sizes(op: Operation, seed: int, limits: Sizes) -> Iterator[Probe]:
    def with_more_frames(labels: int) -> Call:
        return Call(op.plain_case({"classes": 3, "labels": labels, "frames": labels + 8}, seed))

    for axis, size in sizes_to_probe(op, limits):
        probe = size_probe(op, seed, axis, size)
        if axis == "labels" and (size - 1).bit_count() == 1:  # some transducers want as many frames as labels
            probe = replace(probe, otherwise=partial(with_more_frames, size))
        yield probe


def _usages(op: Operation, seed: int) -> Iterator[Probe]:
    """Each on a small batch and on one of over 2**18 values; without a gradient, which is cheaper, of over 2**21."""
    small = {"batch": 5, "classes": 32, "labels": 3, "frames": 12}
    for usage, trait in USAGE_TRAITS.items():
        values = 2**21 if usage is Usage.NO_GRADIENT else 2**18
        larger = {"batch": 9, "labels": 8, "frames": 33}
        rows = op.plain_case(larger).values[..., 0].size
        for sizes in (small, {**small, **larger, "classes": values // rows + 1}):
            yield mix_probe(op, "in a training loop", Mix(sizes, (SORTED, trait), seed))


def _large(draw: _Draw) -> Iterator[Probe]:
    for frames, labels, kind in (
        (30, 6, "softmax:2"),
        (100, 20, "softmax:2"),
        (300, 40, "softmax"),
        (1000, 60, "softmax"),
    ):
        sizes = {"batch": 1 if frames > 100 else 2, "frames": frames, "classes": 12, "labels": labels}
        yield later(draw.op, "long random inputs", f"{frames} frames", sizes, partial(draw, **sizes, kind=kind))
    yield Probe("repeated calls", "a larger batch, 16 times", lambda: Call(draw(8, 40, 20, 9, "peaked:6"), repeats=16))


def _extremes(draw: _Draw) -> Iterator[Probe]:
    """Non-finite and huge scores, no frames and invalid labels. Hazards are those that torch or torchaudio fails."""
    plain = draw(2)

    def masked(*where: object, value: float = -np.inf) -> SequenceCase:
        scores = plain.scores.copy()
        scores[where] = value  # type: ignore[index]
        return plain.edit(scores, renormalise=plain.takes_log_probs)

    unused, first = min(set(range(1, plain.classes)) - set(plain.targets[0])), plain.targets[0, 0]
    first_column = (0,) if plain.has_columns else ()
    title, is_ctc = "non-finite input", not plain.has_columns
    masks = {
        "-inf for an unused class": masked(0, ..., unused),
        "-inf for the blank, in some frames": masked(0, slice(0, 2), *first_column, 0),
    }
    spoilt_padding = {"NaN in padding": _junk(draw.ragged(), np.nan)}
    large = plain.edit(plain.scores * 3e4, renormalise=plain.takes_log_probs)
    shifted = {"shifted up, unnormalised": plain.edit(plain.scores + (100 if plain.takes_log_probs else 3e4))}
    frameless = {"beside a normal sample": Call(draw.lengths([6, 0], [2, 1]), repeats=8)}

    yield from group("a second backward pass", {"after weights of 2": Call(plain, usage=Usage.TWICE)})
    yield from group("magnitudes", {"scaled by 30,000": large.edit(large.scores.clip(-6e4, 6e4))})  # as float16 holds
    yield from group(title, {"NaN in another sample": masked(1, 2, value=np.nan)})
    yield from hazards(title, spoilt_padding, only_for="logits") if is_ctc else group(title, spoilt_padding)
    yield from hazards("magnitudes", shifted, only_for="log-probs") if is_ctc else group("magnitudes", shifted)
    yield from (hazards if is_ctc else group)(title, masks)
    yield from hazards(title, {"-inf for a label, in some frames": masked(0, slice(1, None), ..., first)})
    yield from (group if is_ctc else hazards)("zero frames", frameless, damaging=True, about=("frames",))
    tiny = draw(1, 2, 3, 1, "uniform")
    yield from hazards("invalid labels", {"the blank": Call(tiny, label=0)})
    beyond = {"the class count": Call(tiny, label=3), "-1": Call(tiny, label=-1)}
    yield from hazards("invalid labels", beyond, damaging=True)


def _ruled_out(case: SequenceCase, which: int) -> SequenceCase:
    """With this class 2,000 lower in every frame, though every path needs it.

    A path that cheats then wins, if all that forbids it is a finite stand-in for log 0, such as ln 1e-307 or -1,000.
    """
    return case.edit(case.scores - 2000 * (np.arange(case.classes) == which), renormalise=case.takes_log_probs)


def _junk(case: SequenceCase, scale: float, label: int | None = None) -> SequenceCase:
    """With noise of this scale in the padding of the scores, and random labels or `label` in that of the targets."""
    rng = np.random.default_rng(0)
    scores = np.where(case.live[..., None], case.scores, rng.standard_normal(case.scores.shape) * scale)
    filler = rng.integers(0, case.classes, case.targets.shape) if label is None else label
    return case.edit(scores, targets=np.where(case.labelled, case.targets, filler))
