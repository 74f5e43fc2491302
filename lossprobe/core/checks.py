"""What an operation declares, in its `checks.py`, so that its kernels can be checked and not only compared."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array
from .call import Call
from .case import Case, GivenForm, Sizes
from .measure import measure
from .supports import Outside, Supports
from .traits import CALL_TRAITS, Recipe, Trait
from .trial import Trial
from .verdict import Cause

_MOST_BASIC_WORK = 2**23
Run = Callable[[Recipe | Call], Trial]  # calls the kernel under test on one more input, and judges it


@dataclass(frozen=True)
class WrongModel:
    """A mistake that kernels make. It names a failure if the reference, altered by it, gives the kernel's answers."""

    cause: Cause
    sentence: str
    fits: Callable[[Trial], Any]
    settings: Mapping[str, Any] = field(default_factory=dict)  # for which such a kernel may be meant


def gradient_is(trial: Trial, altered: Array, factor: float = 1) -> bool:
    """Whether the kernel's gradient is `factor` times this one, within twice its budget."""
    part = trial.gradient
    budget = 2 * max(abs(factor), 1) * part.allowed
    return not measure(part.observed, factor * np.nan_to_num(altered), budget, part.spacing, part.scale).outside


@dataclass(frozen=True)
class Advice:
    """Something amiss with the user's own call, or the answer to a question that it often raises."""

    text: str
    cause: Cause | None = None  # a kernel may refuse the call, if it is right without the traits of this cause
    amiss: bool = True


@dataclass(frozen=True, eq=False)
class Checks:
    """How to build an operation's inputs, which of them to probe, and how to name what goes wrong.

    Only the first five are required.
    """

    case: type[Case]
    # The low-loss input of a recipe. It makes the traits that have no `add`; the others are put in afterwards.
    build: Callable[[Recipe, Supports], Case]
    smallest: Sizes  # the sizes of a plain input, with the batch first
    largest: Sizes  # on each axis, for the probes of one size at a time
    named: Mapping[str, Sequence[Recipe]]  # probes by group. The group "basic" is part of every check

    traits: tuple[Trait, ...] = ()  # of several that a failure needs, the first names its cause
    # The traits on which the standard kernel is wrong too, each with the kinds of input, such as "logits", for which.
    hazards: Mapping[Trait, tuple[str, ...]] = field(default_factory=dict)
    settings: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # the values to probe, the plain one first
    fit: Callable[[Recipe, Supports], Recipe] = lambda recipe, supports: recipe  # makes its sizes go together
    work: Callable[[Sizes], float] = lambda sizes: math.prod(sizes.values())  # about how long a call takes

    # The covering array meets these sizes, `settings` and `crossed` in pairs, up to `most_work` for one probe.
    bands: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    crossed: tuple[tuple[Trait, ...], ...] = ()  # an input has at most one trait of each tuple
    rare: tuple[Trait, ...] = ()  # those of `crossed` that meet only cheap sizes, and are in no triple
    most_work: float = 1e6
    repeatable: Sizes | None = None  # of the case whose copies pass 2**31; odd, so that no offset wraps onto its like

    wrong_models: Callable[[Sequence[Trial], Run], Iterable[WrongModel]] = lambda trials, run: ()
    other_variant: Callable[[Sequence[Trial]], dict[str, Any]] = lambda trials: {}  # settings that fit them all
    telling: Recipe = Recipe({})  # sizes and traits at which the wrong models differ from each other
    passes: tuple[Callable[[Any], Iterator[Case]], ...] = ()  # each yields simpler cases, for shrinking
    plain: Callable[..., tuple[object, ...]] | None = None  # self-contained: sizes and a seed -> a case's arguments

    twin: Callable[[Any], Case] | None = None  # a user's case, with scores on which a small error shows
    # From a case, and if there is a kernel, the choices of its signature and its trial on that case.
    advice: Callable[..., list[Advice]] = lambda case, choices=None, trial=None: []
    forms: Mapping[str, str] = field(default_factory=dict)  # of the gradient, in words, if there are several
    script: Callable[[Trial], str] | None = None  # a reproducer's lines that derive what the expectations name
    not_covered: tuple[str, ...] = ()

    @property
    def all_traits(self) -> tuple[Trait, ...]:
        """With those that every operation has."""
        return *CALL_TRAITS, *self.traits

    @property
    def width(self) -> str:
        """The last axis of the scores, such as "classes". A model fixes it, as it does the settings."""
        return self.case.declared()[0].axes[-1]

    def inside(self, recipe: Recipe, supports: Supports) -> Recipe:
        """The nearest recipe that `supports` allows, with only the traits that it can have. It may raise `Outside`."""
        sizes = {axis: supports.nearest(axis, recipe.sizes.get(axis, size)) for axis, size in self.smallest.items()}
        settings = {name: values[0] for name, values in self.settings.items()} | dict(recipe.settings)
        for name, values in supports.without(sizes).allowed.items():
            if name not in settings or settings[name] not in values:
                settings[name] = values[0]
        recipe = self.fit(replace(recipe, sizes=sizes, settings=settings), supports)
        recipe = recipe.without(*(each for each in recipe.traits if not supports.allows_reduction(each.reduction)))
        impossible = [
            each for each in recipe.traits if each.samples > recipe.batch or not each.applies(recipe.settings)
        ]
        return recipe.without(*impossible)

    def make(self, recipe: Recipe, supports: Supports) -> Call:
        """The call for a recipe that is `inside` these supports."""
        call, rng = Call(self.build(recipe, supports).given_as(GivenForm())), np.random.default_rng([recipe.seed, 1])
        for trait in recipe.traits:
            if trait.add:
                call = trait.add(call, rng)
        return call

    def domain_of(self, case: Case, fixed: Supports, axes: Sequence[str]) -> Supports:
        """`fixed`, with a case's settings and its sizes on these axes, as far as the basic probes can take them.

        A kernel may be built for those although nobody declared that.
        """
        for values in ({axis: case.sizes[axis] for axis in axes} | case.settings, case.settings):
            with contextlib.suppress(Outside):  # as with a single class
                recipe = self.inside(self.named["basic"][0], domain := Supports.at(values) | fixed)
                if self.work(recipe.sizes) <= max(_MOST_BASIC_WORK, self.work(case.sizes)):
                    return domain
        return fixed


def one_each(*traits: Trait, at: Sequence[Sizes], beside: tuple[Trait, ...] = ()) -> list[Recipe]:
    """A recipe for each trait at each of these sizes."""
    return [Recipe(sizes, (*beside, trait)) for sizes in at for trait in traits]
