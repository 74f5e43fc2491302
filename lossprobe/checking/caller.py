"""Calling a kernel during a check, with what its earlier answers have shown."""

import contextlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..backend.forms import own_integers
from ..backend.subject import Subject
from ..core.arrays import TooLarge, require_memory
from ..core.call import Call
from ..core.case import Case, reaches
from ..core.checks import Checks
from ..core.clock import DeviceIsLost, Stop
from ..core.judge import Terms
from ..core.result import Status
from ..core.supports import Outside, Supports
from ..core.traits import NO_GRADIENT, Recipe, Trait
from ..core.trial import Trial
from ..core.usage import Usage
from ..core.verdict import Obstacle, Symptom
from ..operations import checks_of
from .pace import Pace

_HUNGRY = 2**24  # bytes. On a case that needs more, SIGKILL is taken for the out-of-memory killer
_INFERENCE = replace(NO_GRADIENT, optional=True)


@dataclass
class Caller:
    """The kernel under test, and what is known of it so far. Probes and experiments both go through here."""

    subject: Subject
    terms: Terms = Terms()
    domain: Supports = Supports()  # that our own inputs keep to: what is declared, and what is built in
    declared: Supports = Supports()  # the part that the user gave, in which a refusal is a failure
    answered: Case | None = None  # an input that it takes
    profile: bool = True  # until an answer shows that torch's route can be seen without the profiler
    returns_gradient: bool = False  # beside its loss, so that it may insist on an input that requires one
    pace: Pace = field(default_factory=Pace)
    hung: list[Call] = field(default_factory=list)
    stop: Stop | None = None  # why no further experiment is made
    clock_fired: bool = False  # an experiment timed out, or the experiments on one failure took too long

    @cached_property
    def checks(self) -> Checks:
        return checks_of(self.subject.op)

    @cached_property
    def traits(self) -> tuple[Trait, ...]:
        """The operation's, and the one that depends on the kernel's signature."""
        return own_integers(self.subject), *self.checks.all_traits

    @property
    def optional_traits(self) -> list[Trait]:
        """Those that the kernel may refuse."""
        optional = [trait for trait in self.traits if trait.optional]
        return [*optional, *[_INFERENCE] * self.returns_gradient]

    def build(self, recipe: Recipe, dtype: str, domain: Supports | None = None) -> Call:
        """The call for a recipe, inside the domain. A kernel that takes logits gets unnormalised scores.

        It raises `Outside` or `TooLarge` if there can be no such call.
        """
        domain = self.domain if domain is None else domain
        recipe = self.checks.inside(recipe, domain)
        require_memory(16 * self.checks.work(recipe.sizes), f"an input of {recipe}")
        call = self.checks.make(recipe, domain)
        return call.on((call.case.as_logits() if self.subject.takes_logits else call.case).cast(dtype))

    def run(self, call: Call, retry: bool = False, is_experiment: bool = False) -> Trial:
        """One judged call. It is inconclusive if time or memory runs out on a case that is large for this kernel.

        retry: after a death or a hang, try again in a fresh child.
        """
        subject, limit = self.subject, self._time_limit(call, is_experiment)
        if subject.runner.has_died:
            raise DeviceIsLost
        has_no_graph = call.usage is Usage.NO_GRADIENT and bool(subject.backend.route)  # to show its route by
        profile = (self.profile or has_no_graph) and bool(subject.op.routes)
        try:
            call.case.require_memory()
            if call.copies > 1 and subject.device == "cpu":  # the input, its gradient, and that gradient scaled
                require_memory(3 * call.copies * call.case.values.nbytes, f"{call.copies:,} copies of the case")
            trial = subject.run(call, terms=self.terms, retry=retry, timeout=limit, profile=profile)
        except TooLarge as error:
            return Trial.not_run(call, Obstacle.TOO_LARGE, str(error))
        if trial.result.status is Status.KILLED and call.case.memory > _HUNGRY:
            return trial.withheld(Obstacle.OUT_OF_MEMORY, trial.result.message)
        if trial.failure.symptom is Symptom.HANG:
            if call.copies > 1 or not self._is_hang(call, limit):
                return trial.withheld(Obstacle.OUT_OF_TIME, f"it gave no answer in {limit:g} s, and may only be slow")
            self.hung.append(call)
        if call.copies > 1 and trial.result.status is Status.ANSWERED and self._may_reduce(trial):
            reason = "it did not crash, but copies of a batch can be judged only by a loss for each sample"
            return trial.withheld(Obstacle.UNDEFINED, reason)
        self._learn_from(trial)
        return trial

    def _may_reduce(self, trial: Trial) -> bool:
        """Whether a sample's outputs may depend on the size of its batch."""
        known = self.terms.reductions.get(trial.result.options.get("reduction", self.terms.reduction), ())
        reduces = self.subject.op.differentiable and "" not in known
        return reduces or trial.outputs[0].size < trial.call.case.batch_size

    def _hangs_like(self, call: Call) -> list[Call]:
        """The earlier hangs that bear on this call. One on a hazard says nothing about ordinary input."""
        return [earlier for earlier in self.hung if call.risky or not earlier.risky]

    def _time_limit(self, call: Call, is_experiment: bool) -> float:
        """A hang is not waited out in full once the kernel is known to hang, nor where it decides no verdict."""
        grace = 2 if self._hangs_like(call) else 10 if is_experiment else math.inf
        return min(self.subject.timeout, grace + 100 * self.pace.predict(call.case))

    def _is_hang(self, call: Call, limit: float) -> bool:
        """Where nothing near the case's size has been timed, first time ever larger plain cases on the way to it."""
        case = call.case
        if self.pace.is_ample(limit, case) or any(
            reaches(case.sizes, each.case.sizes) for each in self._hangs_like(call)
        ):
            return True
        for sizes in self.pace.steps_towards(case):
            with contextlib.suppress(Outside, TooLarge):
                step = self.build(Recipe.like(case).at(sizes), case.dtype)
                result = self.subject.run(step, retry=False, timeout=limit).result
                if result.status is Status.TIMED_OUT:
                    return self.pace.is_ample(limit, step.case)
                if result.status is Status.ANSWERED:
                    self.pace.record(step.case, result.seconds)
        return self.pace.is_ample(limit, case)

    def _learn_from(self, trial: Trial) -> None:
        if trial.result.status is Status.ANSWERED and trial.call.copies == 1:
            self.pace.record(trial.call.case, trial.result.seconds)
            self.profile &= trial.result.hidden
        self.returns_gradient |= len(trial.result.items) > 1 and len(trial.outputs) > 1
        if trial.right and not self.terms.form:
            self.terms = replace(self.terms, form=trial.form)
        if trial.right and trial.comparison.reductions:
            self.terms = replace(self.terms, reductions={**self.terms.reductions, **trial.comparison.reductions})
