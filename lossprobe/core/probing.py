"""What every operation's list of probes is made with."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from .call import Call
from .case import Case, Sizes
from .checks import Probe, Role
from .operation import Operation

_EDGES = {2**power + step for power in range(2, 17) for step in (-1, 0, 1)}
_OTHER_SIZES = {6, 10, 12, 24, 48, 96, 100, 192, 384, 768, 1000}


def group(
    title: str,
    inputs: Mapping[str, Case | Call],
    role: Role = Role.ORDINARY,
    damaging: bool = False,
    about: tuple[str, ...] = (),
) -> Iterator[Probe]:
    """Small probes, by name."""
    for name, given in inputs.items():
        yield Probe(title, name, partial(_as_call, given), role, about=about, damaging=damaging)


def later(title: str, name: str, make: Callable[[], Case]) -> Probe:
    """A probe that is too large to make before its turn."""
    return Probe(title, name, lambda: Call(make()))


def size_probe(op: Operation, seed: int, axis: str, size: int) -> Probe:
    """The plain case, with one axis at this size."""
    return Probe(f"sizes: {axis}", f"{axis} = {size:,}", lambda: Call(op.plain_case({axis: size}, seed)), axis=axis)


def sizes_to_probe(op: Operation, limits: Sizes) -> Iterator[tuple[str, int]]:
    """Each axis in turn, up to its limit: n - 1, n and n + 1 around the powers of two, and some other sizes."""
    smallest = op.require_checks().smallest
    for axis, limit in limits.items():
        yield from ((axis, size) for size in sorted(_EDGES | _OTHER_SIZES) if smallest[axis] < size <= limit)


def model_probes(op: Operation, seed: int, models: Mapping[str, Sizes]) -> Iterator[Probe]:
    """The plain case at the shape of each model."""
    for name, sizes in models.items():
        yield replace(later("model shapes", name, partial(op.plain_case, sizes, seed)), about=tuple(sizes))


def _as_call(given: Case | Call) -> Call:
    return given if isinstance(given, Call) else Call(given)
