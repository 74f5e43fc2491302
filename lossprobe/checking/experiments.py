"""Further calls of a kernel, to learn more about one failure. They are rationed by count, not by the clock."""

import time
from dataclasses import dataclass, field, replace

from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.clock import Stop
from ..core.result import Status
from ..core.supports import Outside, Supports
from ..core.traits import Recipe, without
from ..core.trial import Trial
from ..core.verdict import Obstacle
from .caller import Caller

BACKSTOP = 600.0  # seconds for one ration of calls
_WORK_PER_CALL = 1_000_000  # a large call counts as one more for each so much work
_DEATHS = 32  # that use up a ration, however many calls it has. A hang counts as two


@dataclass
class Experiments:
    """A ration of calls for one job on one failure."""

    caller: Caller
    about: Trial  # the failure
    calls: int
    domain: Supports
    dtype: str
    repeats: int = 1  # of each call, if the kernel's output varies
    plain_forms: bool = False  # whether the traits that a kernel may refuse are taken out of every call
    used: float = 0  # the share of the ration
    deadline: float = field(default_factory=lambda: time.monotonic() + BACKSTOP)

    @staticmethod
    def on(trial: Trial, caller: Caller, calls: int) -> "Experiments":
        """In the dtype of the failure, and inside the domain as far as the failure is."""
        case = trial.call.case
        return Experiments(caller, trial, calls, caller.domain.without(caller.domain.strays(case)), case.dtype)

    @property
    def spent(self) -> bool:
        if self.used < 1 and time.monotonic() > self.deadline:
            self.used, self.caller.clock_fired = 1, True
        return self.used >= 1 or self.caller.stop is not None

    def inside(self, recipe: Recipe) -> Recipe | None:
        """The nearest recipe that can be built, if there is one."""
        try:
            return self.caller.checks.inside(recipe, self.domain)
        except Outside:
            return None

    def run(self, source: Recipe | Call) -> Trial:
        """Call the kernel and judge it. An input that cannot be tried, or comes too late, is a trial that was not run.

        A recipe takes the settings that it does not name from the failure.
        """
        if self.spent:
            return Trial.not_run(self.about.call, Obstacle.SKIPPED, "no calls were left")
        try:
            trial = self.caller.run(self._call(source), is_experiment=True)
        except (Outside, TooLarge) as error:
            return Trial.not_run(self.about.call, Obstacle.OUTSIDE, str(error))
        except KeyboardInterrupt as interrupt:  # what has been found so far still stands
            self.caller.stop = Stop.of(interrupt)
            return Trial.not_run(self.about.call, Obstacle.STOPPED, self.caller.stop.value)
        case = trial.call.case
        work = max(self.caller.checks.work(case.sizes), case.values.size)
        self.used += (1 + trial.call.repeats // 8 + work // _WORK_PER_CALL) / self.calls
        self.used += (trial.result.fatal + (trial.result.status is Status.TIMED_OUT)) / _DEATHS
        self.caller.clock_fired |= trial.obstacle is Obstacle.OUT_OF_TIME
        return trial

    def _call(self, source: Recipe | Call) -> Call:
        like = self.about.call.case
        if isinstance(source, Recipe):
            recipe = replace(source, settings={**Recipe.like(like).settings, **source.settings})
            call = self.caller.build(recipe, self.dtype, self.domain)
        elif self.caller.subject.takes_logits and like.as_logits() is like:  # an edit may have normalised them
            call = source.on(source.case.as_logits())
        else:
            call = source
        if self.plain_forms:
            call = without(call, self.caller.optional_traits)
        if strays := self.domain.strays(call.case):
            raise Outside(f"its {strays[0]} lies outside `supports`")
        return replace(call, repeats=max(call.repeats, self.repeats))
