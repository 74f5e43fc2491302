"""Where valid input got no answer: the boundary, and the domain inside which the kernel does answer.

The verdict is already settled by the outcomes. This only describes them.
"""

import contextlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.case import reaches
from ..core.checks import Answer
from ..core.domain import Domain, Outside
from ..core.trial import Trial
from ..core.verdict import Obstacle
from ..core.words import counted, joined
from .declared import declared_probes
from .experiments import DIAGNOSING, Experiments, Ledger
from .outcome import Outcome, walk
from .sizes import bisect

Values = dict[str, Any]  # sizes and settings, by name
_MOST_LIMITS = 12


@dataclass(frozen=True)
class Limit:
    """Valid input that got no answer."""

    what: str  # as in "more than 64 experts"
    outcome: Outcome  # of one such input
    within: Domain | None = None  # what leaves such input out; None if no size or setting does


def as_measured(outcome: Outcome) -> Limit:
    """A limit that is not located: the features that a second try went without, or else the probe's name."""
    features = [feature.present for feature in outcome.final.dropped if not feature.dispensable]
    return Limit(joined(features) if features else f'the input "{outcome.probe.group}: {outcome.probe.name}"', outcome)


def find_limits(
    ledger: Ledger, outcomes: Sequence[Outcome], unanswered: Sequence[Outcome], dtype: str, needs_gradient: bool
) -> list[Limit]:
    """Narrow the domain until each unanswered input, moved inside it, gets an answer; and so do its corners."""
    caller = ledger.caller
    caller.refuses = [feature for feature in caller.refuses if feature.dispensable]
    answered = [each for each in walk(outcomes) if each.failed or (each.right and each.with_gradient >= needs_gradient)]
    if not answered:
        return [as_measured(each) for each in unanswered[:1]]
    search = _Search(
        ledger.experiments(dtype, 2 * DIAGNOSING), [each.sizes | each.settings for each in answered], needs_gradient
    )
    for outcome in sorted(unanswered, key=lambda each: each.call.case.values.size if each.call else 0):
        search.exclude(outcome)
    if search.domain and all(limit.within for limit in search.limits):
        for corner in declared_probes(caller.subject.op, caller.domain | search.domain, seed=0):
            with contextlib.suppress(Outside, TooLarge):
                if (trial := search.run(corner.make(), {})) and search.answer(trial) is Answer.PERSISTS:
                    search.exclude(Outcome.of(corner, trial))
    return search.limits


@dataclass
class _Search:
    experiments: Experiments
    answered: list[Values]  # of the probes that were
    needs_gradient: bool
    domain: Domain = Domain()  # that leaves out the limits so far
    limits: list[Limit] = field(default_factory=list)

    def run(self, call: Call, changes: Values) -> Trial | None:
        """The call inside the domain, with these sizes and settings. None if they do not go together."""
        try:
            return self.experiments.run((self.domain | Domain.at(changes)).moved(call))
        except (Outside, TooLarge):
            return None

    def answer(self, trial: Trial | None) -> Answer:
        """Whether an input is rid of the limits."""
        if trial is None:
            return Answer.UNKNOWN
        if trial.answered or trial.failed:
            return Answer.PERSISTS if self.needs_gradient and trial.result.no_gradient else Answer.CURED
        return Answer.UNKNOWN if trial.obstacle in (Obstacle.SKIPPED, Obstacle.OUTSIDE) else Answer.PERSISTS

    def exclude(self, outcome: Outcome) -> None:
        """Add limits until this input lies beyond them, or is answered once it is moved inside."""
        call = outcome.call
        if call is None or call.copies > 1:
            self._add(as_measured(outcome))
        elif outcome.obstacle is Obstacle.TOO_LARGE or (outcome.result and outcome.result.fatal):
            if not self.domain.strays(call.case):
                self._add(self._locate(outcome, partial(self._as_timed, outcome.sizes)))
        else:
            self._exclude_by_experiment(outcome, call)

    def _exclude_by_experiment(self, outcome: Outcome, call: Call) -> None:
        while len(self.limits) < _MOST_LIMITS:
            trial = self.run(call, {})
            if trial is None or self.answer(trial) is not Answer.PERSISTS:
                break
            moved = replace(Outcome.of(outcome.probe, trial), second_try=outcome.second_try)
            limit = self._locate(moved, lambda changes: self.answer(self.run(trial.call, changes)))  # noqa: B023
            self._add(limit)
            if limit.within is None:
                return
        if not self.domain.strays(call.case):  # it is answered when it is repeated, or in the dtype of the probes
            self._add(as_measured(outcome))

    def _add(self, limit: Limit) -> None:
        """One limit that cannot be located stands for all."""
        if limit.within or all(each.within for each in self.limits):
            self.limits.append(limit)
            self.domain |= limit.within or Domain()

    def _as_timed(self, sizes: Values, changes: Values) -> Answer:
        """Where an experiment would cost a timeout: an input is answered if a probe at least as large was."""
        moved = {axis: (sizes | changes)[axis] for axis in sizes}
        return Answer.CURED if any(reaches(each, moved) for each in self.answered) else Answer.PERSISTS

    def _locate(self, outcome: Outcome, answer_with: Callable[[Values], Answer]) -> Limit:
        """Move one setting or size after another to that of an answered input. The one that helps is the limit's."""
        mine, axes = outcome.sizes | outcome.settings, list(self.experiments.checks.smallest)
        inside = [each for each in self.answered if all(self.domain.allows(*item) for item in each.items())]
        changes: Values = {}
        for name in [*(name for name in mine if name not in axes), *axes] if inside else ():
            if inside[0][name] == mine[name]:
                continue
            changes[name] = inside[0][name]
            if answer_with(changes) is Answer.CURED:
                taken = {each[name] for each in inside}
                if name in axes:
                    return self._of_size(outcome, name, taken, changes, answer_with)
                others = tuple(sorted(taken - {mine[name]}, key=lambda value: (value is not None, value)))
                what = as_measured(outcome).what if outcome.second_try else f"{name} = {mine[name]}"
                return Limit(what, outcome, Domain({name: others}))
        return as_measured(outcome)

    def _of_size(
        self, outcome: Outcome, axis: str, taken: set[int], changes: Values, answer_with: Callable[[Values], Answer]
    ) -> Limit:
        """A bound on one axis, or a list where the sizes that it takes are scattered."""
        size, among = outcome.sizes[axis], (self.experiments.domain | self.domain).allowed.get(axis)
        good, bad = changes[axis], size
        good, bad = bisect(lambda each: answer_with({**changes, axis: each}), good, bad, (good + bad) // 2, among)
        beyond = any((each - bad) * (bad - good) >= 0 for each in taken)
        if beyond and size not in taken:
            listed = tuple(sorted(taken))
            return Limit(f"{counted(size, axis)}, while it takes {_listed(listed)}", outcome, Domain({axis: listed}))
        least, most = (min(taken), good) if good < bad else (good, max(taken))
        allowed = range(most + 1) if among is None else among
        within = allowed[bisect_left(allowed, least) : bisect_right(allowed, most)]
        what = _past(axis, good, bad)
        if beyond:  # the size is not all that it takes
            what = as_measured(outcome).what if outcome.second_try else f"some inputs with {what}"
        return Limit(what, outcome, Domain({axis: within if within[1:] else (good,)}))


def _past(axis: str, good: int, bad: int) -> str:
    """As in "more than 64 experts" or "k above 8"."""
    if bad == 0:
        return counted(0, axis)
    if len(axis) == 1:
        return f"{axis} {'above' if good < bad else 'below'} {good:,}"
    return f"{'more' if good < bad else 'fewer'} than {counted(good, axis)}"


def _listed(sizes: Sequence[int]) -> str:
    return ", ".join([*map(str, sizes[:5]), *["…"] * (len(sizes) > 5)])
