"""Inputs that are made to order: any sizes, with any traits. Probes combine them, and experiments take them apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from .call import Call
from .case import Sizes, reaches
from .layouts import VIEWS, Layout
from .verdict import Cause
from .words import counted


@dataclass(frozen=True, eq=False)
class Trait:
    """Something that an input may have, whatever its sizes."""

    words: str
    cause: Cause | None = None  # of a fault that needs it
    shows_in: Callable[[Call], bool] | None = None  # tells it in a call that was not made to order
    needs: Sizes = field(default_factory=dict)  # the least sizes at which it can be made
    rare: bool = False  # it is paired only with sizes that cost little, and is in no triple
    milder: "Trait | None" = None  # one that comes with it, and may be all that a fault needs


@dataclass(frozen=True, eq=False)
class Factor:
    """Traits of which an input has at most one."""

    plain: str  # what it has otherwise
    traits: tuple[Trait, ...]
    setting: str = ""  # the one that it varies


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
        return Mix(sizes, tuple(trait for trait in self.traits if reaches(sizes, trait.needs)), self.seed)

    def without(self, *traits: Trait) -> "Mix":
        return replace(self, traits=tuple(trait for trait in self.traits if trait not in traits))

    @property
    def layout(self) -> Layout:
        return next((layout for layout, trait in VIEW_TRAITS.items() if trait in self), Layout.CONTIGUOUS)


@dataclass(frozen=True, eq=False)
class Mixer:
    """An operation's factors, and how to make an input of them."""

    sizes: Mapping[str, tuple[int, ...]]  # on each axis, one for each band in which a kernel may take another path
    factors: tuple[Factor, ...]
    make: Callable[[Mix], Call]
    most_work: float  # for one probe, in the units of `Checks.work`

    def like(self, call: Call) -> Mix:
        """The sizes of a call, and those of its traits that can be told."""
        shown = ([each for each in factor.traits if each.shows_in and each.shows_in(call)] for factor in self.factors)
        return Mix({}, tuple(traits[0] for traits in shown if traits)).at(call.case.sizes)

    def factor_of(self, trait: Trait) -> Factor:
        return next(factor for factor in self.factors if trait in factor.traits)


def _view(layout: Layout) -> Trait:
    usual = layout in (Layout.TRANSPOSED, Layout.OFFSET, Layout.TRIMMED)
    return Trait(layout.value, Cause.STRIDES, lambda call: call.layout is layout, rare=not usual)


VIEW_TRAITS = {layout: _view(layout) for layout in VIEWS}


def views(*layouts: Layout) -> Factor:
    """How the input lies in memory."""
    return Factor("a contiguous copy", tuple(VIEW_TRAITS[layout] for layout in layouts))
