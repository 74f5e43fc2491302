"""What a kernel refuses: which feature, setting or size. A limit stands beside the verdict, and never changes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.call import Call
from ..core.case import Sizes
from ..core.checks import Answer, Feature, Role
from ..core.trial import Trial
from ..core.verdict import Obstacle
from ..core.words import counted
from .caller import drop
from .experiments import DIAGNOSING, Experiments, Ledger
from .outcome import Outcome, walk
from .sizes import bisect

_MOST_SEARCHES = 12


@dataclass(frozen=True)
class Limit:
    """Something that the kernel refuses."""

    what: str  # "more than 64 experts"
    message: str  # the kernel's own
    feature: Feature | None = None

    @property
    def dispensable(self) -> bool:
        """Whether a caller loses nothing by keeping within it."""
        return self.feature is not None and self.feature.dispensable


@dataclass(frozen=True)
class _Edge:
    """The kernel takes the size `good` and refuses `bad`, on this axis."""

    axis: str
    good: int
    bad: int
    scattered: bool  # it takes some sizes further out

    def accounts_for(self, sizes: Sizes, taken: set[int]) -> bool:
        size = sizes[self.axis]
        if self.scattered:
            return size not in taken
        return size >= self.bad if self.good < self.bad else size <= self.bad


def find_limits(ledger: Ledger, outcomes: Sequence[Outcome], dtype: str) -> list[Limit]:
    """One for each thing that is refused, with those that a caller should mind first."""
    refused, taken = refusals(outcomes), [each.sizes for each in walk(outcomes) if each.right or each.failed]
    limits: dict[str, Limit] = {}
    answered = _small_and_answered(outcomes) if any(outcome.final.dropped for outcome in refused) else []
    for outcome in refused:
        for feature in outcome.final.dropped:
            if feature.present not in limits:
                what = f"{feature.present} in some inputs" if any(map(feature.shows_in, answered)) else feature.present
                limits[feature.present] = Limit(what, outcome.detail, feature)
    if taken:
        search = _Search(ledger.experiments(dtype, DIAGNOSING), taken, [each.sizes for each in refused])
        for outcome in refused:
            told_by_twin = outcome.twin and outcome.twin.obstacle is Obstacle.REFUSED
            if not (outcome.second_try or told_by_twin) and (limit := search.locate(outcome)):
                limits.setdefault(limit.what, limit)
        limits |= {limit.what: limit for limit in as_one_limit(search.unlocated)}
    return sorted(limits.values(), key=lambda limit: limit.dispensable)


def _small_and_answered(outcomes: Sequence[Outcome]) -> list[Call]:
    """The calls of the small probes that were answered as they are."""
    answered = [each for each in outcomes if each.role is Role.ORDINARY and (each.right or each.failed)]
    return [each.probe.make() for each in answered if math.prod(each.sizes.values()) <= 10_000]


def as_one_limit(refused: Sequence[Outcome]) -> list[Limit]:
    """Refusals that could not be located, by the name of the first."""
    if not refused:
        return []
    first, others = refused[0], len(refused) - 1
    what = f'the input "{first.probe.group}: {first.probe.name}"'
    return [Limit(f"{what} and {others} more" if others else what, first.detail)]


def refusals(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Those that may mark a limit, which a refused hazard does not."""
    return [each for each in walk(outcomes) if each.obstacle is Obstacle.REFUSED and each.role is not Role.HAZARD]


@dataclass
class _Search:
    experiments: Experiments
    taken: list[Sizes]
    refused: list[Sizes]
    edges: list[_Edge] = field(default_factory=list)
    unlocated: list[Outcome] = field(default_factory=list)
    searches: int = 0

    def locate(self, outcome: Outcome) -> Limit | None:
        """The limit behind a refusal that no second try got past; None if it is a known one or cannot be found."""
        assert outcome.call
        caller = self.experiments.ledger.caller
        call, _ = drop(outcome.call, caller.refuses)
        if any(edge.accounts_for(outcome.sizes, self._sizes_taken(edge.axis)) for edge in self.edges):
            return None
        if any(feature.shows_in(call) for feature in caller.refuses):  # it was too large to try without
            return None
        self.searches += 1
        if self.searches <= _MOST_SEARCHES and (limit := self._by_size(call) or self._by_feature(call, outcome)):
            return limit
        self.unlocated.append(outcome)
        return None

    def _sizes_taken(self, axis: str) -> set[int]:
        return {sizes[axis] for sizes in self.taken}

    def _at(self, sizes: Sizes) -> Trial:
        return self.experiments.run(self.experiments.plain(sizes))

    def _answer(self, sizes: Sizes) -> Answer:
        trial = self._at(sizes)
        if trial.obstacle is Obstacle.REFUSED:
            return Answer.PERSISTS
        return Answer.CURED if trial.parts or trial.failed else Answer.UNKNOWN

    def _by_size(self, call: Call) -> Limit | None:
        """Move one axis at a time to a size that it takes. The limit is on an axis whose move ends the refusal."""
        fit, base = self.experiments.checks.fit, self.taken[0]
        sizes = fit(call.case.sizes)
        if self._answer(sizes) is not Answer.PERSISTS:
            return None
        needed = {}
        for axis in self.experiments.checks.smallest:
            moved = fit({**sizes, axis: base[axis]})
            answer = self._answer(moved)
            if answer is Answer.PERSISTS:
                sizes = moved
            elif answer is Answer.CURED:
                needed[axis] = moved[axis]
        if not needed:
            return None
        axis, *others = needed

        def answer_at(size: int) -> Answer:
            return self._answer({**sizes, axis: size})

        among = self.experiments.domain.allowed.get(axis)
        good, bad = bisect(answer_at, needed[axis], sizes[axis], (needed[axis] + sizes[axis]) // 2, among)
        if self.experiments.spent:  # so the two may be far apart
            return None
        further = [size for size in self._sizes_taken(axis) if (size - bad) * (bad - good) > 0]
        self.edges.append(edge := _Edge(axis, good, bad, scattered=bool(further) and not others))
        what = self._describe(edge)
        if others:
            what += f" with {' and '.join(counted(sizes[other], other) for other in others)}"
        return Limit(what, self._at({**sizes, axis: bad}).detail)

    def _describe(self, edge: _Edge) -> str:
        if edge.scattered:
            taken = self._sizes_taken(edge.axis)
            refused = {sizes[edge.axis] for sizes in self.refused} - taken | {edge.bad}
            return f"{edge.axis} = {_listed(refused)}, while it takes {_listed(taken)}"
        if len(edge.axis) == 1:
            return f"{edge.axis} {'above' if edge.good < edge.bad else 'below'} {edge.good:,}"
        return f"{'more' if edge.good < edge.bad else 'fewer'} than {counted(edge.good, edge.axis)}"

    def _by_feature(self, call: Call, outcome: Outcome) -> Limit | None:
        """A feature that no second try took out, since the input was large or was the user's own."""
        for feature in self.experiments.checks.refusable:
            without, dropped = drop(call, [feature])
            if dropped and self.experiments.run(without).parts:
                return Limit(f"{feature.present} in some inputs", outcome.detail)
        return None


def _listed(sizes: set[int]) -> str:
    shown = [str(size) for size in sorted(sizes)[:5]]
    return ", ".join([*shown, "…"] if len(sizes) > len(shown) else shown)
