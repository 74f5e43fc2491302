"""The sizes and settings that a kernel was built for, and moving a call inside them."""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .arrays import TooLarge
from .call import Call
from .case import Case, Sizes


class Outside(ValueError):
    """A call has no counterpart inside a domain."""


@dataclass(frozen=True)
class Domain:
    """For some sizes and settings, the values that are allowed: a range, or a tuple. The others are free."""

    allowed: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    turn: int | None = None  # picks a listed value in place of the nearest, so that many calls reach them all

    @staticmethod
    def at(values: Mapping[str, object]) -> "Domain":
        """Just these values."""
        return Domain({name: (value,) for name, value in values.items()})

    def __bool__(self) -> bool:
        return bool(self.allowed)

    def __contains__(self, name: object) -> bool:
        return name in self.allowed

    def __or__(self, other: "Domain") -> "Domain":
        """With the other's word on whatever it names."""
        return Domain({**self.allowed, **other.allowed})

    def without(self, names: Iterable[str]) -> "Domain":
        """With these set free."""
        return Domain({name: self.allowed[name] for name in self.allowed if name not in set(names)})

    @property
    def as_supports(self) -> str:
        """The argument of `check` that declares it."""

        def spelt(values: Sequence[Any]) -> object:
            return values if isinstance(values, range) else list(values) if values[1:] else values[0]

        return f"supports={ {name: spelt(values) for name, values in self.allowed.items()}!r}".replace("'", '"')

    def allows(self, name: str, value: object) -> bool:
        return name not in self.allowed or value in self.allowed[name]

    def fixes(self, name: str) -> bool:
        return len(self.allowed.get(name, ())) == 1

    @property
    def fixed(self) -> dict[str, Any]:
        """The value of each that has only one."""
        return {name: values[0] for name, values in self.allowed.items() if self.fixes(name)}

    def strays(self, case: Case) -> list[str]:
        """The sizes and settings in which a case is outside."""
        return [name for name, values in self.allowed.items() if not case.keeps_to(name, values)]

    def nearest(self, name: str, size: int, least: int = 0, most: float = math.inf) -> int:
        """The size itself if it is allowed and within these bounds, or else another that is."""
        values = self.allowed.get(name, range(2**31))
        values = values[bisect.bisect_left(values, least) : bisect.bisect_right(values, most)]
        if not values:
            raise Outside(f"no allowed value of {name} goes with the other sizes and settings")
        if size not in values and self.turn is not None and not isinstance(values, range):
            return values[self.turn % len(values)]
        return values[min(bisect.bisect_left(values, size), len(values) - 1)]

    def setting(self, name: str, value: Any) -> Any:
        """The value itself if it is allowed, or else another that is."""
        return value if self.allows(name, value) else self.allowed[name][(self.turn or 0) % len(self.allowed[name])]

    def snapped(self, sizes: Sizes) -> Sizes:
        return {axis: self.nearest(axis, size) for axis, size in sizes.items()}

    def moved(self, call: Call) -> Call:
        """The call with as little changed as brings it inside. It may raise `Outside` or `TooLarge`."""
        original, checks = call.case, call.case.operation.require_checks()
        if call.copies > 1 and original.batch_name in self:
            raise Outside(f"copies of a case would exceed the {original.batch_name} that the kernel supports")
        if not self.strays(original):
            return call
        batch = self.nearest(original.batch_name, original.batch_size, least=1)
        if batch != original.batch_size:
            may_grow(original, batch / original.batch_size)
            call = call.take([sample % original.batch_size for sample in range(batch)])
        if checks.conform:
            call = checks.conform(call, self)
        settings = call.case.settings
        if changes := {name: self.setting(name, settings[name]) for name in self.strays(call.case) if name in settings}:
            call = call.on(call.case.with_settings(changes))
        if strays := self.strays(call.case):
            raise Outside(f"its {strays[0]} cannot be brought inside the kernel's domain")
        return self._like(original, call)

    def _like(self, original: Case, call: Call) -> Call:
        """A plain case stays plain, so that a few lines still remake it. Copies stay as many elements in all."""
        case = call.case
        if original.plain_seed is not None:
            plain = case.operation.plain_case(case.sizes, original.plain_seed, case.dtype, case.settings)
            call = call if self.strays(plain) else call.on(plain)
        if call.copies == 1:
            return call
        return replace(call, copies=call.copies * original.values.size // call.case.values.size + 2)


def may_grow(case: Case, factor: float) -> None:
    """Sizes multiply: unchecked, more frames and more classes make gigabytes of a lattice of 1,000 labels."""
    if factor > 2 and case.values.size * factor > 2**23:
        raise TooLarge("this probe would grow too large at the sizes that the kernel takes")
