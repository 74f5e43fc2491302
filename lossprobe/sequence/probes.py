"""The designed inputs for a loss over frames and labels: plain ones, one feature at a time, sizes, then hazards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..operation import Call, Case, Operation, Probe, seeded_case
from ..probing import group, size_probes
from ..running.invoke import LAYOUTS
from .case import edit, live, resize, unpack
from .features import move_blank


def sequence_probes(op: Operation, seed: int, limits: Mapping[str, int], models: Sequence[Any]) -> Iterator[Probe]:
    def draw(
        batch: int = 1, frames: int = 8, classes: int = 6, labels: int = 3, kind: str = "softmax", **more: Any
    ) -> Case:
        return op.generate(batch, frames, classes, labels, kind, seed, dtype="float64", **{"repeats": 0, **more})

    def lengths(frames: list[int], labels: list[int], **more: Any) -> Case:
        return resize(draw(len(frames), max(frames), labels=max(*labels, 1), **more), frames, labels)

    def later(title: str, name: str, make: Callable[[], Case]) -> Probe:
        return Probe(title, name, lambda: Call(make()), large=True)

    ragged = lengths([7, 10, 5], [3, 2, 1], kind="peaked:2")
    plain = draw(2)
    shifts = (30, 300, -300) if plain.values.ndim == 4 else (3, 30, -30)  # log-probs near 88 would be a hazard
    mixed = lengths([9, 2, 12, 1, 6], [4, 1, 0, 1, 3], repeats=1)
    yield from group("basic", {
        "one sample": draw(1, 8, 8, 3, "peaked:2"),
        "odd sizes": draw(1, 7, 5, 2),
        "one label": draw(1, 4, 3, 1, "peaked:2"),
        "two samples": draw(2, 9, 7, 4, "peaked:3"),
        "three samples": draw(3, 6, 4, 2, "dirichlet"),
        "uniform frames": draw(1, 10, 6, 5, "uniform"),
    })  # fmt: skip
    yield from group("repeated calls", {"32 times, on dirty memory": Call(draw(2, kind="peaked:2"), repeats=32)})
    yield from group("upstream gradient", {
        "weight 2": Call(draw(), weights=(2.0,)),
        "weights 2, 0, -1": Call(draw(3), weights=(2.0, 0.0, -1.0)),
        "300 unequal weights": Call(draw(300, 4, 3, 1, "peaked:2"), weights=tuple(1 + n / 64 for n in range(300))),
    })  # fmt: skip
    yield from group("blank index", {"last": draw(blank=5), "in the middle": draw(2, blank=2, labels=5, frames=11)})
    yield from group("repeated labels", {
        "one repeat": draw(repeats=1),
        "all the same": draw(1, 10, 4, 4, "peaked:2", repeats=3),
        "two classes": draw(1, 8, 2, 2, repeats=1),
        "a label that returns": draw(1, 10, 3, 4),
        "labels that are equal in one byte": edit(draw(1, 8, 600, 4), targets=np.array([[1, 257, 256, 512]])),
    })  # fmt: skip
    yield from group("padding", {
        "16 times, on dirty memory": Call(ragged, repeats=16),
        "longest first": lengths([10, 8, 5], [4, 3, 2]),
        "longest last": lengths([5, 8, 10], [2, 3, 4]),
        "only the middle is short": lengths([8, 5, 8], [3, 2, 3]),
        "only frames differ": lengths([6, 9], [2, 2]),
        "only labels differ": lengths([9, 9], [2, 4]),
        "spare frames": _padded(draw(), 3, 0),
        "spare columns": _padded(draw(2), 0, 2),
        "finite junk": _junk(ragged, 10.0),
        "targets padded with -1": _junk(_padded(ragged, 1, 1), 1.0, -1),
    })  # fmt: skip
    yield from group("empty targets", {
        "alone": draw(labels=0),
        "mixed": lengths([6, 8, 7], [2, 0, 3]),
        "a whole batch": lengths([6, 4], [0, 0]),
        "a whole batch, padded": _padded(draw(2, labels=0), 0, 2),
    })  # fmt: skip
    yield from group("short inputs", {
        "one frame": draw(1, 1, labels=1),
        "one frame, no label": draw(1, 1, labels=0),
        "one frame, in a batch": lengths([5, 1], [2, 1]),
        "as many frames as labels": draw(1, 4, labels=4),
        "[a, a] in three frames": draw(1, 3, labels=2, kind="uniform", repeats=1),
        "six labels, three repeats, nine frames": draw(1, 9, labels=6, repeats=3),
    })  # fmt: skip
    too_short = {
        "more labels than frames": lengths([6, 2], [2, 5]),
        "[a, a] in two frames": lengths([2, 6], [2, 2], repeats=1),
        "[a, a, a] in four frames": lengths([7, 4], [3, 3], repeats=2),
        "more labels than frames, alone": draw(1, 2, labels=3),
    }
    yield from group("short inputs" if ragged.values.ndim == 4 else "infeasible samples", too_short)
    yield from group("strides", {layout: Call(draw(3), layout) for layout in LAYOUTS})
    yield from group("range", {
        **{f"logits scaled by {scale}": draw(2, kind=f"softmax:{scale}") for scale in (5, 15, 40, 100)},
        "sharp on the wrong alignment": draw(kind="misaligned:300"),
        "sharp on the right alignment": draw(kind="peaked:300"),
        "unnormalised": draw(2, kind="randn"),
        **{f"shifted by {shift}": edit(plain, values=unpack(plain)[0] + shift) for shift in shifts},
    })  # fmt: skip
    yield from group("combined", {
        "ragged, empty, short, repeats": mixed,
        "the same, with another blank": move_blank(mixed, 3),
        "the same, with junk and weights": Call(_junk(_padded(mixed, 2, 1), 5.0), weights=(1.0, 2.0, -1.0, 0.5, 0.0)),
        "the same, transposed": Call(mixed, next(iter(LAYOUTS))),
        "ragged and sharp, blank last": move_blank(lengths([11, 6], [3, 4], kind="softmax:20"), 5),
    })  # fmt: skip
    rng = np.random.default_rng(seed)
    for number in range(1, 25):
        counts, classes = rng.integers(0, 7, rng.integers(2, 7)), int(rng.integers(3, 12))
        case = lengths(
            list(2 * counts + rng.integers(1, 4, len(counts))),
            list(counts),
            classes=classes,
            kind=rng.choice(["softmax", "softmax:6", "peaked:3"]).item(),
            blank=rng.choice([0, classes - 1, int(rng.integers(classes))]),
            repeats=None,
        )
        weights = tuple(rng.choice([-1, 0, 0.5, 2], len(counts)).tolist()) if number % 3 == 0 else None
        yield from group("random combinations", {f"number {number}": Call(_junk(case, 3.0), weights=weights)})
    sized = list(size_probes(op, seed, limits, models))
    for probe in sized:
        if probe.group == "sizes: labels" and probe.essential:  # some transducers want as many frames as labels
            yield replace(probe, otherwise=partial(_with_more_frames, probe, seed))
        elif probe.group != "model shapes":
            yield probe
    for frames, labels, kind in (
        (30, 6, "softmax:2"),
        (100, 20, "softmax:2"),
        (300, 40, "softmax"),
        (1000, 60, "softmax"),
    ):
        yield later("long random inputs", f"{frames} frames", partial(draw, 2, frames, 12, labels, kind))
    busy = partial(draw, batch=24, frames=90, classes=33, labels=30, kind="peaked:9", ragged=True, repeats=3)
    yield later("combined", "a training batch", lambda: _junk(busy(), 3.0))
    yield later("combined", "a training batch, blank last", lambda: move_blank(busy(batch=6), 32))
    yield later("combined", "long, with repeats", partial(draw, 2, 700, 9, 300, "peaked:10", ragged=True, repeats=40))
    yield Probe(
        "repeated calls", "a larger batch, 16 times", lambda: Call(draw(8, 40, 20, 9, "peaked:6"), repeats=16), True
    )
    yield from (probe for probe in sized if probe.group == "model shapes")
    yield from _hazards(plain, ragged, lengths([6, 0], [2, 1]))
    tiny = draw(1, 2, 3, 1, "uniform")
    yield from group("hazard: invalid labels", {"the blank": Call(tiny, label=0)})
    beyond = {"the class count": Call(tiny, label=3), "-1": Call(tiny, label=-1)}
    yield from group("hazard: invalid labels", beyond, damaging=True)


def _hazards(plain: Case, ragged: Case, frameless: Case) -> Iterator[Probe]:
    values, targets, _, _ = unpack(plain)
    log_probs, classes = values.ndim == 3, values.shape[-1]

    def masked(*where: Any, value: float = -np.inf) -> Case:
        changed = values.copy()
        changed[where] = value
        return edit(plain, log_probs, values=changed)

    unused, first = min(set(range(1, classes)) - set(targets[0])), targets[0, 0]
    yield from group("hazard: non-finite input", {
        "-inf for an unused class": masked(0, ..., unused),
        "-inf for a label, in some frames": masked(0, slice(1, None), ..., first),
        "-inf for the blank, in some frames": masked(0, slice(0, 2), *(() if log_probs else (0,)), 0),
        "NaN in padding": _junk(ragged, np.nan),
        "NaN in another sample": masked(1, 2, value=np.nan),
    })  # fmt: skip
    yield from group("hazard: magnitudes", {
        "scaled by 30,000": edit(plain, log_probs, values=values * 3e4),
        "shifted up, unnormalised": edit(plain, values=values + (100 if log_probs else 3e4)),
    })  # fmt: skip
    yield from group("hazard: zero frames", {"beside a normal sample": Call(frameless, repeats=8)}, damaging=True)


def _with_more_frames(probe: Probe, seed: int) -> Call:
    case = probe.make().case
    return Call(
        seeded_case(case.op, seed, "float64", **case.sizes | {"frames": case.sizes["labels"] + 8, "classes": 3})
    )


def _padded(case: Case, frames: int, columns: int) -> Case:
    values, targets, _, _ = unpack(case)
    widths = [(0, 0), (0, frames), (0, columns)][: values.ndim - 1] + [(0, 0)]
    targets = np.pad(targets, ((0, 0), (0, columns)), constant_values=(case.blank + 1) % values.shape[-1])
    return edit(case, values=np.pad(values, widths, "wrap"), targets=targets)


def _junk(case: Case, scale: float, label: int | None = None) -> Case:
    values, targets, _, labels = unpack(case)
    rng = np.random.default_rng(0)
    values = np.where(live(case)[..., None], values, rng.standard_normal(values.shape) * scale)
    filler = rng.integers(0, values.shape[-1], targets.shape) if label is None else label
    return edit(case, values=values, targets=np.where(np.arange(targets.shape[1]) < labels[:, None], targets, filler))
