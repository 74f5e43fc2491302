"""At which sizes does a failure come and go?"""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from ..core.call import Call
from ..core.case import Sizes
from ..core.checks import Answer
from ..core.verdict import Failure, Obstacle, Output
from ..core.words import counted, joined
from .family import Family
from .rules import Rule, fit_rule

_LEAST_GOOD = 4  # many plain faults spare the sizes below this, for want of anything to get wrong
_MOST_SILENT = 8  # sizes that give no answer, before a search gives up
_ROUND_AND_ODD = 4, 5, 8, 9, 16, 32, 33, 64
_MOST_WORK = 2**23  # for an experiment at larger sizes than the failure's


@dataclass(frozen=True)
class Boundary:
    """The kernel is right at the size `good` and fails at `bad`."""

    axis: str
    good: int
    bad: int
    failure: Failure
    first_output: Output
    refuses_between: bool = False
    recovers_at: int | None = None  # the next size, if it is right again there
    rule: Rule | None = None  # that fits every size that was tried
    trade_off: str = ""  # a sentence, if a larger size on another axis moves the boundary

    @property
    def words(self) -> str:
        """The sizes that the failure needs. Without a rule, only the side of the boundary is known."""
        if self.trade_off:
            return "a large enough input"
        side = Rule(self.axis, over=self.good) if self.good < self.bad else Rule(self.axis, most=self.bad)
        return str(self.rule or side)

    @property
    def sentences(self) -> str:
        """For a failure that needs nothing else."""
        failure, size, first = self.failure, counted(self.good, self.axis), self.first_output
        if failure.output is None:
            said = f"{failure.complaint} at {counted(self.bad, self.axis)}, and is right at {self.good:,}."
        else:
            said = f"The {failure.output.noun} {failure.output.verb} right at {size} and wrong at {self.bad:,}"
            said += f"; the {first.noun} {first.verb} right at both." if failure.in_gradient else "."
        if self.refuses_between:
            said += " It refuses the sizes between that were tried."
        if self.recovers_at:
            said += f" It is right again at {self.recovers_at:,}, so this may be no plain threshold."
        if self.rule and not self.rule.is_threshold:
            said += f" Of the sizes that were tried, it fails only with {self.rule}."
        return f"{said} {self.trade_off}".strip()

    def includes(self, call: Call) -> bool:
        """Whether a call is on the side that fails."""
        anywhere = self.bad < self.good or self.bad < 10  # it strikes among the sizes that every probe has
        return anywhere or bool(self.trade_off) or call.case.sizes[self.axis] >= self.bad


def between(good: int, bad: int, among: Container[int] | None = None) -> set[int]:
    """The sizes strictly between two, of those that are allowed."""
    return {size for size in range(min(good, bad) + 1, max(good, bad)) if among is None or size in among}


def bisect(
    answer_at: Callable[[int], Answer], good: int, bad: int, guess: int, among: Container[int] | None = None
) -> tuple[int, int]:
    """Bring a good and a bad size together, from either side. A size that gives no answer is stepped around."""
    silent: set[int] = set()
    while len(silent) <= _MOST_SILENT:
        untried = between(good, bad, among) - silent
        if not untried:
            break
        size = min(untried, key=lambda each: (abs(each - guess), each))
        answer = answer_at(size)
        if answer is Answer.UNKNOWN:
            silent.add(size)
        elif answer is Answer.PERSISTS:
            bad = size
        else:
            good = size
        guess = (good + bad) // 2
    return good, bad


def find_boundaries(family: Family, sizes: Sizes) -> tuple[list[Boundary], Sizes]:
    """One for each axis that a failure at these sizes needs, and sizes that are just on the wrong side of them all."""
    sizes, needed = family.lowered(sizes)
    found: list[Boundary] = []
    fatal, fit = family.failed.result.fatal, family.experiments.checks.fit
    for axis, good in needed.items():
        line = _Line(family, sizes, axis)
        if boundary := line.boundary(*line.first_bad_edge(good)):
            sizes = fit({**sizes, axis: boundary.bad})
            others = [each for each in needed if each != axis]
            found.append(_with_trade_off(family, sizes, boundary, others))
            if found[-1].trade_off:
                return found[-1:], sizes
    if not any(each.good >= _LEAST_GOOD for each in found):
        found = []
    if fatal:
        return found, sizes
    for axis in [axis for axis in family.floor if axis not in needed]:
        boundary = _Line(family, sizes, axis).among_round_sizes(anywhere=bool(found or family.mix))
        if boundary:
            found, sizes = [*found, boundary], fit({**sizes, axis: boundary.bad})
    return [each for each in found if not _follows_from(each, found, sizes, fit)], sizes


def _follows_from(boundary: Boundary, found: list[Boundary], sizes: Sizes, fit: Callable[[Sizes], Sizes]) -> bool:
    """Whether it is spared only where it presses against another axis that has a boundary, as k does on the experts."""
    beyond = fit({**sizes, boundary.axis: boundary.good + 1})
    others = [other.axis for other in found if other is not boundary]
    return boundary.good > boundary.bad and any(beyond[axis] != sizes[axis] for axis in others)


def _with_trade_off(family: Family, sizes: Sizes, boundary: Boundary, others: list[str]) -> Boundary:
    """A limit on a product or a sum is no threshold of each size: with twice as much of another, `good` fails too."""
    checks, at_good = family.experiments.checks, {**sizes, boundary.axis: boundary.good}
    if boundary.good < _LEAST_GOOD:
        return boundary
    doubled = {axis: checks.fit({**at_good, axis: 2 * sizes[axis]}) for axis in others}
    traded = [
        axis
        for axis, larger in doubled.items()
        if larger[boundary.axis] == boundary.good and family.answer(larger) is Answer.PERSISTS
    ]
    if not traded:
        return boundary
    beside = joined(counted(sizes[axis], axis) for axis in traded)
    said = f"That is with {beside}; with more, it fails sooner, so the limit is on these sizes together."
    before, after = (family.trial(each).call.case.values.size for each in (at_good, sizes))
    if (power := (after - 1).bit_length() - 1) >= 10 and before <= 2**power:
        said += f" The input passes 2**{power} elements there."
    return replace(boundary, trade_off=said)


class _Line:
    """One axis, with the others held."""

    def __init__(self, family: Family, sizes: Sizes, axis: str) -> None:
        self.family, self.sizes, self.axis = family, sizes, axis
        self.experiments, self.domain = family.experiments, family.experiments.domain
        self.answers: dict[int, Answer] = {}

    def _with(self, size: int) -> Sizes:
        return {**self.sizes, self.axis: size}

    def _answer(self, size: int) -> Answer:
        return self.answers.setdefault(size, self.family.answer(self._with(size)))

    def _is_refused(self, size: int) -> bool:
        return self.family.trial(self._with(size)).obstacle is Obstacle.REFUSED

    def _is_open(self, size: int) -> bool:
        """Whether a size can be tried as it is, and at a bearable cost."""
        checks = self.experiments.checks
        sizes = checks.fit(self._with(size))
        allowed = self.domain.allows(self.axis, size) and size >= min(self.family.floor[self.axis], 2)
        return allowed and sizes[self.axis] == size and checks.work(sizes) <= _MOST_WORK

    def first_bad_edge(self, good: int) -> tuple[int, int]:
        """A fault may come and go at every tile, so go up by powers of two."""
        bad = self.sizes[self.axis]
        for size in (self.domain.nearest(self.axis, 2**power + 1) for power in range(2, 17)):
            if good < size < bad:
                if self._answer(size) is Answer.UNKNOWN and self._is_refused(size):  # it may take only round sizes
                    size = self.domain.nearest(self.axis, size - 1)
                answer = self._answer(size)
                if answer is Answer.CURED:
                    good = size
                elif answer is Answer.PERSISTS:
                    bad = size
        return good, bad

    def boundary(self, good: int, bad: int) -> Boundary | None:
        """Between these two, if the kernel is right at one size and fails at the next that it takes."""
        step, among, failed = 1 if good < bad else -1, self.domain.allowed.get(self.axis), self.family.failed
        good, bad = bisect(self._answer, good, bad, bad - step, among)
        skipped = sorted(between(good, bad, among), key=lambda size: abs(size - bad))
        if (skipped and not self._is_refused(skipped[0])) or self._is_forced(good) or not self._is_sharp(good, bad):
            return None
        if good > bad and self._fails_with_more_room(good):
            return None
        further = bad + step
        recovers = self._is_open(further) and self._answer(further) is Answer.CURED
        first = failed.call.case.operation.outputs[0]
        rule, first_seen = self._rule(good, bad), failed.call.case.sizes[self.axis]
        if (rule is None and (first_seen - good) * step <= 0) or (rule and rule.holds(good)):
            return None  # it is one of these inputs only, and not of the one that failed
        return Boundary(self.axis, good, bad, failed.failure, first, bool(skipped), further if recovers else None, rule)

    def _is_forced(self, size: int) -> bool:
        """Whether another axis allows no less. With as many experts as k, say, there is no choice to get wrong."""
        fit = self.experiments.checks.fit
        return size > self.family.floor[self.axis] and fit(self._with(size - 1))[self.axis] == size and not self.domain

    def _fails_with_more_room(self, size: int) -> bool:
        """Whether it is spared only for filling another axis, as a k that takes every expert does."""
        fit = self.experiments.checks.fit
        sizes, beyond = fit(self._with(size)), fit(self._with(size + 1))
        roomier = {axis: 2 * sizes[axis] for axis in sizes if axis != self.axis and beyond[axis] != sizes[axis]}
        return bool(roomier) and self.family.answer(sizes | roomier) is Answer.PERSISTS

    def _is_sharp(self, good: int, bad: int) -> bool:
        """It is right on every seed, and wrong on too many for a fault that merely grows likelier with the size."""
        seeds, experiments = range(max(len(self.family.seeds(self._with(bad))), 2)), self.experiments
        trials = (self.family.trial(self._with(bad), seed) for seed in seeds)
        wrong = [trial for trial in trials if experiments.persists(self.family.failed, trial)]
        at_a_tile = self.family.mix and min(good, bad) % 8 == 0
        if len(wrong) < (len(seeds) / 3 if at_a_tile else max(len(seeds) / 2, 2)):
            return False
        faintest = min(wrong, key=lambda trial: trial.ratio)
        answers = [experiments.answer(faintest, self.family.trial(self._with(good), seed)) for seed in seeds]
        return Answer.PERSISTS not in answers and answers.count(Answer.CURED) >= 2

    def _rule(self, good: int, bad: int) -> Rule | None:
        """From some round and odd sizes nearby. Where each failure costs a process, none are tried."""
        power = max(2 ** (bad.bit_length() - 1), 8)
        nearby = {power + step for step in (1, 2, 4, 8, 16, 32, 64)} | {power * 3 // 2, 2 * power, 2 * power + 1}
        if not self.family.failed.result.fatal:
            for size in filter(self._is_open, sorted(nearby | {4 * power})):
                self._answer(size)
        first_seen = self.family.failed.call.case.sizes[self.axis]
        self.answers |= {good: Answer.CURED, bad: Answer.PERSISTS, first_seen: Answer.PERSISTS}
        rule = self._fitted()
        if rule and rule.most:
            above = min(size for size, answer in self.answers.items() if size > rule.most and answer is Answer.CURED)
            bisect(self._answer, above, rule.most, above - 1, self.domain.allowed.get(self.axis))
        return self._fitted()

    def _fitted(self) -> Rule | None:
        right, wrong = (
            {size for size, each in self.answers.items() if each is answer}
            for answer in (Answer.CURED, Answer.PERSISTS)
        )
        return fit_rule(self.axis, right, wrong)

    def among_round_sizes(self, anywhere: bool) -> Boundary | None:
        """It is wrong at the smallest size, but perhaps not at round or odd ones, or `anywhere` above."""
        spared = [size for size in filter(self._is_open, _ROUND_AND_ODD) if self._answer(size) is Answer.CURED]
        if len(spared) < 2:
            return None
        neighbours = [(size, size + step) for size in spared for step in (-1, 1) if self._is_open(size + step)]
        pairs = [(good, bad) for good, bad in neighbours if self._answer(bad) is Answer.PERSISTS]
        if anywhere:
            pairs.append((spared[0], self.sizes[self.axis]))
        return next(filter(None, (self.boundary(good, bad) for good, bad in pairs)), None)
