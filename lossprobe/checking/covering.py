"""A covering array: few recipes, in which every two sizes, settings or traits meet, and every three but the sizes.

The libraries for this minimise the number of rows. Here one row can cost ten thousand times as much as another, so
each is built around one combination that is still open, at sizes little above the cheapest that it allows.
Of the costly pairs of sizes, only the largest are kept.

So every size is tried with every trait, and every three traits are tried together. The largest costly pairs are enough
to show any threshold below them, and the costliest pairs of all are left out. The rarer views and kinds of score are
tried only in pairs, at cheap sizes.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from ..core.checks import Checks
from ..core.supports import Supports
from ..core.traits import Recipe, Trait

# A size or a setting with its value; or the number of a tuple in `Checks.crossed`, with one of its traits or None.
Level = tuple[str | int, Any]
Combination = frozenset[Level]
_CHEAP_SHARE = 20  # sizes are cheap if they take this many times less than the most work


@cache
def covering(checks: Checks) -> list[Recipe]:
    """The same on every machine. It leaves out the combinations that cannot be made, or would take too much work."""
    if not checks.bands:
        return []
    builder = _Builder(checks)
    return [builder.row(wanted) for wanted in builder.dearest_first if wanted in builder.open]


class _Builder:
    """Chooses rows greedily. A set of shapes is a bit mask over `shapes`, which are in the order of their work."""

    def __init__(self, checks: Checks) -> None:
        self.checks = checks
        every = (dict(zip(checks.bands, sizes)) for sizes in itertools.product(*checks.bands.values()))
        affordable = (sizes for sizes in every if checks.work(sizes) <= checks.most_work)
        fitting = (sizes for sizes in affordable if checks.inside(Recipe(sizes), Supports()).sizes == sizes)
        self.shapes = sorted(fitting, key=checks.work)
        self.works = list(map(checks.work, self.shapes))

        values: dict[Any, tuple[Any, ...]] = {**checks.bands, **checks.settings}
        values |= {number: (None, *traits) for number, traits in enumerate(checks.crossed)}
        self.columns = [[(name, value) for value in column] for name, column in values.items()]
        self.allowing = {
            level: sum(1 << number for number in range(len(self.shapes)) if self._allows(number, level))
            for level in itertools.chain(*self.columns)
        }
        cheap = [self._cheap(column) for column in self.columns]
        meeting = *itertools.combinations(self.columns, 2), *itertools.combinations(cheap, 3)
        wanted = (frozenset(levels) for columns in meeting for levels in itertools.product(*columns))
        possible = [each for each in wanted if self._shapes_for(each) and not self._is_implied(each)]
        self.dearest_first = sorted(possible, key=lambda each: -self.works[_lowest_bit(self._shapes_for(each))])
        self.open = set(possible)
        self.open_with = collections.Counter(level for each in possible for level in each)

    def _cheap(self, levels: Iterable[Level]) -> list[Level]:
        """Those that meet in triples."""
        return [level for level in levels if level[0] not in self.checks.bands and level[1] not in self.checks.rare]

    def _allows(self, number: int, level: Level) -> bool:
        name, value = level
        if isinstance(value, Trait):
            affordable = value not in self.checks.rare or self.works[number] <= self.checks.most_work / _CHEAP_SHARE
            return affordable and value.samples <= Recipe(self.shapes[number]).batch
        return self.shapes[number].get(str(name), value) == value

    def _is_implied(self, levels: Combination) -> bool:
        """Whether it is a costly pair of sizes, and a larger pair is tried, which shows any threshold below it."""
        is_cheap = self.works[_lowest_bit(self._shapes_for(levels))] <= self.checks.most_work / _CHEAP_SHARE
        if is_cheap or not all(name in self.checks.bands for name, _ in levels):
            return False
        larger = ([(axis, each) for each in self.checks.bands[str(axis)] if each >= size] for axis, size in levels)
        return any(self._shapes_for(pair) for pair in map(frozenset, itertools.product(*larger)) if pair != levels)

    def _shapes_for(self, levels: Combination) -> int:
        mask = -1
        for level in levels:
            mask &= self.allowing[level]
        return mask

    def row(self, wanted: Combination) -> Recipe:
        """A recipe that holds this combination, and as many other open ones as a greedy choice finds."""
        number = max(self._nearly_cheapest(wanted), key=self._open_at_shape)
        chosen: dict[Any, Any] = self.shapes[number] | dict(sorted(wanted, key=lambda level: str(level[0])))  # type: ignore[operator]
        for column in self.columns:
            if column[0][0] not in chosen:
                allowed = [level for level in column if self.allowing[level] >> number & 1]
                chosen.update([max(allowed, key=lambda level: (self._gain(level, chosen), self.open_with[level]))])
        met = *itertools.combinations(chosen.items(), 2), *itertools.combinations(self._cheap(chosen.items()), 3)
        for closed in set(map(frozenset, met)) & self.open:
            self.open.remove(closed)
            self.open_with.subtract(closed)
        traits = tuple(filter(None, (chosen[column] for column in range(len(self.checks.crossed)))))
        return Recipe(self.shapes[number], traits, {name: chosen[name] for name in self.checks.settings})

    def _nearly_cheapest(self, wanted: Combination) -> Iterator[int]:
        """The shapes to choose from. A little more work is worth it, if it saves a call."""
        mask = self._shapes_for(wanted)
        most = 1.3 * self.works[_lowest_bit(mask)] + self.checks.most_work / 100
        while mask and self.works[number := _lowest_bit(mask)] <= most:
            yield number
            mask &= mask - 1

    def _open_at_shape(self, number: int) -> int:
        sizes = self.shapes[number].items()
        pairs = sum(frozenset(pair) in self.open for pair in itertools.combinations(sizes, 2))
        return 10 * pairs + sum(self.open_with[size] for size in sizes)

    def _gain(self, level: Level, chosen: dict[Any, Any]) -> int:
        """The open combinations that a level would close. A pair counts for more, since it may need a costly shape."""
        pairs = sum(frozenset((level, other)) in self.open for other in chosen.items())
        others = itertools.combinations(self._cheap(chosen.items()), 2)
        return 5 * pairs + sum(frozenset((level, *two)) in self.open for two in others)


def _lowest_bit(mask: int) -> int:
    return (mask & -mask).bit_length() - 1
