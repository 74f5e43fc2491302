"""From the sizes at which a kernel is right and those at which it is wrong, to the shortest rule that fits both."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..core.words import counted


@dataclass(frozen=True)
class _Pattern:
    words: str  # as in "a number of experts that is ..."
    holds: Callable[[int], bool]


_ANY = _Pattern("", lambda size: True)


def _patterns() -> Iterator[_Pattern]:
    yield _ANY
    yield _Pattern("no power of two", lambda size: size.bit_count() > 1)
    yield _Pattern("a power of two", lambda size: size.bit_count() == 1)
    for step in (2**power for power in range(1, 11)):
        yield from _multiples(step)


def _multiples(step: int) -> Iterator[_Pattern]:
    yield _Pattern(f"no multiple of {step:,}" if step > 2 else "odd", lambda size: size % step > 0)
    yield _Pattern(f"a multiple of {step:,}" if step > 2 else "even", lambda size: size % step == 0)
    yield _Pattern(f"one more than a multiple of {step:,}", lambda size: size % step == 1)


@dataclass(frozen=True)
class Rule:
    """The kernel fails at the sizes on this axis that are above `over`, at most `most`, and have the pattern."""

    axis: str
    over: int | None = None
    most: int | None = None
    pattern: _Pattern = _ANY

    def holds(self, size: int) -> bool:
        return (self.over or 0) < size <= (self.most or size) and self.pattern.holds(size)

    @property
    def clauses(self) -> int:
        return (self.over is not None) + (self.most is not None) + (self.pattern is not _ANY)

    @property
    def is_threshold(self) -> bool:
        return self.clauses == 1 and self.over is not None

    @property
    def _is_symbol(self) -> bool:
        return len(self.axis) == 1

    @property
    def _plural(self) -> str:
        return counted(2, self.axis).removeprefix("2 ")

    def _bounds(self) -> str:
        if self.over and self.most:
            span = f"{self.over + 1:,} to {self.most:,}"
            return f"{self.axis} = {span}" if self._is_symbol else f"{span} {self._plural}"
        if self.over == 1 and not self._is_symbol:
            return f"several {self._plural}"
        bound = f"over {self.over:,}" if self.over else f"at most {self.most:,}"
        return f"{self.axis} {bound}" if self._is_symbol else f"{bound} {self._plural}"

    def __str__(self) -> str:
        if self.most is None and self.over is None:
            noun = self.axis if self._is_symbol else f"number of {self._plural}"
            return f"a {noun} that is {self.pattern.words}"
        if self.most == (self.over or 0) + 1:
            return counted(self.most, self.axis)
        return f"{self._bounds()} ({self.pattern.words})" if self.pattern.words else self._bounds()


def fit_rule(axis: str, right: set[int], wrong: set[int]) -> Rule | None:
    """None if no rule fits. A pattern must spare at least two sizes, since some pattern spares any one."""
    lowest, highest, rules = min(wrong), max(wrong), []
    for pattern in _patterns():
        unexplained = set(filter(pattern.holds, right))
        if not all(map(pattern.holds, wrong)) or any(lowest < size < highest for size in unexplained):
            continue
        if pattern is _ANY or min(len(right - unexplained), len(wrong)) >= 2:
            over = max(size for size in right if size < lowest) if min(unexplained, default=lowest) < lowest else None
            rules.append(Rule(axis, over, highest if max(unexplained, default=0) > highest else None, pattern))
    return min(rules, key=lambda rule: rule.clauses, default=None)
