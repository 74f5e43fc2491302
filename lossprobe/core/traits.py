"""Traits, the recipes that probes are built from, and the traits that every operation has."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from .call import Call
from .case import Case, Sizes
from .layouts import Layout
from .trial import Trial
from .usage import Usage
from .verdict import Cause
from .words import counted


@dataclass(frozen=True, eq=False)
class Trait:
    """A property of an input other than its sizes, such as spare padding or a transposed view.

    A recipe lists the traits to build. The operation's `build` makes those that shape the whole input, and `add`
    puts the others into the finished call. A user's batch has no recipe, so `shows` and `remove` work on any call. A
    trait that lacks those two is dropped only by building the recipe again without it.
    """

    present: str  # ends the sentence "The loss is wrong with ..."
    absent: str  # ends the sentence "... and right with ..."
    cause: Cause | None = None  # of a fault that needs this trait
    _: KW_ONLY
    add: Callable[[Call, np.random.Generator], Call] | None = None
    shows: Callable[[Call], Any] = lambda call: False
    remove: Callable[[Call], Call] | None = None  # is given only a call that shows the trait
    samples: int = 1  # the smallest batch that can have it
    applies: Callable[[Mapping[str, Any]], Any] = lambda settings: True  # whether it can be built with these
    avoided_by: Mapping[str, Any] = field(default_factory=dict)  # the setting or the size that rules it out
    amount: Callable[[Trial], str] | None = None  # how much of it an input has, as in "the true loss is about 745"
    optional: bool = False  # a kernel may refuse it, as it is only a form of the input or has no finite answer
    usual: bool = False  # plain input has it too, so it stays in, and names a cause only if nothing else does
    reduction: str = ""  # that it asks the kernel for


@dataclass(frozen=True)
class Recipe:
    """The sizes, traits, settings and seed of one input."""

    sizes: Sizes
    traits: tuple[Trait, ...] = ()  # of a named probe, the last is the one that it is about
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0

    @staticmethod
    def like(case: Case) -> "Recipe":
        """A recipe with the sizes and settings of a case, and no traits."""
        return Recipe(case.sizes, (), {name: value for name, value in case.settings.items() if name not in case.sizes})

    def __contains__(self, trait: Trait) -> bool:
        return trait in self.traits

    def __str__(self) -> str:
        sizes = ", ".join(counted(size, axis) for axis, size in self.sizes.items())
        return "; ".join([sizes, *(trait.present for trait in self.traits)])

    @property
    def batch(self) -> int:
        """The number of samples, which is the first of the sizes."""
        return next(iter(self.sizes.values()))

    def at(self, values: Mapping[str, Any]) -> "Recipe":
        """Change some sizes or settings."""
        sizes = {axis: values.get(axis, size) for axis, size in self.sizes.items()}
        settings = {name: value for name, value in values.items() if name not in sizes}
        return replace(self, sizes=sizes, settings={**self.settings, **settings})

    def without(self, *traits: Trait) -> "Recipe":
        return replace(self, traits=tuple(trait for trait in self.traits if trait not in traits))


def without(call: Call, traits: Iterable[Trait]) -> Call:
    """The call with these traits taken out, as far as they show and can be."""
    for trait in traits:
        if trait.remove and trait.shows(call):
            with contextlib.suppress(ValueError):  # the case would be too large, or its sizes forbid that setting
                call = trait.remove(call)
    return call


def of_case(
    present: str,
    absent: str,
    cause: Cause | None = None,
    *,
    add: Callable[[Any, np.random.Generator], Case] | None = None,
    shows: Callable[[Any], Any] = lambda case: False,
    remove: Callable[[Any], Case] | None = None,
    **more: Any,
) -> Trait:
    """A trait of the tensors alone. Its functions take a case, and `shows` may return an array of flags."""
    return Trait(
        present,
        absent,
        cause,
        add=add and (lambda call, rng: call.on(add(call.case, rng))),  # type: ignore[arg-type]
        shows=lambda call: np.any(shows(call.case)),
        remove=remove and (lambda call: call.on(remove(call.case))),  # type: ignore[arg-type]
        **more,
    )


def of_call(present: str, absent: str, cause: Cause | None, name: str, value: object, **more: Any) -> Trait:
    """A trait of how the kernel is called: the field `name` of the `Call` has this value."""
    return Trait(
        present,
        absent,
        cause,
        add=lambda call, rng: replace(call, **{name: value}),  # type: ignore[arg-type]
        shows=lambda call: getattr(call, name) == value,
        remove=lambda call: replace(call, **{name: getattr(Call, name)}),
        **more,
    )


def other_than(name: str, value: object, present: str, absent: str, cause: Cause | None, usual: bool = False) -> Trait:
    """The trait that a setting does not have this value."""
    return of_case(
        present,
        absent,
        cause,
        shows=lambda case: not case.keeps_to(name, (value,)),
        remove=lambda case: case.with_settings({name: value}),
        avoided_by={name: value},
        usual=usual,
    )


def _usage(usage: Usage, cause: Cause | None, absent: str = Usage.ALONE.value, optional: bool = False) -> Trait:
    return of_call(usage.value, absent, cause, "usage", usage, optional=optional)


_VIEWS = {  # a report's words for each. The JSON keeps the layout's own value
    Layout.TRANSPOSED: "a transposed view",
    Layout.CLASSES_FIRST: "a view whose last axis has the largest stride",
    Layout.SLICED: "a slice of a wider tensor, as in `x[..., :n]`",
    Layout.OFFSET: "a slice of a wider tensor, as in `x[..., 1:]`",
    Layout.SHIFTED: "a contiguous view that has a storage offset",
    Layout.TRIMMED: "a slice out of a tensor that is larger on every axis",
    Layout.TRIMMED_TRANSPOSED: "a view that is both sliced and transposed",
    Layout.TARGETS_SLICED: "targets that are a slice of a wider tensor",
}
# The stride between samples is the one that is usually misread, so a view needs two of them.
VIEW = {
    layout: of_call(words, "a contiguous copy", Cause.STRIDES, "layout", layout, samples=2, optional=True)
    for layout, words in _VIEWS.items()
}
USUAL_VIEWS = VIEW[Layout.TRANSPOSED], VIEW[Layout.OFFSET], VIEW[Layout.TRIMMED]
OWN_STRIDES = of_case(
    "input that is not contiguous",
    "a contiguous copy",
    Cause.STRIDES,
    shows=lambda case: bool(case.strides),
    remove=Case.contiguous,
    optional=True,
)
SPARE = of_case(
    "padding beyond the longest sample",
    "that padding cut off",
    Cause.PADDING,
    shows=lambda case: case.trim() is not case,
    remove=lambda case: case.trim(),
    optional=True,
)
REPEATED = of_call(
    "32 identical calls, with junk left in freed memory", "a single call", Cause.NON_DETERMINISTIC, "repeats", 32
)
AFTER_ANOTHER = _usage(Usage.AFTER_ANOTHER, Cause.NON_DETERMINISTIC)
INTERLEAVED = _usage(Usage.INTERLEAVED, Cause.NON_DETERMINISTIC)
TWICE = _usage(Usage.TWICE, Cause.UPSTREAM_GRADIENT, "a single one", optional=True)
NO_GRADIENT = _usage(Usage.NO_GRADIENT, None, "one that does")


def _weighted(call: Call, rng: np.random.Generator) -> Call:
    """The weights differ, and the last is about 2. A reduced loss gets only the first, so that is never 0."""
    batch = call.case.batch_size
    weights = np.resize([2, -1, 0.5, 0, 1.5], batch)[::-1] * (1 + np.arange(batch) / 64)
    weights[0] = weights[0] or 3
    return replace(call, weights=tuple(weights.tolist()))


WEIGHTED = Trait(
    "an incoming gradient other than 1",
    "an incoming gradient of 1",
    Cause.UPSTREAM_GRADIENT,
    add=_weighted,
    shows=lambda call: call.weights is not None,
    remove=lambda call: replace(call, weights=None),
)
CALL_TRAITS = (OWN_STRIDES, *VIEW.values(), REPEATED, AFTER_ANOTHER, INTERLEAVED, TWICE, NO_GRADIENT, WEIGHTED)
