"""A covering array: few mixes, in which every two levels meet, and every three that are not sizes.

The libraries for this minimise the number of rows. Here one row can cost ten thousand times as much as another, so
each is built around one combination that is still open, at sizes little above the cheapest that it allows.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from .case import Sizes
from .checks import Checks
from .mixes import Factor, Mix, Mixer, Trait

Level = tuple[str, int] | Trait | Factor  # an axis at a size, a trait, or a factor that is left plain
Combination = frozenset[Level]
_RARE_SHARE = 10  # a rare trait meets only the sizes that take this many times less than the most work


def levels_of(mix: Mix, mixer: Mixer) -> list[Level]:
    """One for each axis and each factor."""
    chosen = [next((trait for trait in factor.traits if trait in mix), factor) for factor in mixer.crossed]
    return [*mix.sizes.items(), *chosen]


def combinations_in(levels: list[Level]) -> set[Combination]:
    """The pairs among these levels, and the triples among the cheap ones."""
    triples = itertools.combinations(filter(_is_cheap, levels), 3)
    return set(map(frozenset, itertools.chain(itertools.combinations(levels, 2), triples)))


def _is_cheap(level: Level) -> bool:
    return isinstance(level, Factor) or (isinstance(level, Trait) and not level.rare)


@cache
def covering(mixer: Mixer, fit: Callable[[Sizes], Sizes], work: Callable[[Sizes], float]) -> list[Mix]:
    """The same on every machine. It leaves out the combinations that cannot be made, or would take too much work."""
    every = (dict(zip(mixer.sizes, sizes)) for sizes in itertools.product(*mixer.sizes.values()))
    shapes = sorted((each for each in every if fit(each) == each and work(each) <= mixer.most_work), key=work)
    builder = _Builder(mixer, shapes, list(map(work, shapes)))
    return [builder.row(wanted) for wanted in builder.dearest_first if wanted in builder.open]


def covering_of(checks: Checks) -> list[Mix]:
    """An operation's; none if it has no mixer."""
    return covering(checks.mixer, checks.fit, checks.work) if checks.mixer else []


class _Builder:
    """A set of shapes is a bit mask over `shapes`, which are in the order of their work."""

    def __init__(self, mixer: Mixer, shapes: list[Sizes], works: list[float]) -> None:
        self.mixer, self.shapes, self.works = mixer, shapes, works
        self.columns: list[list[Level]] = [[(axis, size) for size in sizes] for axis, sizes in mixer.sizes.items()]
        self.columns += [[factor, *factor.traits] for factor in mixer.crossed]
        self.allowing: Mapping[Level, int] = {
            level: sum(1 << number for number in range(len(shapes)) if self._allows(number, level))
            for level in itertools.chain(*self.columns)
        }
        possible = [each for each in self._combinations() if self._shapes_for(each)]
        self.dearest_first = sorted(possible, key=lambda each: -works[_lowest_bit(self._shapes_for(each))])
        self.open = set(possible)
        self.open_with = collections.Counter(level for each in possible for level in each)

    def _allows(self, number: int, level: Level) -> bool:
        if isinstance(level, Trait):
            affordable = not level.rare or self.works[number] <= self.mixer.most_work / _RARE_SHARE
            return affordable and level.fits(self.shapes[number])
        return isinstance(level, Factor) or self.shapes[number][level[0]] == level[1]

    def _combinations(self) -> Iterator[Combination]:
        cheap = [list(filter(_is_cheap, column)) for column in self.columns]
        for columns in (*itertools.combinations(self.columns, 2), *itertools.combinations(cheap, 3)):
            yield from map(frozenset, itertools.product(*columns))

    def _shapes_for(self, levels: Combination) -> int:
        mask = -1
        for level in levels:
            mask &= self.allowing[level]
        return mask

    def row(self, wanted: Combination) -> Mix:
        """A mix that holds this combination, and as many other open ones as a greedy choice finds."""
        number = max(self._nearly_cheapest(wanted), key=self._promise)
        levels: list[Level] = [*self.shapes[number].items()]
        levels += [level for column in self.columns for level in column if level in wanted and level not in levels]
        for column in self.columns:
            if not any(level in levels for level in column):
                allowed = [level for level in column if self.allowing[level] >> number & 1]
                levels.append(max(allowed, key=lambda level: (self._gain(level, levels), self.open_with[level])))
        for closed in combinations_in(levels) & self.open:
            self.open.remove(closed)
            self.open_with.subtract(closed)
        traits = (trait for factor in self.mixer.factors for trait in factor.traits if trait in levels)
        return Mix(self.shapes[number], tuple(traits))

    def _nearly_cheapest(self, wanted: Combination) -> Iterator[int]:
        """A little more work is worth it, if it saves a call."""
        mask = self._shapes_for(wanted)
        most = 1.3 * self.works[_lowest_bit(mask)] + self.mixer.most_work / 100
        while mask and self.works[number := _lowest_bit(mask)] <= most:
            yield number
            mask &= mask - 1

    def _promise(self, number: int) -> int:
        sizes: list[Level] = [*self.shapes[number].items()]
        pairs = sum(frozenset(pair) in self.open for pair in itertools.combinations(sizes, 2))
        return 10 * pairs + sum(self.open_with[size] for size in sizes)

    def _gain(self, level: Level, chosen: list[Level]) -> int:
        """A pair counts for more than a triple, since it may need a costly shape."""
        pairs = sum(frozenset((level, other)) in self.open for other in chosen)
        others = itertools.combinations(filter(_is_cheap, chosen), 2)
        return 5 * pairs + sum(frozenset((level, *two)) in self.open for two in others)


def _lowest_bit(mask: int) -> int:
    return (mask & -mask).bit_length() - 1
