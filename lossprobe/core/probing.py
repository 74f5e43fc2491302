"""What every operation's list of probes is made with."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from .call import Call
from .case import Case, Sizes
from .checks import Probe, Role
from .covering import covering_of
from .mixes import Mix
from .operation import Operation

_EDGES = {2**power + step for power in range(2, 17) for step in (-1, 0, 1)}
_OTHER_SIZES = {6, 10, 12, 24, 48, 96, 100, 192, 384, 768, 1000}
_ANY_CALL, _COSTLY = 20_000, 150_000  # in the units of `Checks.work`
_LITTLE, _SOME, _MUCH = 1, 3, 10  # how much a probe may reveal
COMBINATIONS = "combinations"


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


def hazards(title: str, inputs: Mapping[str, Case | Call], only_for: str = "", **more: Any) -> Iterator[Probe]:
    """Small probes on which the standard kernel is wrong too; `only_for` one kind of input, if that is given."""
    return (replace(each, role=Role.HAZARD, only_for=only_for) for each in group(title, inputs, **more))


def later(op: Operation, title: str, name: str, sizes: Sizes, make: Callable[[], Case]) -> Probe:
    """A probe of these sizes, which is too large to make before its turn."""
    return Probe(title, name, lambda: Call(make()), price=_price(op, sizes, _SOME))


def size_probe(op: Operation, seed: int, axis: str, size: int) -> Probe:
    """The plain case, with one axis at this size. Just past a power of two, it shows any threshold below."""
    price = _price(op, {axis: size}, _MUCH if _is_just_past(size) else _LITTLE)
    return Probe(
        f"sizes: {axis}", f"{axis} = {size:,}", lambda: Call(op.plain_case({axis: size}, seed)), axis=axis, price=price
    )


def sizes_to_probe(op: Operation, limits: Sizes) -> Iterator[tuple[str, int]]:
    """Each axis up to its limit: n - 1, n and n + 1 around the powers of two, and others; where it is costly, n + 1."""
    smallest = op.require_checks().smallest
    for axis, limit in limits.items():
        for size in sorted(_EDGES | _OTHER_SIZES):
            if smallest[axis] < size <= limit and (_is_just_past(size) or _work(op, {axis: size}) <= _COSTLY):
                yield axis, size


def model_probes(op: Operation, seed: int, models: Mapping[str, Sizes]) -> Iterator[Probe]:
    """The plain case at the shape of each model."""
    for name, sizes in models.items():
        yield replace(later(op, "model shapes", name, sizes, partial(op.plain_case, sizes, seed)), about=tuple(sizes))


def mix_probe(op: Operation, title: str, mix: Mix) -> Probe:
    """The input that this mix orders."""
    mixer = op.require_checks().mixer
    assert mixer
    return Probe(title, str(mix), partial(mixer.make, mix), mix=mix, price=_price(op, mix.sizes, _MUCH))


def combination_probes(op: Operation, seed: int) -> Iterator[Probe]:
    """The rows of the operation's covering array, each with a seed of its own."""
    for number, mix in enumerate(covering_of(op.require_checks())):
        yield mix_probe(op, COMBINATIONS, replace(mix, seed=1000 * seed + number))


def best_first(*probes: Iterable[Probe]) -> list[Probe]:
    """By what they may reveal for their work, so that a check which is cut short has seen the most."""
    return sorted(itertools.chain(*probes), key=lambda probe: probe.price)


def _is_just_past(size: int) -> bool:
    return (size - 1).bit_count() == 1


def _work(op: Operation, sizes: Sizes) -> float:
    checks = op.require_checks()
    return checks.work(checks.fit({**checks.smallest, **sizes}))


def _price(op: Operation, sizes: Sizes, worth: float) -> float:
    return (_ANY_CALL + _work(op, sizes)) / worth


def _as_call(given: Case | Call) -> Call:
    return given if isinstance(given, Call) else Call(given)
