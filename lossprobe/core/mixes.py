"""Inputs that are made to order: any sizes, with any traits. Probes combine them, and experiments take them apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from .call import Call
from .case import Sizes
from .layouts import VIEWS, Layout
from .usage import Usage
from .verdict import Cause
from .words import counted


@dataclass(frozen=True, eq=False)
class Trait:
    """Something that an input may have, whatever its sizes."""

    words: str
    cause: Cause | None = None  # of a fault that needs it
    shows_in: Callable[[Call], bool] | None = None  # tells it in a call that was not made to order
    samples: int = 1  # the fewest with which it can be made
    rare: bool = False  # it is paired only with sizes that cost little, and is in no triple
    milder: tuple["Trait", ...] = ()  # those that come with it, and may be all that a fault needs

    def fits(self, sizes: Sizes) -> bool:
        """The batch is the first of any sizes."""
        return next(iter(sizes.values())) >= self.samples


@dataclass(frozen=True, eq=False)
class Factor:
    """Traits of which an input has at most one."""

    plain: str  # what it has otherwise
    traits: tuple[Trait, ...]
    setting: str = ""  # the one that it varies
    crossed: bool = True  # with the others, in the covering array


@dataclass(frozen=True)
class Mix:
    """The order for one input."""

    sizes: Sizes
    traits: tuple[Trait, ...] = ()
    seed: int = 0

    def __contains__(self, trait: Trait) -> bool:
        return trait in self.traits

    def __str__(self) -> str:
        sizes = ", ".join(counted(size, axis) for axis, size in self.sizes.items())
        return "; ".join([sizes, *(trait.words for trait in self.traits)])

    def at(self, sizes: Sizes) -> "Mix":
        """With the traits that can be made at these sizes."""
        return Mix(sizes, tuple(trait for trait in self.traits if trait.fits(sizes)), self.seed)

    def without(self, *traits: Trait) -> "Mix":
        return replace(self, traits=tuple(trait for trait in self.traits if trait not in traits))

    @property
    def layout(self) -> Layout:
        return next((layout for layout, trait in VIEW_TRAITS.items() if trait in self), Layout.CONTIGUOUS)

    @property
    def usage(self) -> Usage:
        return next((usage for usage, trait in USAGE_TRAITS.items() if trait in self), Usage.ALONE)


@dataclass(frozen=True, eq=False)
class Mixer:
    """An operation's factors, and how to make an input of them."""

    sizes: Mapping[str, tuple[int, ...]]  # on each axis, one for each band in which a kernel may take another path
    factors: tuple[Factor, ...]
    make: Callable[[Mix], Call]
    most_work: float  # for one probe, in the units of `Checks.work`

    @property
    def crossed(self) -> list[Factor]:
        return [factor for factor in self.factors if factor.crossed]

    def like(self, call: Call) -> Mix:
        """The sizes of a call, and those of its traits that can be told."""
        shown = ([each for each in factor.traits if each.shows_in and each.shows_in(call)] for factor in self.factors)
        return Mix({}, tuple(traits[0] for traits in shown if traits)).at(call.case.sizes)

    def having(self, mix: Mix, trait: Trait) -> Mix:
        """With this trait, in place of any other of its factor."""
        return replace(mix, traits=(*mix.without(*self.factor_of(trait).traits).traits, trait))

    def factor_of(self, trait: Trait) -> Factor:
        return next(factor for factor in self.factors if trait in factor.traits)


def _view(layout: Layout) -> Trait:
    usual = layout in (Layout.TRANSPOSED, Layout.OFFSET, Layout.TRIMMED)
    samples = 1 if layout is Layout.SHIFTED else 2  # the stride between samples is the one that is misread
    return Trait(layout.value, Cause.STRIDES, lambda call: call.layout is layout, samples, rare=not usual)


VIEW_TRAITS = {layout: _view(layout) for layout in VIEWS}


def views(*layouts: Layout) -> Factor:
    """How the input lies in memory."""
    return Factor("a contiguous copy", tuple(VIEW_TRAITS[layout] for layout in layouts))


def _used(usage: Usage) -> Trait:
    cause = None if usage is Usage.NO_GRADIENT else Cause.NON_DETERMINISTIC
    return Trait(usage.value, cause, lambda call: call.usage is usage)


USAGE_TRAITS = {usage: _used(usage) for usage in (Usage.AFTER_ANOTHER, Usage.INTERLEAVED, Usage.NO_GRADIENT)}
# Each costs a second call, or the gradient that the other traits are judged by. So they have probes of their own.
USAGES = Factor("an ordinary call", tuple(USAGE_TRAITS.values()), crossed=False)
