"""Where valid input got no answer: the boundary, and the domain inside which the kernel does answer.

The verdict is already settled by the outcomes. This only describes them, with the minimiser.
"""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..core.supports import Supports
from ..core.traits import Recipe
from ..core.verdict import Obstacle
from ..core.words import counted, joined
from .boundary import Boundary
from .caller import Caller
from .experiments import Experiments
from .minimise import Conditions, Minimiser
from .outcome import Outcome, walk
from .probes import DECLARED, Probe, corners

_MOST_LIMITS, _CALLS = 12, 400


@dataclass(frozen=True)
class Limit:
    """Valid input that got no answer."""

    what: str  # as in "more than 64 experts"
    outcome: Outcome  # of one such input
    within: Supports | None = None  # what leaves such input out; None if no size or setting does


def as_measured(outcome: Outcome) -> Limit:
    """A limit that is not located: the traits that a second try went without, or else the probe's name."""
    traits = [trait.present for trait in outcome.final.dropped if not trait.optional]
    return Limit(joined(traits) if traits else f'the input "{outcome.probe.group}: {outcome.probe.name}"', outcome)


def find_limits(
    caller: Caller, outcomes: Sequence[Outcome], unanswered: Sequence[Outcome], dtype: str, needs_gradient: bool
) -> list[Limit]:
    """Narrow the domain until each unanswered input, moved inside it, gets an answer; and so do its corners."""
    answered = [each for each in walk(outcomes) if each.failed or (each.right and each.with_gradient >= needs_gradient)]
    if not answered:
        return [as_measured(unanswered[0])]
    search = _Search(caller, answered, unanswered[0], dtype, needs_gradient)
    for outcome in itertools.chain(unanswered, search.corners()):
        while len(search.limits) < _MOST_LIMITS and (limit := search.limit_of(outcome)):
            if limit.within or all(each.within for each in search.limits):  # one that is not located stands for all
                search.limits.append(limit)
            if not limit.within:
                break
            search.narrowed |= limit.within
    return search.limits


@dataclass
class _Search:
    caller: Caller
    answered: list[Outcome]
    first: Outcome  # that was not
    dtype: str
    needs_gradient: bool
    narrowed: Supports = Supports()  # leaves out the limits so far
    limits: list[Limit] = field(default_factory=list)

    def corners(self) -> Iterator[Outcome]:
        """The probes that the narrowed domain will add, as if they had got no answer either."""
        if self.narrowed and all(limit.within for limit in self.limits):
            for recipe in corners(self.caller.checks, self.caller.domain | self.narrowed):
                yield replace(self.first, probe=Probe(DECLARED, str(recipe), recipe), second_try=None)

    def _inside(self) -> list[Outcome]:
        """The answered inputs that the narrowed domain allows."""
        values = {each: each.sizes | each.settings for each in self.answered}
        return [each for each in values if all(self.narrowed.allows(*item) for item in values[each].items())]

    def limit_of(self, outcome: Outcome) -> Limit | None:
        """The next limit that keeps this input from an answer; None if the narrowed domain leaves it out."""
        call, source, inside = outcome.call, outcome.probe.source, self._inside()
        if call is None or call.copies > 1 or not inside:
            return as_measured(outcome)
        is_left_out = bool(self.narrowed.strays(call.case)) or outcome.probe.group == DECLARED
        is_left_out |= not self.narrowed.allows_reduction(call.reduction)
        if outcome.obstacle is Obstacle.TOO_LARGE or (outcome.result and outcome.result.fatal):
            return None if self.narrowed.strays(call.case) else self._beyond_what_was_answered(outcome, inside)

        domain = self.caller.domain | self.narrowed
        if isinstance(source, Recipe):
            source = source.without(*self.caller.optional_traits)
        else:
            source, domain = call.on(call.case.cast(self.dtype)), self.caller.domain
            domain = domain.without(domain.strays(call.case)) | self.narrowed
        experiments = Experiments(
            self.caller, outcome.trial(self.caller.terms), _CALLS, domain, self.dtype, plain_forms=True
        )
        plainest = min(inside, key=lambda each: self.caller.checks.work(each.sizes))
        plain = Recipe(plainest.sizes).at(plainest.settings)
        minimiser = Minimiser(experiments, plain, needs_gradient=self.needs_gradient)
        if not minimiser.fails(
            trial := experiments.run(source)
        ):  # or it is answered when it is repeated, or in this dtype
            return None if is_left_out else as_measured(outcome)
        experiments.about = trial
        conditions = minimiser.minimise(source)
        return self._limit(
            conditions, replace(Outcome.of(outcome.probe, conditions.trial), second_try=outcome.second_try), inside
        )

    def _beyond_what_was_answered(self, outcome: Outcome, inside: list[Outcome]) -> Limit:
        """Where an experiment would cost a timeout: bound the axis that most exceeds the sizes that were answered."""
        sizes = outcome.sizes
        axis = max(sizes, key=lambda each: sizes[each] / max(1, *(other.sizes[each] for other in inside)))
        smaller = [each.sizes[axis] for each in inside if each.sizes[axis] < sizes[axis]]
        if not smaller:
            return as_measured(outcome)
        return self._of_size(Boundary(axis, max(smaller), sizes[axis]), outcome, inside)

    def _limit(self, conditions: Conditions, outcome: Outcome, inside: list[Outcome]) -> Limit:
        lacking = [trait.reduction for trait in conditions.traits if trait.reduction]
        avoidable = lacking or any(trait.avoided_by for trait in conditions.traits)
        if conditions.needs_a_size or (conditions.boundaries and not avoidable):
            return self._of_size(max(conditions.boundaries, key=lambda each: not each.is_slight), outcome, inside)
        what = " together with ".join(trait.present for trait in conditions.traits)
        if lacking:
            tried = (self.caller.domain | self.narrowed).reductions or ()
            return Limit(what, outcome, Supports(reductions=tuple(each for each in tried if each not in lacking)))
        for trait in conditions.traits:
            for name, value in trait.avoided_by.items():
                if isinstance(value, range):
                    value = self._from_to(name, value.start, max(each.sizes[name] for each in inside))
                return Limit(what, outcome, Supports({name: value if isinstance(value, range | tuple) else (value,)}))
        return Limit(what, outcome) if what else as_measured(outcome)

    def _of_size(self, boundary: Boundary, outcome: Outcome, inside: list[Outcome]) -> Limit:
        """A bound on one axis, or a list where the sizes that it takes are scattered."""
        axis, good, bad = boundary.axis, boundary.good, boundary.bad
        taken = sorted({each.sizes[axis] for each in inside})
        takes_some_beyond = any((size - bad) * (bad - good) >= 0 for size in taken)
        if takes_some_beyond and not (boundary.is_threshold or bad in taken):
            listed = ", ".join([*map(str, taken[:5]), *["…"] * (len(taken) > 5)])
            return Limit(f"{counted(bad, axis)}, while it takes {listed}", outcome, Supports({axis: tuple(taken)}))
        within = self._from_to(axis, *((min(taken[0], good), good) if good < bad else (good, max(taken[-1], good))))
        what = f"{'some inputs with ' * takes_some_beyond}{_past(axis, good, bad)}"
        return Limit(what, outcome, Supports({axis: within if within[1:] else (good,)}))

    def _from_to(self, axis: str, least: int, most: int) -> Sequence[int]:
        allowed = (self.caller.domain | self.narrowed).allowed.get(axis, range(most + 1))
        return allowed[bisect_left(allowed, least) : bisect_right(allowed, most)]


def _past(axis: str, good: int, bad: int) -> str:
    """As in "more than 64 experts" or "k above 8"."""
    if bad == 0:
        return counted(0, axis)
    if len(axis) == 1:
        return f"{axis} {'above' if good < bad else 'below'} {good:,}"
    return f"{'more' if good < bad else 'fewer'} than {counted(good, axis)}"
