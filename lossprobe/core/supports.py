"""The sizes and settings that a kernel was built for."""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .case import Case

REDUCTIONS = "mean", "sum", "none"


class Outside(ValueError):
    """An input cannot be made at sizes and settings that the kernel supports."""


@dataclass(frozen=True)
class Supports:
    """The allowed values of some sizes and settings, each a range or a sorted tuple. The others are free."""

    allowed: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    reductions: tuple[str, ...] | None = None  # that the kernel can be asked for; None if nobody has said
    gradient: bool | None = None  # whether it has one; None if nobody has said
    model: str = ""  # whose sizes and settings these are, if any's

    @staticmethod
    def at(values: Mapping[str, object]) -> "Supports":
        """Allow one value of each."""
        return Supports({name: (value,) for name, value in values.items()})

    def __bool__(self) -> bool:
        """Whether it names any size, setting or reduction."""
        return bool(self.allowed) or self.reductions is not None

    def __contains__(self, name: object) -> bool:
        return name in self.allowed

    def __or__(self, other: "Supports") -> "Supports":
        """Merge the two; `other` wins on a size, a setting or the reductions, if both name them."""
        reductions = self.reductions if other.reductions is None else other.reductions
        return replace(self, allowed={**self.allowed, **other.allowed}, reductions=reductions)

    def without(self, names: Iterable[str]) -> "Supports":
        """Only its sizes and settings, but for these."""
        free = set(names)
        return Supports({name: values for name, values in self.allowed.items() if name not in free})

    @property
    def as_supports(self) -> str:
        """The argument of `check` that declares it, as it is typed in Python."""

        def spelt(values: Sequence[Any]) -> object:
            return values if isinstance(values, range) else list(values) if values[1:] else values[0]

        named = {name: spelt(values) for name, values in self.allowed.items()}
        if self.reductions is not None:
            named["reduction"] = sorted(self.reductions)
        if self.gradient is not None:
            named["gradient"] = self.gradient
        return f"supports={named!r}".replace("'", '"')

    def allows(self, name: str, value: object) -> bool:
        return name not in self.allowed or value in self.allowed[name]

    def allows_reduction(self, reduction: str) -> bool:
        """A call that asks for none, with "", is always allowed."""
        return self.reductions is None or reduction in ("", *self.reductions)

    @property
    def fixed(self) -> dict[str, Any]:
        """The value of each size or setting that has only one."""
        return {name: values[0] for name, values in self.allowed.items() if len(values) == 1}

    def strays(self, case: Case) -> list[str]:
        """The names of the sizes and settings in which a case lies outside."""
        return [name for name, values in self.allowed.items() if not case.keeps_to(name, values)]

    def nearest(self, name: str, size: int, least: int = 0, most: float = math.inf) -> int:
        """The first allowed size from `size` up, or else the largest, within these bounds."""
        values = self.allowed.get(name, range(2**31))
        values = values[bisect.bisect_left(values, least) : bisect.bisect_right(values, most)]
        if not values:
            raise Outside(f"no allowed value of {name} goes with the other sizes and settings")
        return values[min(bisect.bisect_left(values, size), len(values) - 1)]

    def shortest(self, name: str) -> int:
        """The least length that a sample may have. A range bounds every sample, and a list only the longest."""
        return getattr(self.allowed.get(name), "start", 0)
