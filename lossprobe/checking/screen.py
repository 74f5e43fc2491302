"""The second step of a check: run the probes, and write down how each came out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise

from ..core import clock
from ..core.call import Call
from ..core.case import Sizes, reaches
from ..core.checks import Feature, Probe, Role
from ..core.judge import Exact
from ..core.mixes import Trait
from ..core.progress import announce, progress
from ..core.result import Status
from ..core.trial import Trial, first_line
from ..core.verdict import Obstacle, Verdict
from .caller import Caller, drop
from .declared import refused_for, reneged
from .outcome import Outcome, unanswered
from .resolution import resolution
from .staging import Staged, in_advance, inside, stage

_SMALL = 10_000  # values. Features that a kernel refuses show on probes up to this size, which come first
_MOST_ANNOUNCED = 3
_SLOW = 0.5  # seconds for a probe, of a backend that is known to be slow
_LOOK_AHEAD = 12  # probes. The next child starts this long before one that will end the current child


@dataclass(frozen=True)
class _Region:
    """The calls that are at least this large on every axis, and have all of these features."""

    sizes: Sizes
    features: frozenset[Feature] = frozenset()

    def holds(self, call: Call) -> bool:
        return reaches(call.case.sizes, self.sizes) and all(feature.shows_in(call) for feature in self.features)

    def widened(self, other: "_Region") -> "_Region":
        sizes = {axis: min(size, other.sizes[axis]) for axis, size in self.sizes.items()}
        return _Region(sizes, self.features & other.features)


@dataclass
class Screen:
    """Which probes run depends on how the earlier ones came out, never on how long they took, short of a time limit."""

    caller: Caller
    log: list[Outcome] = field(default_factory=list)  # all so far, for a check that is stopped
    reached: int = 0  # how many probes `run_all` has been through
    _deadly: _Region | None = None  # where it has died or hung
    _too_large: list[_Region] = field(default_factory=list)  # where it ran out of time, or was killed for memory
    _stalls: int = 0
    _known_good: Call | None = None  # the first call that it got right
    _refused: frozenset[Trait] = frozenset()  # later mixes go without these
    _announced: set[str] = field(default_factory=set)  # groups

    def run_all(self, probes: Sequence[Probe], dtype: str) -> list[Outcome]:
        """The outcomes, in order. If neither a first call nor a basic probe is answered, the others are not tried.

        Once a probe has failed, half of a time limit is kept for finding the cause.
        """
        outcomes: list[Outcome] = []
        basic = sum(probe.role is Role.BASIC for probe in probes)
        callable_at_all = self.caller.answered is not None
        reserve = clock.seconds_left() / 2
        with_next = pairwise(chain(self._staged(probes, dtype), [None]))
        for index, (staged, following) in enumerate(progress(with_next, "probes", len(probes))):
            assert staged
            probe = staged.probe
            if probe.role is not Role.BASIC and not callable_at_all:
                break
            if self._announced and clock.seconds_left() < reserve:
                raise clock.TimeIsUp
            if any(later.damaging for later in probes[index : index + _LOOK_AHEAD]):
                self.caller.subject.runner.prepare()
            outcome = self._run(staged, then=self._sure_to_follow(probe, following))
            self.reached += 1
            if outcome.obstacle is not Obstacle.OUTSIDE or probe.role is Role.BASIC or probe.requested or probe.again:
                outcomes.append(outcome)
            final = outcome.final
            callable_at_all |= final.right or (final.failed and not (final.result and final.result.fatal))
            if index + 1 == basic:
                self._bar_conventions(outcomes)
        return outcomes

    def _staged(self, probes: Sequence[Probe], dtype: str) -> Iterator[Staged | Outcome]:
        """A probe's turn picks which of the values that the domain lists it is moved to, if it is outside."""
        subject, domain = self.caller.subject, self.caller.domain
        turns = (None if probe.role is Role.BASIC else index for index, probe in enumerate(probes))
        jobs = (
            partial(stage, subject, probe, dtype, replace(domain, turn=turn), self._refused)
            for probe, turn in zip(probes, turns)
        )
        return in_advance(jobs) if subject.runner.isolated else (job() for job in jobs)

    def _sure_to_follow(self, probe: Probe, following: Staged | Outcome | None) -> Call | None:
        """The next call of the same process once this probe is answered, whether rightly or not."""
        if not isinstance(following, Staged) or not probe.role is following.probe.role is Role.ORDINARY:
            return None
        if probe.damaging or following.call.risky or self._reason_to_skip(following.probe, following.call):
            return None
        return following.call

    def _bar_conventions(self, basic: Sequence[Outcome]) -> None:
        """A kernel that does not reduce its losses on the basic probes may not start to at some size."""
        caller = self.caller
        if all(outcome.final.right for outcome in basic):
            shown = {cause for outcome in basic for cause in outcome.final.conventions}
            caller.terms = replace(caller.terms, barred=caller.checks.steady - shown)

    def run(self, probe: Probe, dtype: str, may_drop: Sequence[Feature] | None = None) -> Outcome:
        """One probe in `dtype`. If it is refused, it is tried again without some of `may_drop`, by default any."""
        return self._run(stage(self.caller.subject, probe, dtype, self.caller.domain), may_drop)

    def _run(
        self, staged: Staged | Outcome, may_drop: Sequence[Feature] | None = None, then: Call | None = None
    ) -> Outcome:
        outcome = self._try(staged, may_drop, then) if isinstance(staged, Staged) else staged
        if outcome.obstacle is not Obstacle.OUTSIDE:
            self.log.append(outcome)
        self._announce(outcome.final)
        self._remember_refused_trait(outcome.final)
        return outcome

    def _try(self, staged: Staged, may_drop: Sequence[Feature] | None, then: Call | None) -> Outcome:
        probe, call = staged.probe, staged.call
        if reason := self._reason_to_skip(probe, call):
            return Outcome(probe, Verdict.NOT_RUN, reason, Obstacle.SKIPPED, call.case.sizes)
        outcome = self._measure(probe, call, staged.exact, then)
        if outcome.obstacle is not Obstacle.REFUSED or call.label is not None:
            return outcome
        second_try = self._second_try(probe, call, may_drop)
        if not second_try and probe.role is Role.ORDINARY and (kept := self._too_costly_to_drop(call)):
            reason = f"it would be too large without {kept.present}, which the kernel refuses"
            return Outcome(probe, Verdict.NOT_RUN, reason, Obstacle.SKIPPED, call.case.sizes)
        outcome = replace(outcome, second_try=second_try)
        if not outcome.final.failed and unanswered([outcome], False) and refused_for(self.caller, call.case):
            assert outcome.result
            return Outcome.of(probe, reneged(Trial.of(call, outcome.result, self.caller.terms)))
        return outcome

    def _too_costly_to_drop(self, call: Call) -> Feature | None:
        """A feature that the kernel is free to refuse, is known to, and that no second try could take out."""
        rest, _ = drop(call, self.caller.refuses)
        return next((each for each in self.caller.refuses if each.dispensable and each.shows_in(rest)), None)

    def _announce(self, outcome: Outcome) -> None:
        """The first failure of the first few groups, since the report may be long in coming."""
        probe = outcome.probe
        if outcome.failed and probe.role is not Role.HAZARD and probe.group not in self._announced:
            self._announced.add(probe.group)
            if len(self._announced) <= _MOST_ANNOUNCED:
                announce(f'lossprobe: {outcome.verdict} on "{probe.group}: {probe.name}": {first_line(outcome.detail)}')

    def _remember_refused_trait(self, outcome: Outcome) -> None:
        """Only where one trait alone can be behind what a second try went without."""
        dropped = {feature.cause for feature in outcome.dropped}
        suspects = [trait for trait in outcome.probe.mix.traits if trait.cause in dropped] if outcome.probe.mix else []
        if len(suspects) == len(dropped) == 1:
            self._refused |= {*suspects}

    def _reason_to_skip(self, probe: Probe, call: Call) -> str:
        subject = self.caller.subject
        if probe.damaging and not subject.runner.isolated:
            return "it could damage the caller's own process"
        if probe.role is Role.OWN:
            return ""
        optional = probe.role is Role.ORDINARY and not probe.requested
        if optional and subject.backend.seconds_for(call.case, subject.device) > _SLOW:
            return "this backend is slow at that size; a case of your own runs at any size"
        if self._deadly and self._deadly.holds(call):
            return "it is like the probes on which the kernel has already died or hung"
        if any(region.holds(call) for region in self._too_large):
            return "the kernel ran out of time or memory on a smaller probe"
        return ""

    def _measure(self, probe: Probe, call: Call, exact: Exact | None = None, then: Call | None = None) -> Outcome:
        trial = self.caller.run(call, retry=self._deadly is None, exact=exact, then=then)
        trial = self._count_stray(trial)
        if trial.right and not self._known_good:
            self._known_good, self.caller.answered = call, self.caller.answered or call.case
        if probe.role is not Role.HAZARD:
            trial = self._count_breakdown(trial)
            self._remember_death(trial)
        if probe.damaging and trial.verdict not in (Verdict.REFUSED, Verdict.NOT_RUN):
            self.caller.subject.runner.restart()
        outcome = Outcome.of(probe, trial)
        if probe.role in (Role.OWN, Role.TWIN) and (trial.right or trial.obstacle is Obstacle.RUN_OUT):
            return replace(outcome, resolution=resolution(trial))
        return outcome

    def _count_stray(self, trial: Trial) -> Trial:
        """A crash that a fresh process does not repeat is still a crash: that is how damage to memory shows.

        One timeout or SIGKILL may be the machine's doing. A second, where time was ample, is the kernel's.
        """
        stray = trial.result.earlier
        if stray is None or trial.failed or stray.status is Status.OUT_OF_MEMORY:
            return trial
        if stray.status is not Status.DIED:
            if not self.caller.pace.is_ample(self.caller.subject.timeout, trial.call.case):
                return trial
            self._stalls += 1
            if self._stalls < 2:
                return trial
        return trial.with_result(stray)

    def _count_breakdown(self, trial: Trial) -> Trial:
        """A refusal is a crash if the kernel now also refuses a call that it got right: it has stopped working."""
        if trial.obstacle is not Obstacle.REFUSED or self._known_good is None:
            return trial
        if self.caller.run(self._known_good).obstacle is not Obstacle.REFUSED:
            return trial
        self.caller.subject.runner.restart()
        message = f"it now refuses even input that it answered before: {trial.result.message}"
        return trial.with_result(replace(trial.result, status=Status.DIED, message=message))

    def _remember_death(self, trial: Trial) -> None:
        """Each death costs a process and the verdict is settled, so later probes that are like these are left out."""
        if not trial.result.fatal:
            return
        if not trial.failed:
            self._too_large.append(_Region(trial.call.case.sizes))
            return
        features = frozenset(each for each in self.caller.checks.all_features if each.shows_in(trial.call))
        region = _Region(trial.call.case.sizes, features)
        self._deadly = self._deadly.widened(region) if self._deadly else region

    def _second_try(self, probe: Probe, call: Call, may_drop: Sequence[Feature] | None) -> Outcome | None:
        """The probe without the features that the kernel refuses, so that its other features still count."""
        caller = self.caller
        if may_drop is None:
            explore = probe.role is not Role.HAZARD and call.case.values.size <= _SMALL
            may_drop = [each for each in caller.checks.refusable if explore or each.cosmetic or each in caller.refuses]
        may_drop = [feature for feature in may_drop if feature.setting not in caller.declared]
        if probe.otherwise:
            other = inside(replace(probe, make=probe.otherwise), caller.domain)[1]
            other = other.on(other.case.cast(call.case.dtype))
            lost = tuple(each for each in caller.refuses if each.shows_in(call) and not each.shows_in(other))
            if lost and (outcome := self._try_without(probe, other, caller.refuses)):
                return replace(outcome, dropped=(*lost, *outcome.dropped))

        known = [feature for feature in caller.refuses if feature in may_drop]
        others = [feature for feature in may_drop if feature not in known]
        tried: tuple[Feature, ...] = ()
        for count in range(len(others) + 1):
            # One more each time. The known ones go last, since another may bring one of them back in.
            _, dropped = drop(call, others[:count] + known)
            if dropped != tried and (outcome := self._try_without(probe, call, dropped)):
                return self._put_back(probe, call, outcome)
            tried = dropped
        return None

    def _put_back(self, probe: Probe, call: Call, outcome: Outcome) -> Outcome:
        """Restore each feature that the kernel does take, and remember the rest."""
        for feature in outcome.dropped:
            fewer = [each for each in outcome.dropped if each is not feature]
            if fewer and feature not in self.caller.refuses and (fuller := self._try_without(probe, call, fewer)):
                if outcome.failed and not fuller.failed:
                    return outcome  # a failure that was measured is never given up
                outcome = fuller
        self.caller.refuses += [feature for feature in outcome.dropped if feature not in self.caller.refuses]
        return outcome

    def _try_without(self, probe: Probe, call: Call, features: Sequence[Feature]) -> Outcome | None:
        """None if that is refused too."""
        changed, dropped = drop(call, features)
        if not self.caller.may_change(call, changed):
            return None
        outcome = self._measure(probe, changed)
        return None if outcome.obstacle is Obstacle.REFUSED else replace(outcome, dropped=dropped)
