"""Which inputs a check runs, and in which order.

The probes are seeded, and are built at the nearest sizes that `supports` allows. A probe is left out if the size or
trait that it tests has no place there. Three basic probes run first, then the cheap and telling probes, and hazards
last, so that a check that is cut short has found the most that it could. The groups are:

- Each trait alone on a small batch, and each setting, such as the blank first, last and in the middle.
- One axis at a time, at each power of two n and at n + 1 while that is cheap, and then at one size of at least 2,049
  (for k, 65).
- Combinations of sizes and traits, from covering.py.
- Calls as in a training loop: with another batch just before, or between the forward and the backward pass, and under
  `torch.no_grad()`. Also the same call 32 times on dirty memory.
- Biases, groups and caps, for a router that declares them.
- High losses over up to 1,000 frames, and batches of over 2**24 elements.
- Each combination of the declared values, with only the two ends of a range of over 16 values. Of over 64 combinations,
  each value is tried once, and then 64 of the combinations.

A trait is put in many places of one probe. The last sample and every third sample have it, repeated labels sit at the
edges of likely blocks and at the end, and a router's winners move on by one expert from row to row.
"""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from ..core.call import Call
from ..core.checks import Checks
from ..core.supports import Outside, Supports
from ..core.traits import REPEATED, Recipe, Trait
from .covering import covering

COMBINATIONS, SIZES, DECLARED = "combinations", "sizes: ", "declared domain"
QUICK_PROBES = 50
_QUICK_SIZE, _QUICK_WIDTH = 257, 1025  # on any axis; and on the last of the scores, which kernels do not loop over
# In the units of `Checks.work`: what any call costs, and the most for a small probe.
_ANY_CALL, _SMALL = 20_000, 150_000
_EDGES = {2**power + step for power in range(2, 19) for step in (0, 1)} | {
    3,
    6,
    7,
    12,
    24,
    31,
    48,
    96,
    127,
    192,
    384,
    1000,
}
_LONG_RANGE, _MOST_DECLARED = 16, 64

Candidate = tuple[str, Recipe, float]  # a group, an input, and about how likely that is to find a fault


class Role(Enum):
    """What a probe's outcome means for the verdict."""

    BASIC = auto()  # small and plain, and part of every check
    ORDINARY = auto()
    HAZARD = auto()  # the standard kernel is wrong on it too, so its failure counts only under `strict`
    OWN = auto()  # the user's batch, whose failure always counts
    TWIN = auto()  # the same shapes, with scores on which a small error shows


@dataclass(frozen=True, eq=False)
class Probe:
    """One input of a check. A recipe is built only when its turn comes."""

    group: str
    name: str
    source: Recipe | Call
    role: Role = Role.ORDINARY
    requested: bool = False  # the user asked for it, so it may not be left out
    again: bool = False  # it is in a recheck, since it failed before

    @property
    def traits(self) -> tuple[Trait, ...]:
        """Those of its recipe, if it has one."""
        return self.source.traits if isinstance(self.source, Recipe) else ()


def basic_probes(checks: Checks, domains: Sequence[Supports], seed: int) -> list[Probe]:
    """The few that every check has. They take the domains in turn."""
    recipes = map(checks.inside, checks.named["basic"], itertools.cycle(domains))
    return [Probe("basic", str(recipe), replace(recipe, seed=seed), Role.BASIC) for recipe in recipes]


def further_probes(
    checks: Checks, domain: Supports, declared: Supports, input_kind: str, seed: int, quick: bool, strict: bool
) -> list[Probe]:
    """All the others, inside the domain. Those that find the most for their cost come first, and hazards last.

    input_kind: what the kernel takes, such as "logits", which decides what is a hazard for it.
    quick: only the first small ones, and hazards only if they count.
    """
    plain = checks.inside(Recipe({}), domain)
    candidates = itertools.chain(
        _one_setting_at_a_time(checks, domain),
        _one_size_at_a_time(checks, domain, plain),
        _named(checks, declared),
        _combinations(checks, declared),
        ((DECLARED, recipe, 5) for recipe in corners(checks, declared, seed)),
    )
    prices: dict[Probe, float] = {}
    made = set()
    for number, (group, wanted, worth) in enumerate(candidates):
        with contextlib.suppress(Outside):
            recipe = checks.inside(replace(wanted, seed=1000 * seed + number), domain)
            work, key = checks.work(recipe.sizes), (*recipe.sizes.values(), recipe.traits, repr(recipe.settings))
            # A domain may have made it far costlier than it was meant to be.
            most = max(checks.work(checks.smallest | wanted.sizes), 2 * checks.most_work, 16 * checks.work(plain.sizes))
            lost_its_point = group != COMBINATIONS and wanted.traits[-1:] != recipe.traits[-1:]
            if key in made or lost_its_point or work > most:
                continue
            made.add(key)
            is_hazard = any(input_kind in checks.hazards.get(trait, ()) for trait in recipe.traits)
            probe = Probe(group, name_of(group, recipe, plain), recipe, Role.HAZARD if is_hazard else Role.ORDINARY)
            if not quick or (_is_small(checks, recipe, plain) and (strict or not is_hazard)):
                prices[probe] = (_ANY_CALL + work) / worth
    chosen = sorted(prices, key=prices.__getitem__)[: QUICK_PROBES - len(checks.named["basic"]) if quick else None]
    return sorted(
        chosen, key=lambda each: (each.role is Role.HAZARD, prices[each] * (1 + 7 * (REPEATED in each.traits)))
    )


def name_of(group: str, recipe: Recipe, plain: Recipe) -> str:
    """Its sizes and traits, and the settings that are not plain. A probe of one size is named for that."""
    if (axis := group.removeprefix(SIZES)) in recipe.sizes:
        return f"{axis} = {recipe.sizes[axis]:,}"
    settings = [f"{name} = {value}" for name, value in recipe.settings.items() if value != plain.settings.get(name)]
    return "; ".join([str(recipe), *settings])


def _is_small(checks: Checks, recipe: Recipe, plain: Recipe) -> bool:
    """Whether even an interpreter is soon done with it. What the domain forces on every probe does not count."""
    limits = dict.fromkeys(recipe.sizes, _QUICK_SIZE) | {checks.width: _QUICK_WIDTH}
    short = all(size <= max(limits[axis], plain.sizes[axis]) for axis, size in recipe.sizes.items())
    return short and checks.work(recipe.sizes) <= max(_SMALL, 16 * checks.work(plain.sizes))


def _one_setting_at_a_time(checks: Checks, domain: Supports) -> Iterator[Candidate]:
    """The first basic input at each allowed value of each setting but the plain one."""
    for name, (_, *others) in checks.settings.items():
        for value in (each for each in others if domain.allows(name, each)):
            yield f"other values of {name}", checks.named["basic"][0].at({name: value}), 100


def _one_size_at_a_time(checks: Checks, domain: Supports, plain: Recipe) -> Iterator[Candidate]:
    """The plain input with one axis at each power of two n and at n + 1, and at a few other sizes.

    A size just past a power of two shows any threshold below it, so the largest that is small is worth the most,
    and of the costly sizes only the very largest is tried.
    """
    for axis, largest in checks.largest.items():
        recipes: dict[int, tuple[Recipe, int]] = {}  # with their worth, by size
        for size in sorted(size for size in _EDGES if checks.smallest[axis] < size <= largest):
            with contextlib.suppress(Outside):
                recipe = checks.inside(plain.at({axis: size}), domain)
                if checks.work(recipe.sizes) <= _SMALL or size == largest:
                    worth = 3 if (size - 1).bit_count() == 1 else 1
                    recipes[recipe.sizes[axis]] = recipe, max(worth, recipes.get(recipe.sizes[axis], (0, 0))[1])
        recipes.pop(plain.sizes[axis], None)
        best = max(
            (size for size, (each, worth) in recipes.items() if worth > 1 and _is_small(checks, each, plain)), default=0
        )
        yield from ((SIZES + axis, recipe, 100 if size == best else worth) for size, (recipe, worth) in recipes.items())


def _named(checks: Checks, declared: Supports) -> Iterator[Candidate]:
    """The operation's own list, for the last value of each declared variant, and then for each other value."""
    columns = {
        name: _ends(values) for name, values in declared.without([*checks.smallest, *checks.settings]).allowed.items()
    }
    last = {name: values[-1] for name, values in columns.items()}
    for variant in [last, *(last | {name: value} for name, values in columns.items() for value in values[:-1])]:
        for group, recipes in checks.named.items():
            yield from ((group, each.at(variant), 10 if variant is last else 4) for each in recipes if group != "basic")


def _combinations(checks: Checks, declared: Supports) -> Iterator[Candidate]:
    """The rows of the covering array. They take the declared values of the other settings at random."""
    rng, variants = random.Random(0), declared.without([*checks.smallest, *checks.settings]).allowed
    for recipe in covering(checks):
        yield COMBINATIONS, recipe.at({name: rng.choice(values) for name, values in variants.items()}), 5


def corners(checks: Checks, declared: Supports, seed: int = 0) -> Iterator[Recipe]:
    """A plain input at each combination of the declared values. Of many, each value once and then a sample."""
    columns = [_ends(values) for values in declared.allowed.values()]
    combinations = list(itertools.islice(itertools.product(*columns), 100_000)) if columns else []
    if len(combinations) > _MOST_DECLARED:
        first = combinations[0]
        singles = [(*first[:at], value, *first[at + 1 :]) for at, column in enumerate(columns) for value in column]
        combinations = [*singles, *random.Random(seed).sample(combinations, _MOST_DECLARED), combinations[-1]]
    three_samples = Recipe(checks.smallest | {next(iter(checks.smallest)): 3})
    for combination in combinations:
        yield three_samples.at(dict(zip(declared.allowed, combination)))


def _ends(values: Sequence[Any]) -> Sequence[Any]:
    """Of a long range only the ends, since the probes of each size cover its inside."""
    return (values[0], values[-1]) if isinstance(values, range) and len(values) > _LONG_RANGE else values
