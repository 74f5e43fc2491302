"""Inputs that differ from a failing one in a single size or trait, and what the kernel makes of them."""

from dataclasses import dataclass, field, replace

from ..core.call import Call
from ..core.case import Sizes
from ..core.checks import Answer
from ..core.mixes import Mix
from ..core.trial import Trial
from ..core.verdict import Obstacle
from .experiments import Experiments

_KEPT = 2**20  # values. The trial of a larger case is not kept for later


@dataclass
class Family:
    """The plain cases, or those with the traits of a mix. Their losses are low, so large ones keep their power."""

    experiments: Experiments
    failed: Trial
    mix: Mix | None = None
    _trials: dict[tuple[int, ...], Trial] = field(default_factory=dict)
    _answers: dict[tuple[int, ...], Answer] = field(default_factory=dict)

    @property
    def floor(self) -> Sizes:
        """The smallest sizes that it has."""
        smallest, batch = self.experiments.checks.smallest, self.failed.call.case.batch_name
        samples = [trait.samples for trait in self.mix.traits] if self.mix else []
        return {axis: max([least, *samples]) if axis == batch else least for axis, least in smallest.items()}

    def of(self, mix: Mix) -> "Family":
        """Of the same failure. For its own mix it is itself, with the answers that it has."""
        return self if mix == self.mix else Family(self.experiments, self.failed, mix)

    def seeds(self, sizes: Sizes) -> range:
        """A mix puts its odd samples in other places for each seed, so a small one is tried on several."""
        if self.mix is None or self.failed.result.fatal:
            return range(1)
        work = self.experiments.checks.work(sizes)
        return range(6 if work < 50_000 else 3 if work < 2_000_000 else 1)

    def trial(self, sizes: Sizes, seed: int = 0) -> Trial:
        sizes = self.experiments.checks.fit(sizes)
        if trial := self._trials.get((seed, *sizes.values())):
            return trial
        can_be_made = self.mix is None or self.failed.call.case.operation.require_checks().fit(sizes) == sizes
        if self.experiments.spent or not can_be_made:  # a domain may hold one size where another needs it to grow
            self.experiments.abstain()
            return Trial.not_run(self.failed.call, Obstacle.SKIPPED, "it was not tried")
        trial = self.experiments.run(self._call(sizes, seed))
        if trial.call.case.values.size <= _KEPT:
            self._trials[seed, *sizes.values()] = trial
        return trial

    def _call(self, sizes: Sizes, seed: int) -> Call:
        mixer = self.experiments.checks.mixer
        if self.mix is None or mixer is None:
            return self.experiments.plain(sizes, seed)
        return mixer.make(replace(self.mix.at(sizes), seed=self.mix.seed + seed))

    def answer(self, sizes: Sizes) -> Answer:
        """Any right answer will do for steering. The boundary that it leads to must show a real cure."""
        key = tuple(self.experiments.checks.fit(sizes).values())
        if key not in self._answers:
            trial = self.telling(sizes)
            self._answers[key] = Answer.CURED if trial.right else self.experiments.answer(self.failed, trial)
        return self._answers[key]

    def telling(self, sizes: Sizes) -> Trial:
        """The first seed that fails; or else the first that is right, or the first."""
        passed = []
        for seed in self.seeds(sizes):
            if (trial := self.trial(sizes, seed)).failed:
                return trial
            passed.append(trial)
        return max(passed, key=lambda each: each.right)

    def lowered(self, sizes: Sizes) -> tuple[Sizes, Sizes]:
        """Each axis as small as the failure allows, and for those that it needs, the size at which it went away."""
        fit, needed = self.experiments.checks.fit, {}
        small = {axis: min(least, sizes[axis]) for axis, least in self.floor.items()}
        if self.failed.result.fatal:  # each axis that turns out not to matter would cost a process, so try one alone
            alone = (fit({**small, axis: sizes[axis]}) for axis in reversed(small))
            sizes = next((each for each in alone if self.answer(each) is Answer.PERSISTS), sizes)
        for axis, least in small.items():
            lowered = fit({**sizes, axis: least})
            if self.answer(lowered) is Answer.PERSISTS:
                sizes = lowered
            else:
                needed[axis] = lowered[axis]
        return sizes, needed
