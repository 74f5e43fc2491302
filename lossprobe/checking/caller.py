"""Calling a kernel during a check, with what its earlier answers have shown of its habits."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ..backend.subject import Subject
from ..core.arrays import TooLarge, require_memory
from ..core.call import Call
from ..core.case import Case, reaches
from ..core.checks import NO_GRADIENT, Checks, Feature
from ..core.domain import Domain, Outside
from ..core.judge import Exact, Terms
from ..core.result import Status
from ..core.trial import Trial
from ..core.usage import Usage
from ..core.verdict import Cause, Obstacle, Symptom
from .pace import Pace

_HUNGRY = 2**24  # bytes. On a case that needs more, SIGKILL is taken for the out-of-memory killer


@dataclass
class Caller:
    """A subject, and what is known of it so far. Probes and experiments both go through here."""

    subject: Subject
    pace: Pace = field(default_factory=Pace)
    terms: Terms = Terms()
    returns_gradient: bool = False  # beside its loss, so that it may insist on an input that requires one
    refuses: list[Feature] = field(default_factory=list)
    hung: list[Call] = field(default_factory=list)
    profile: bool = True  # until an answer shows that the route can be seen without
    domain: Domain = Domain()  # that our own inputs keep to
    declared: Domain = Domain()  # the part of it that the user gave, in which a refusal is a failure
    answered: Case | None = None  # an input that it takes

    @property
    def checks(self) -> Checks:
        """The operation's, within the domain, and with the one feature that depends on the kernel's signature."""
        checks, domain = self.subject.op.require_checks(), self.domain
        inference = replace(NO_GRADIENT, dispensable=self.returns_gradient)
        settings = [inference if each is NO_GRADIENT else each for each in checks.settings]
        return replace(
            checks,
            smallest=domain.snapped(checks.smallest),
            fit=lambda sizes: domain.snapped(checks.fit(domain.snapped(sizes))),
            features=(self._own_integers, *(each for each in checks.features if not domain.fixes(each.setting))),
            settings=tuple(each for each in settings if not domain.fixes(each.setting)),
        )

    @cached_property
    def _own_integers(self) -> Feature:
        present, absent = "the integer types of your batch", self.subject.signature.integer_words
        return Feature(
            Cause.INTEGER_TYPE, present, absent, self.subject.in_its_integers, dispensable=True, cosmetic=True
        )

    def may_change(self, call: Call, changed: Call) -> bool:
        """A second try must not leave the domain."""
        return set(self.domain.strays(changed.case)) <= set(self.domain.strays(call.case))

    def run(self, call: Call, retry: bool = False, exact: Exact | None = None, then: Call | None = None) -> Trial:
        """One judged call. To run out of time or memory on a case that is large for this kernel accuses nobody.

        then: the call that comes next if this one is answered. The kernel works on it while this one is judged.
        """
        subject, limit, profile = self.subject, self._time_limit(call), self._needs_profiler(call)
        meanwhile = partial(self._begin, then) if then else None
        try:
            self._require_memory(call)
            trial = subject.run(
                call, exact, terms=self.terms, retry=retry, timeout=limit, profile=profile, meanwhile=meanwhile
            )
        except TooLarge as error:
            return Trial.not_run(call, Obstacle.TOO_LARGE, str(error))
        if trial.result.fatal or trial.result.earlier:
            subject.runner.prepare()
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

    def run_as_accepted(self, call: Call) -> Trial:
        """`run`, and after a refusal once more, without spare padding and what the kernel is known to refuse."""
        trial = self.run(call)
        if trial.obstacle is not Obstacle.REFUSED:
            return trial
        accepted, dropped = drop(call, [*self.checks.cosmetic_features, *self.refuses])
        return self.run(accepted) if dropped and self.may_change(call, accepted) else trial

    def _begin(self, call: Call) -> None:
        with contextlib.suppress(TooLarge):  # its own turn will say so
            self._require_memory(call)
            self.subject.begin(call, self._needs_profiler(call))

    def _require_memory(self, call: Call) -> None:
        call.case.require_memory()
        if call.copies > 1 and self.subject.device == "cpu":  # the input, its gradient, and that gradient scaled
            require_memory(3 * call.copies * call.case.values.nbytes, f"{call.copies:,} copies of the case")

    def _needs_profiler(self, call: Call) -> bool:
        has_no_graph = call.usage is Usage.NO_GRADIENT and bool(self.subject.backend.route)  # to show its route by
        return (self.profile or has_no_graph) and bool(self.subject.op.routes)

    def _may_reduce(self, trial: Trial) -> bool:
        """Whether a sample's outputs may depend on the size of its batch."""
        return bool(self.checks.steady - self.terms.barred) or trial.outputs[0].size < trial.call.case.batch_size

    def _hangs_like(self, call: Call) -> list[Call]:
        """A hang on a hazard says nothing about ordinary input."""
        return [earlier for earlier in self.hung if call.risky or not earlier.risky]

    def _time_limit(self, call: Call) -> float:
        """Once a kernel is known to hang, its further hangs are not waited out in full."""
        timeout = self.subject.timeout
        return min(timeout, 2 + 100 * self.pace.predict(call.case)) if self._hangs_like(call) else timeout

    def _is_hang(self, call: Call, limit: float) -> bool:
        """Where nothing near the case's size has been timed, first time ever larger plain cases on the way to it."""
        case = call.case
        if self.pace.is_ample(limit, case):
            return True
        if any(reaches(case.sizes, earlier.case.sizes) for earlier in self._hangs_like(call)):
            return True
        for sizes in self.pace.steps_towards(case):
            try:
                step = self.domain.moved(Call(self.subject.op.plain_case(sizes, dtype=case.dtype))).case
            except (Outside, TooLarge):
                continue
            result = self.subject.run(drop(Call(step), self.refuses)[0], retry=False, timeout=limit).result
            if result.status is Status.TIMED_OUT:
                return self.pace.is_ample(limit, step)
            if result.status is Status.ANSWERED:
                self.pace.record(step, result.seconds)
        return self.pace.is_ample(limit, case)

    def _learn_from(self, trial: Trial) -> None:
        if trial.result.status is Status.ANSWERED and trial.call.copies == 1:
            self.pace.record(trial.call.case, trial.result.seconds)
            self.profile &= trial.result.hidden
        self.returns_gradient |= len(trial.result.items) > 1 and len(trial.outputs) > 1
        if trial.right and not self.terms.form:
            self.terms = replace(self.terms, form=trial.form)
        if trial.right and trial.call.case.batch_size > 1 and not self.terms.seen:
            self.terms = replace(self.terms, seen=tuple(trial.conventions.values()))


def drop(call: Call, features: Iterable[Feature]) -> tuple[Call, tuple[Feature, ...]]:
    """The call without these features, and those of them that it had. One that would make it far larger stays."""
    dropped = []
    for feature in features:
        without = feature.without(call)
        if without and not is_costly(without, call):
            call = without
            dropped.append(feature)
    return call, tuple(dropped)


def is_costly(changed: Call, original: Call) -> bool:
    """Whether a changed call is both large and far larger than the one that it came from."""
    return changed.case.values.size > max(2 * original.case.values.size, 10**6)
