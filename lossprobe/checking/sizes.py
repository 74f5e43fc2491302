"""Does a failure come and go with one size? Asked on low-loss inputs, so that large ones keep their power."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from ..core.case import Sizes
from ..core.checks import Answer
from ..core.trial import Trial
from ..core.verdict import Obstacle
from .experiments import Experiments

_LEAST_GOOD = 4  # many plain faults spare the sizes below this, for want of anything to get wrong
_MOST_SILENT = 8  # sizes that give no answer, before a search gives up


@dataclass(frozen=True)
class Boundary:
    """The kernel is right at the size `good` and fails at `bad`."""

    axis: str
    good: int
    bad: int
    trial: Trial  # at the bad size
    recovers_at: int | None  # the next size, if it is right again there
    refuses_between: bool = False

    @property
    def sentence(self) -> str:
        failure, size = self.trial.failure, counted(self.good, self.axis)
        if failure.output is None:
            said = f"{failure.complaint} at {counted(self.bad, self.axis)}, and is right at {self.good:,}."
        else:
            first = self.trial.call.case.operation.outputs[0]
            said = f"The {failure.output.noun} {failure.output.verb} right at {size} and wrong at {self.bad:,}"
            said += f"; the {first.noun} {first.verb} right at both." if failure.in_gradient else "."
        if self.refuses_between:
            said += " It refuses the sizes between that were tried."
        if self.recovers_at:
            said += f" It is right again at {self.recovers_at:,}, so this may be no plain threshold."
        return said


def counted(size: int, axis: str) -> str:
    """A size in words: "64 experts", "3 samples", "k = 8"."""
    if len(axis) == 1:
        return f"{axis} = {size:,}"
    return f"{size:,} {'samples' if axis == 'batch' else axis}"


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


def find_boundary(experiments: Experiments, failed: Trial) -> Boundary | None:
    """An axis on which the kernel is right at one size and fails at the next, on two seeds."""
    return _Search(experiments, failed).run()


@dataclass
class _Search:
    experiments: Experiments
    failed: Trial
    _seen: dict[tuple[int, ...], Trial] = field(default_factory=dict)

    def run(self) -> Boundary | None:
        sizes = self.experiments.checks.fit(self.failed.call.case.sizes)
        if self._answer(sizes) is not Answer.PERSISTS:
            return None
        sizes, needed = self._lower(sizes)
        for axis, good in needed.items():
            if found := self._between(sizes, axis, *self._first_bad_edge(sizes, axis, good)):
                return found
        return None if self.failed.result.fatal else self._among_round_sizes(sizes)

    def _at(self, sizes: Sizes, seed: int = 0) -> Trial:
        key = (seed, *self.experiments.checks.fit(sizes).values())
        if key not in self._seen:
            self._seen[key] = self.experiments.run(self.experiments.plain(sizes, seed))
        return self._seen[key]

    def _answer(self, sizes: Sizes) -> Answer:
        """Any right answer will do for steering. The boundary that it leads to must show a real cure."""
        trial = self._at(sizes)
        return Answer.CURED if trial.right else self.experiments.answer(self.failed, trial)

    def _lower(self, sizes: Sizes) -> tuple[Sizes, Sizes]:
        """Each axis as small as the failure allows, and for those that it needs, the size at which it went away."""
        checks, needed = self.experiments.checks, {}
        if self.failed.result.fatal:  # each axis that turns out not to matter would cost a process, so try one alone
            small = {axis: min(least, sizes[axis]) for axis, least in checks.smallest.items()}
            alone = (checks.fit({**small, axis: sizes[axis]}) for axis in reversed(small))
            sizes = next((each for each in alone if self._answer(each) is Answer.PERSISTS), sizes)
        for axis, least in checks.smallest.items():
            lowered = checks.fit({**sizes, axis: min(least, sizes[axis])})
            if self._answer(lowered) is Answer.PERSISTS:
                sizes = lowered
            else:
                needed[axis] = lowered[axis]
        return sizes, needed

    def _first_bad_edge(self, sizes: Sizes, axis: str, good: int) -> tuple[int, int]:
        """A fault may come and go at every tile, so go up by powers of two."""
        bad = sizes[axis]
        for size in (self.experiments.domain.nearest(axis, 2**power + 1) for power in range(2, 17)):
            if good < size < bad:
                if self._at({**sizes, axis: size}).obstacle is Obstacle.REFUSED:  # it may take only round sizes
                    size = self.experiments.domain.nearest(axis, size - 1)
                answer = self._answer({**sizes, axis: size})
                if answer is Answer.CURED:
                    good = size
                elif answer is Answer.PERSISTS:
                    bad = size
        return good, bad

    def _between(self, sizes: Sizes, axis: str, good: int, bad: int) -> Boundary | None:
        def at(size: int, seed: int = 0) -> Trial:
            return self._at({**sizes, axis: size}, seed)

        def is_cure(wrong: Trial, right: Trial) -> bool:
            persists = self.experiments.persists(self.failed, wrong)
            return persists and self.experiments.answer(wrong, right) is Answer.CURED

        step, domain = 1 if good < bad else -1, self.experiments.domain
        among = domain.allowed.get(axis)
        good, bad = bisect(lambda size: self._answer({**sizes, axis: size}), good, bad, bad - step, among)
        skipped = sorted(between(good, bad, among), key=lambda size: abs(size - bad))
        if good < _LEAST_GOOD or (skipped and at(skipped[0]).obstacle is not Obstacle.REFUSED):
            return None
        if not all(is_cure(at(bad, seed), at(good, seed)) for seed in (0, 1)):
            return None
        recovers = bad + step > 0 and domain.allows(axis, bad + step) and is_cure(at(bad), at(bad + step))
        return Boundary(axis, good, bad, at(bad), bad + step if recovers else None, bool(skipped))

    def _among_round_sizes(self, sizes: Sizes) -> Boundary | None:
        """It is wrong at the smallest sizes, but perhaps not at round ones."""
        checks = self.experiments.checks
        for axis in checks.smallest:
            roomy = checks.fit({**sizes, axis: 64})
            if math.prod(roomy.values()) > 2**24:
                continue
            allowed = [size for size in range(3, 66) if self.experiments.domain.allows(axis, size)]
            spared = [
                size for size in (4, 5, 8, 16, 32, 64) if size in allowed and self._at({**roomy, axis: size}).right
            ]
            if len(spared) < 2:
                continue
            for good, bad in ((size, size + step) for size in spared for step in (-1, 1) if size + step in allowed):
                fails = self._answer({**roomy, axis: bad}) is Answer.PERSISTS
                if fails and (found := self._between(roomy, axis, good, bad)):
                    return found
        return None
