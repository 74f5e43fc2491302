"""What every operation's list of probes is made with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from .operation import Call, Case, Operation, Probe, seeded_case


def group(title: str, cases: Mapping[str, Case | Call], **flags: Any) -> Iterator[Probe]:
    for name, each in cases.items():
        yield Probe(title, name, partial(lambda call: call, each if isinstance(each, Call) else Call(each)), **flags)


def size_probes(op: Operation, seed: int, limits: Mapping[str, int], models: Sequence[Any]) -> Iterator[Probe]:
    """Each axis in turn at n - 1, n and n + 1 around the powers of two and some other sizes; then models' shapes."""

    def make(sizes: dict[str, int]) -> Callable[[], Call]:
        return lambda: Call(seeded_case(op.name, seed, "float64", **op.fit(sizes)))

    for axis, limit in limits.items():
        edges = {2**power + step for power in range(2, 17) for step in (-1, 0, 1)}
        for size in sorted(edges | {6, 10, 12, 24, 48, 96, 100, 192, 384, 768, 1000}):
            if op.smallest[axis] < size <= limit:
                essential = size <= 2049 and (size - 1).bit_count() == 1
                sizes = {**op.smallest, axis: size}
                yield Probe(f"sizes: {axis}", f"{axis} = {size:,}", make(sizes), size > 64, essential)
    for name, *shape in models:
        yield Probe("model shapes", name, make(dict(zip(op.smallest, shape))), large=True)
