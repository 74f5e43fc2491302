"""At which sizes does a failure come and go? One search with a predicate, and the shortest rule for its answers."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from ..core.case import Sizes

_MOST_UNCLEAR = 8  # sizes that give no clear answer, before a search gives up
_LEAST_THRESHOLD = 4  # many faults spare the sizes below this, for want of anything to get wrong


def between(good: int, bad: int, among: Container[int] | None, near: int) -> Iterator[int]:
    """The allowed sizes strictly between two, the nearest to `near` first."""
    low, high = sorted((good, bad))
    near = min(max(near, low), high)
    outwards = (near + sign * step for step in range(high - low) for sign in (-1, 1) if step or sign > 0)
    return (size for size in outwards if low < size < high and (among is None or size in among))


def bisect(
    fails: Callable[[int], bool | None], good: int, bad: int, among: Container[int] | None = None, guess: int = 0
) -> tuple[int, int]:
    """Bring a good and a bad size together, from either side. A size for which `fails` is None is stepped around.

    guess: the first size to try; by default the neighbour of `bad`, since probes lie just past the likely edges.
    """
    unclear: set[int] = set()
    guess = guess or bad
    while len(unclear) <= _MOST_UNCLEAR:
        size = next((each for each in between(good, bad, among, guess) if each not in unclear), None)
        if size is None:
            break
        if (answer := fails(size)) is None:
            unclear.add(size)
        elif answer:
            bad = size
        else:
            good = size
        guess = (good + bad) // 2
    return good, bad


def _patterns() -> Iterator[tuple[str, Callable[[int], bool]]]:
    """Each with the words that end "a number of experts that is ..."."""
    yield "", lambda size: True
    yield "not a power of two", lambda size: size.bit_count() > 1
    yield "a power of two", lambda size: size.bit_count() == 1
    for step in (2**power for power in range(1, 11)):
        yield from _multiples(step)


def _multiples(step: int) -> Iterator[tuple[str, Callable[[int], bool]]]:
    yield f"not a multiple of {step:,}" if step > 2 else "odd", lambda size: size % step > 0
    yield f"a multiple of {step:,}" if step > 2 else "even", lambda size: size % step == 0
    yield f"one more than a multiple of {step:,}", lambda size: size % step == 1


_PATTERNS = dict(_patterns())


@dataclass(frozen=True)
class Boundary:
    """On one axis, the kernel is right at the size `good` and fails at `bad`, which is usually the next that it takes.

    Of the sizes that were tried, it fails at those above `over`, up to `most`, that have the `pattern`.
    """

    axis: str
    good: int
    bad: int
    over: int = -1
    most: float = math.inf
    pattern: str = ""
    refuses_between: bool = False
    together_with: tuple[str, ...] = ()  # the axes on which a larger size moves it, as with a limit on a product

    def includes(self, sizes: Sizes) -> bool:
        """Whether these sizes are on the side that fails."""
        size = sizes[self.axis]
        return bool(self.together_with) or (self.over < size <= self.most and _PATTERNS[self.pattern](size))

    @property
    def is_threshold(self) -> bool:
        """Whether every larger size fails too."""
        return self.most == math.inf and not self.pattern

    @property
    def is_slight(self) -> bool:
        """Whether it only says that the input must not be tiny."""
        return self.is_threshold and self.good < _LEAST_THRESHOLD


def with_rule(axis: str, good: int, bad: int, right: set[int], wrong: set[int]) -> Boundary:
    """The boundary with the rule of fewest clauses that fits all these sizes; or else only with its failing side.

    A pattern must spare at least two sizes, since some pattern spares any one.
    """
    lowest, highest, fitting = min(wrong), max(wrong), []
    for pattern, holds in _PATTERNS.items():
        unexplained = set(filter(holds, right))
        is_telling = not pattern or min(len(right - unexplained), len(wrong)) >= 2
        if is_telling and all(map(holds, wrong)) and not any(lowest < size < highest for size in unexplained):
            over = max(size for size in right if size < lowest) if min(unexplained, default=lowest) < lowest else -1
            most = highest if max(unexplained, default=0) > highest else math.inf
            fitting.append(Boundary(axis, good, bad, over, most, pattern))
    side = Boundary(axis, good, bad, over=good) if good < lowest else Boundary(axis, good, bad, most=highest)
    return min(fitting, key=lambda each: (each.over >= 0) + (each.most < math.inf) + bool(each.pattern), default=side)
