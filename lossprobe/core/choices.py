"""The ways in which an operation's kernels usually differ in signature."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .case import plain_name
from .kernel import Kernel
from .result import Item
from .signature import Buffer, Returns, Step
from .verdict import Cause


@dataclass(frozen=True)
class Choice:
    """One value of one keyword of `adapt`."""

    keyword: str
    value: str
    words: str
    steps: tuple[Step, ...] = ()  # what it takes to call such a kernel
    convention: Cause | None = None  # by which the judge knows such a kernel, on scores that are not normalised
    lookalike: Step | None = None  # the memory that those steps give, in the documented shape
    named: tuple[str, ...] = ()  # parts of a parameter's name that speak for it
    after: Kernel | None = None  # turns what such a kernel returns into what is documented, inside the autograd graph


@dataclass(frozen=True)
class Choices:
    """What `adapt` accepts, and what `check` tries. With none, a kernel must have the documented signature."""

    forms: tuple[Choice, ...] = ()  # for each keyword, the documented one first
    integers: tuple[str, str] = ("int32", "int64")  # the documented type first
    returns: tuple[Returns, ...] = ()
    buffers: tuple[Buffer, ...] = ()  # the output parameters that a kernel may have, in their usual order
    # What the things that a kernel returned may be, the likeliest reading first.
    guess_returns: Callable[[Any, tuple[Item, ...]], Iterable[tuple[str | None, ...]]] = lambda case, items: ()
    built_in: Mapping[str, tuple[object, ...]] = field(default_factory=dict)  # the usual values of each setting
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # where a module keeps a size
    last_resorts: tuple[Mapping[str, object], ...] = ()  # sizes and variants without which some kernels do not run

    def named_by(self, name: str) -> dict[str, str]:
        """The keywords and values that a parameter or a key of this name speaks for."""
        return {each.keyword: each.value for each in self.forms if any(part in plain_name(name) for part in each.named)}

    def of(self, keyword: str) -> list[Choice]:
        return [choice for choice in self.forms if choice.keyword == keyword]

    @property
    def documented(self) -> dict[str, str]:
        return {choice.keyword: self.of(choice.keyword)[0].value for choice in self.forms}

    def chosen(self, values: Mapping[str, str]) -> list[Choice]:
        """In the order in which their steps are taken."""
        return [choice for choice in self.forms if values.get(choice.keyword) == choice.value]
