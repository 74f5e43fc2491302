"""Running the probes, and writing down how each came out."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..backend.forms import second_try
from ..core import clock
from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.case import Sizes, reaches
from ..core.progress import announce, progress
from ..core.result import Status
from ..core.supports import Outside, Supports
from ..core.traits import Recipe, Trait
from ..core.trial import Trial, first_line
from ..core.verdict import Obstacle, Verdict
from .caller import Caller
from .outcome import Outcome, unanswered
from .probes import COMBINATIONS, Probe, Role, name_of
from .resolution import resolution

_MOST_ANNOUNCED = 3
_SLOW = 0.5  # seconds for a probe, of a backend that is known to be slow


def is_damaging(call: Call) -> bool:
    """Whether a kernel may reach outside its memory on this call."""
    return call.case.may_damage or call.copies > 1 or call.label not in (None, call.case.arguments.get("blank"))


@dataclass
class Screen:
    """Which probes run depends on how the earlier ones came out, never on how long they took, short of a time limit."""

    caller: Caller
    outcomes: list[Outcome] = field(default_factory=list)
    waiting: list[Probe] = field(default_factory=list)  # what is left, if the check is stopped
    _deadly: tuple[Sizes, set[object]] | None = None  # the least sizes, and the traits and settings, of all deaths
    _too_large: list[Sizes] = field(default_factory=list)  # where it ran out of time, or was killed for memory
    _stalls: int = 0
    _known_good: Call | None = None  # the first call that it got right
    _failed_groups: set[str] = field(default_factory=set)  # hazards aside

    def run_all(self, probes: Sequence[Probe], dtype: str) -> None:
        """Run them in order. If neither a first call nor a basic probe is answered, the others are not tried.

        Once a probe has failed, half of a time limit is kept for finding the cause.
        """
        reserve, self.waiting = clock.seconds_left() / 2, list(probes)
        for probe in progress(probes, "test inputs", len(probes)):
            if probe.role is not Role.BASIC and not self._is_callable:
                break
            if self._failed_groups and clock.seconds_left() < reserve:
                raise clock.TimeIsUp
            self.run(probe, dtype)
            del self.waiting[0]
        self.waiting = []

    @property
    def _is_callable(self) -> bool:
        survived = (each.right or (each.failed and not (each.result and each.result.fatal)) for each in self.outcomes)
        return self.caller.answered is not None or any(survived)

    def run(self, probe: Probe, dtype: str, may_drop: Sequence[Trait] | None = None) -> None:
        """Add one probe's outcome. If it is refused, it is tried without `may_drop`, or else its optional traits."""
        try:
            probe, call = self._built(probe, dtype)
            outcome = self._outcome(probe, call, self.caller.optional_traits if may_drop is None else may_drop)
        except TooLarge as error:
            outcome = Outcome(probe, Verdict.NOT_RUN, str(error), Obstacle.SKIPPED)
        except Outside as error:
            if not (probe.requested or probe.again):
                return
            outcome = Outcome(probe, Verdict.NOT_RUN, str(error), Obstacle.OUTSIDE)
        self.outcomes.append(outcome)
        if outcome.final.failed and probe.role is not Role.HAZARD and probe.group not in self._failed_groups:
            self._failed_groups.add(probe.group)
            if len(self._failed_groups) <= _MOST_ANNOUNCED:  # the report may be long in coming
                said = f'{outcome.final.verdict} on "{probe.group}: {probe.name}": {first_line(outcome.final.detail)}'
                announce(said)

    def _built(self, probe: Probe, dtype: str) -> tuple[Probe, Call]:
        """The probe's call, and the probe with only the traits that the domain has left room for."""
        caller, recipe = self.caller, probe.source
        if isinstance(recipe, Call):
            if probe.requested and recipe.case.batch_name in caller.domain:
                raise Outside(f"copies of a case would exceed the {recipe.case.batch_name} that the kernel supports")
            return probe, recipe.on(recipe.case.cast(dtype))
        call = caller.build(recipe, dtype)
        # Lengths and padding are what a domain can take away. A trait that cannot be seen is taken on trust.
        may_be_lost = [each for each in recipe.traits if each.remove and (each.samples > 1 or each.optional)]
        recipe = recipe.without(*(trait for trait in may_be_lost if caller.domain.allowed and not trait.shows(call)))
        if call.label is not None and not call.case.has_first_label:
            raise Outside("it has no label")
        if recipe == probe.source:
            return probe, call
        if probe.role is not Role.BASIC and probe.group != COMBINATIONS and recipe.traits[-1:] != probe.traits[-1:]:
            raise Outside("the domain leaves no room for its trait")
        plain = caller.checks.inside(Recipe({}), caller.domain)
        return replace(probe, source=recipe, name=name_of(probe.group, recipe, plain)), call

    def _outcome(self, probe: Probe, call: Call, may_drop: Sequence[Trait]) -> Outcome:
        if reason := self._reason_to_skip(probe, call):
            return Outcome(probe, Verdict.NOT_RUN, reason, Obstacle.SKIPPED, call.case.sizes)
        outcome = _outcome_of(probe, self._trial(probe, call))
        if outcome.obstacle is not Obstacle.REFUSED or call.label is not None:
            return outcome
        outcome = replace(outcome, second_try=self._second_try(probe, call, may_drop))
        if not outcome.final.failed and unanswered([outcome], False) and self._is_refused_for_a_declared_value(call):
            assert outcome.result
            return Outcome.of(probe, as_failure(Trial.of(call, outcome.result, self.caller.terms)))
        return outcome

    def _reason_to_skip(self, probe: Probe, call: Call) -> str:
        subject, sizes = self.caller.subject, call.case.sizes
        if is_damaging(call) and not subject.runner.isolated:
            return "it could damage the caller's own process"
        if probe.role is Role.OWN:
            return ""
        optional = probe.role is Role.ORDINARY and not probe.requested
        if optional and subject.backend.seconds_for(call.case, subject.device) > _SLOW:
            return "this backend is slow at that size; a case of your own runs at any size"
        if self._deadly and reaches(sizes, self._deadly[0]) and self._deadly[1] <= _traits_and_settings(probe, call):
            return "it was skipped, since the kernel had already crashed or hung and might have done so again"
        if any(reaches(sizes, least) for least in self._too_large):
            return "the kernel ran out of time or memory on a smaller input"
        return ""

    def _trial(self, probe: Probe, call: Call) -> Trial:
        """One call of the kernel, judged in the light of the calls before it."""
        trial = self._count_a_death_that_was_not_repeated(self.caller.run(call, retry=self._deadly is None))
        if trial.right and not self._known_good:
            self._known_good, self.caller.answered = call, self.caller.answered or call.case
        if probe.role is not Role.HAZARD:
            trial = self._count_a_breakdown(trial)
            if trial.result.fatal:
                self._remember_death(probe, trial)
        if is_damaging(call) and trial.verdict not in (Verdict.REFUSED, Verdict.NOT_RUN):
            self.caller.subject.runner.restart()
        return trial

    def _count_a_death_that_was_not_repeated(self, trial: Trial) -> Trial:
        """A crash that a fresh process does not repeat is still a crash: that is how damage to memory shows.

        One timeout or SIGKILL may be the machine's doing. A second, where time was ample, is the kernel's.
        """
        death = trial.result.earlier
        if death is None or trial.failed or death.status is Status.OUT_OF_MEMORY:
            return trial
        if death.status is Status.DIED:
            return trial.with_result(death)
        was_ample = self.caller.pace.is_ample(self.caller.subject.timeout, trial.call.case)
        self._stalls += was_ample
        return trial.with_result(death) if was_ample and self._stalls > 1 else trial

    def _count_a_breakdown(self, trial: Trial) -> Trial:
        """A refusal is a crash if the kernel now also refuses a call that it got right: it has stopped working."""
        if trial.obstacle is not Obstacle.REFUSED or self._known_good is None:
            return trial
        if self.caller.run(self._known_good).obstacle is not Obstacle.REFUSED:
            return trial
        self.caller.subject.runner.restart()
        message = f"it now refuses even input that it answered before: {trial.result.message}"
        return trial.with_result(replace(trial.result, status=Status.DIED, message=message))

    def _remember_death(self, probe: Probe, trial: Trial) -> None:
        """Each death costs a process and the verdict is settled, so later probes that are like these are left out."""
        sizes, common = trial.call.case.sizes, _traits_and_settings(probe, trial.call)
        if not trial.failed:
            self._too_large.append(sizes)
            return
        earlier_sizes, earlier = self._deadly or (sizes, common)
        self._deadly = {axis: min(size, earlier_sizes[axis]) for axis, size in sizes.items()}, common & earlier

    def _second_try(self, probe: Probe, call: Call, may_drop: Sequence[Trait]) -> Outcome | None:
        """The probe without the forms that the kernel refuses, and with all the others; None if that does not help."""
        strays = set(self.caller.domain.strays(call.case))

        def run(changed: Call) -> Trial:
            if set(self.caller.domain.strays(changed.case)) - strays:
                return Trial.not_run(changed, Obstacle.REFUSED, "changed in that way, it would lie outside `supports`")
            return self._trial(probe, changed)

        if not (found := second_try(call, Verdict.REFUSED, may_drop, run)):
            return None
        trial, dropped = found
        source = probe.source.without(*dropped) if isinstance(probe.source, Recipe) else probe.source
        return replace(_outcome_of(replace(probe, source=source), trial), dropped=tuple(dropped))

    def _is_refused_for_a_declared_value(self, call: Call) -> bool:
        """A plain call like it must be refused too, and be answered at declared values that the kernel does take."""
        caller, case = self.caller, call.case
        if caller.answered is None or caller.declared.strays(case):
            return False
        mine, taken = case.sizes_and_settings, caller.answered.sizes_and_settings
        changes = {name: taken[name] for name in caller.declared.allowed if mine[name] != taken[name]}
        reduction = call.reduction if caller.declared.reductions else ""
        if not (changes or reduction):
            return False
        with contextlib.suppress(Outside, TooLarge):
            alike, other = (caller.build(Recipe.like(case).at(each), case.dtype, Supports()) for each in ({}, changes))
            is_refused = caller.run(replace(alike, reduction=reduction)).obstacle is Obstacle.REFUSED
            return is_refused and caller.run(other).answered
        return False


def _outcome_of(probe: Probe, trial: Trial) -> Outcome:
    """For the user's own input, with the smallest error that it could have revealed."""
    is_telling = probe.role in (Role.OWN, Role.TWIN) and (trial.right or trial.obstacle is Obstacle.RUN_OUT)
    return replace(Outcome.of(probe, trial), resolution=resolution(trial) if is_telling else {})


def as_failure(refused: Trial) -> Trial:
    """A refusal, as the failure that it is inside a declared domain."""
    return refused.with_result(replace(refused.result, status=Status.REFUSED_DECLARED))


def _traits_and_settings(probe: Probe, call: Call) -> set[object]:
    return {*probe.traits, *call.case.settings.items()}
