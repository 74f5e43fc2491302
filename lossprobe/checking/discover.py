"""Before the probes: how does this kernel want to be called? Another signature is adopted only on clear evidence."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from ..backend.adapt import choices_named
from ..backend.given import hidden_tensors
from ..backend.subject import Subject
from ..core.case import Case
from ..core.checks import Checks
from ..core.judge import Terms
from ..core.result import Status
from ..core.signature import Signature
from ..core.supports import Supports
from ..core.trial import Trial
from ..operations import checks_of
from ..running.errors import is_device_error
from .attempts import Attempt, Tryout, is_understood
from .guesses import Guess, contradiction, guesses, kept_settings, may_mean_something_else
from .own import most_telling, own_domain

_MOST_DEATHS = 4  # each costs a process


class Doubt(Enum):
    """Why no signature was adopted."""

    NONE = auto()
    REFUSES = auto()  # the documented call and all others. The probes still run, since it may take other input
    RAISES = auto()  # under every one, and other input would be passed by a guess
    FITS_NONE = auto()  # it answers only under guesses, and is wrong under all of them
    CONTRADICTED = auto()  # it is right only against the name of a parameter, or with one left out
    OTHER_VARIANT = auto()  # it is right for a variant that was not asked for
    HIDDEN_INPUT = auto()  # it keeps a tensor that belongs to the input


@dataclass(frozen=True, eq=False)
class Discovery:
    """How a kernel is called, or why that is not known."""

    signature: Signature
    built_in: Supports = field(default_factory=Supports)
    doubt: Doubt = Doubt.NONE
    trials: tuple[Trial, ...] = ()  # under that signature
    first_guess: bool = True  # so the calls were fair ones, and their failures count
    misread: tuple[str, ...] = ()  # the forms without which it gave wrong numbers and no error, in words
    variant: Mapping[str, Any] = field(default_factory=dict)  # the settings that it is right for, if OTHER_VARIANT
    needs: Mapping[str, Any] = field(default_factory=dict)  # further ones, without which it gave no answer
    domain: Supports = field(default_factory=Supports)  # of the trials

    @property
    def blocks(self) -> bool:
        """Whether a probe that failed would prove nothing."""
        return self.doubt not in (Doubt.NONE, Doubt.REFUSES)

    @property
    def backward_raises(self) -> bool:
        """Whether it did on every call whose forward pass gave an answer."""
        return self.answered is not None and all(trial.result.error for trial in self.trials if trial.parts)

    @property
    def answered(self) -> Case | None:
        """An input that the kernel takes."""
        return next((trial.call.case for trial in self.trials if trial.parts), None)


def discover(
    subject: Subject,
    declared: Supports,
    given: Supports,
    own: Sequence[Case],
    dtypes: Sequence[str],
    terms: Terms,
    seed: int,
) -> Discovery:
    """Try each domain in each dtype, until the kernel answers in one.

    given: the variants that the kernel holds. Only where `declared` names none may it turn out to be another.
    """
    if hidden_tensors(subject):
        return Discovery(subject.signature, doubt=Doubt.HIDDEN_INPUT)
    is_open = not any(name in declared for name in subject.op.case.variant_names())
    set_by_cases, declared = {name for case in own for name in case.variants}, declared | given
    checks = checks_of(subject.op)
    domains, recipes = _domains(checks, declared, own), [replace(each, seed=seed) for each in checks.named["basic"]]
    candidates, unanswered = guesses(subject, declared, domains[0]), []

    def searched(domain: Supports, dtype: str) -> _Search:
        tryout = Tryout(subject, recipes, dtype, domain, terms)
        search = _Search(tryout, declared, set_by_cases, is_open)
        search.run(candidates)
        return search

    for domain, dtype in itertools.product(domains, dtypes):
        search = searched(domain, dtype)
        if search.answered or search.tryout.deaths:
            return replace(search.conclusion(own), domain=domain)
        unanswered.append(search.attempts)
    for needs in subject.op.choices.last_resorts:
        is_variant = not needs.keys().isdisjoint(subject.op.case.variant_names())
        may_vary = is_open and not set_by_cases
        if may_vary or not is_variant:
            search = searched(declared | Supports.at(_allowed(needs, declared)), dtypes[0])
            if may_vary and (found := search.as_other_variant(needs)):
                return found
            if search.answered and not is_variant:
                return replace(search.conclusion(own), domain=domains[0], needs=needs)
    return replace(_never_answered(subject, unanswered[0]), domain=domains[0])


def _allowed(values: Mapping[str, Any], declared: Supports) -> dict[str, Any]:
    return {name: value for name, value in values.items() if declared.allows(name, value)}


def _domains(checks: Checks, declared: Supports, own: Sequence[Case]) -> list[Supports]:
    """The settings of the user's batch; its sizes too; what is declared; and anything, in case that is refused."""
    domains = []
    if own:
        case = most_telling(own)
        domains += [own_domain(checks, case, declared, axes) for axes in ([checks.width], list(case.sizes))]
    domains += [declared, Supports()]
    return [domain for at, domain in enumerate(domains) if domain not in domains[:at]]


def _never_answered(subject: Subject, attempts: list[Attempt]) -> Discovery:
    """Show the first call that Python could make at all."""
    raised = [each for each in attempts if each.trials and each.trials[0].result.error]
    shown = (raised or attempts)[0]
    broke = [trial.result for trial in shown.trials if trial.result.status is Status.BROKE]
    doubt = Doubt.REFUSES if shown.guess.certain and not broke else Doubt.RAISES
    if subject.backend.library or any(is_device_error(result.message) for result in broke):
        doubt = Doubt.NONE
    return Discovery(shown.guess.signature, shown.guess.built_in, doubt, shown.trials, first_guess=False)


@dataclass
class _Search:
    tryout: Tryout
    declared: Supports
    set_by_cases: set[str]  # the variants that the user's cases set
    may_be_other_variant: bool
    attempts: list[Attempt] = field(default_factory=list)
    best: Attempt | None = None  # the one to beat, which is right on some input

    @property
    def answered(self) -> bool:
        return any(attempt.answered for attempt in self.attempts)

    def run(self, candidates: list[Guess]) -> None:
        """Until one is right on every input."""
        for guess in candidates:
            if self._is_pointless(guess):
                continue
            attempt = self._try(guess)
            for other in self.tryout.other_returns(attempt):
                self._try(other)
            if self.best and self.best.right_count == len(self.best.trials):
                return
            stuck = any(trial.result.status is Status.TIMED_OUT for trial in attempt.trials)
            if stuck or self.tryout.deaths >= _MOST_DEATHS:
                return

    def _is_pointless(self, guess: Guess) -> bool:
        """Stop trying integer dtypes after the first match, and fewer arguments after an answer with all of them."""
        if not self.attempts:
            return False
        if self.best and guess.signature.integers != self.best.guess.signature.integers:
            return True
        answering = next((attempt.guess.signature for attempt in self.attempts if attempt.answered), None)
        if answering is None:
            return False
        left_out = set(answering.arguments) - set(guess.signature.arguments)
        return not left_out <= set(may_mean_something_else(self.tryout.subject, answering))

    def _try(self, guess: Guess) -> Attempt:
        attempt = self.tryout.attempt(guess, flawless=self.best is not None)
        if attempt.right_count:
            attempt = replace(attempt, trials=(*attempt.trials, *self._at_other_settings(guess)))
        self.attempts.append(attempt)
        if attempt.right_count and (self.best is None or self._replaces(attempt, self.best)):
            self.best = attempt
        return attempt

    def _at_other_settings(self, guess: Guess) -> Iterator[Trial]:
        """A default value tells nothing where it lands in a parameter that may mean something else."""
        tryout = self.tryout
        for name in may_mean_something_else(tryout.subject, guess.signature):
            others = Supports.at({name: tryout.subject.op.choices.built_in[name][1]})
            if name not in tryout.domain and (trial := tryout.run(replace(guess, built_in=others), tryout.recipes[0])):
                yield trial

    def _replaces(self, attempt: Attempt, best: Attempt) -> bool:
        """It must be flawless, and explain the wrong answers. Else the kernel takes both forms, and one is faulty."""
        needed = best.right_count if best.wrong_trials else best.right_count + 1
        if attempt.wrong_trials or attempt.right_count < needed:
            return False
        if not any(trial.parts for trial in best.wrong_trials):
            return True
        signature, choices = attempt.guess.signature, self.tryout.subject.op.choices
        for choice in choices.chosen(signature.choices):
            if choice.lookalike and choice not in choices.chosen(best.guess.signature.choices):
                steps = tuple(choice.lookalike if step is choice.step else step for step in signature.steps)
                disguised = replace(attempt.guess, signature=replace(signature, steps=steps))
                return bool(self.tryout.attempt(disguised, flawless=True).right_count == attempt.right_count)
        return True

    def conclusion(self, own: Sequence[Case]) -> Discovery:
        """Right on some input, or near on most, is evidence. Without any, only a certain guess can accuse."""
        if self.may_be_other_variant and (other := self.as_other_variant({})):
            return other
        if self.best:
            return self._adopt(self._as_held(self.best, own))
        answering = [attempt for attempt in self.attempts if attempt.answered]
        measured = [attempt for attempt in answering if attempt.measured]
        died = [attempt for attempt in self.attempts[:1] if attempt.trials and attempt.trials[-1].result.fatal]
        nearest_first = sorted(measured, key=lambda each: each.distance)
        certain = [attempt for attempt in (*nearest_first, *answering, *died) if attempt.guess.certain]
        if adoptable := [attempt for attempt in nearest_first if attempt.is_near] or certain:
            return self._adopt(adoptable[0])
        return self._adopt(
            (nearest_first or answering or self.attempts)[0], Doubt.FITS_NONE if answering else Doubt.RAISES
        )

    def as_other_variant(self, needs: Mapping[str, Any]) -> Discovery | None:
        """If all its answers under one guess are right for a variant that was not asked for.

        needs: the sizes and variants without which it gave none.
        """
        fields = self.tryout.subject.op.case.declared()
        variants = {each.name for each in fields if each.variant and not (each.implied and self.set_by_cases)}
        for attempt in [self.best] if self.best else self.attempts:
            changes = self._changes_that_fit(attempt)
            if changes is not None and variants & {*changes, *needs}:
                return replace(self._adopt(attempt, Doubt.OTHER_VARIANT), variant=changes, needs=needs)
        return None

    def _changes_that_fit(self, attempt: Attempt) -> Mapping[str, Any] | None:
        """The undeclared settings with which all its answers are right. None if there are no such settings."""
        checks, trials = checks_of(self.tryout.subject.op), attempt.measured
        if not (trials and attempt.wrong_trials):
            return {} if trials else None
        # Tiny inputs cannot tell all variants apart. A larger one counts only if it fails, as a fault may need a size.
        larger = self.tryout.run(attempt.guess, checks.telling) if self.tryout.subject.op.case.variant_names() else None
        changes = checks.other_variant([*trials, larger] if larger and larger.failure.numerical else trials)
        named = {*self.declared.allowed, *self.set_by_cases}
        return changes if changes and changes.keys().isdisjoint(named) else None

    def _as_held(self, best: Attempt, own: Sequence[Case]) -> Attempt:
        """A kernel that takes the user's targets in the form that they had gets them so. It may run other code then."""
        subject = self.tryout.subject
        for choice in subject.op.choices.forms:
            held = own and all(case.held.choices.get(choice.keyword) == choice.value for case in own)
            is_open = (
                choice.keyword not in subject.stated and best.guess.signature.choices[choice.keyword] != choice.value
            )
            if held and is_open and choice.lookalike and not best.wrong_trials:
                attempt = self.tryout.attempt(self.tryout.changed(best.guess, **{choice.keyword: choice.value}))
                self.attempts.append(attempt)
                best = attempt if attempt.right_count == len(self.tryout.recipes) else best
        return best

    def _adopt(self, attempt: Attempt, doubt: Doubt = Doubt.NONE) -> Discovery:
        first, guess = self.attempts[0], attempt.guess
        if doubt is Doubt.NONE:
            if any(_may_have_done_harm(each, guess) for each in self.attempts):
                self.tryout.subject.runner.restart()
            guess = self._with_conventions(attempt)
            guess = replace(guess, built_in=guess.built_in | self._as_kept(guess))
            if contradiction(self.tryout.subject, guess.signature):
                doubt = Doubt.CONTRADICTED
        forms = self.tryout.subject.op.choices.chosen
        needed = [
            each for each in forms(attempt.guess.signature.choices) if each not in forms(first.guess.signature.choices)
        ]
        silently_wrong = any(trial.parts for trial in first.wrong_trials)
        return Discovery(
            signature=guess.signature,
            built_in=guess.built_in,
            doubt=doubt,
            trials=attempt.trials,
            first_guess=attempt is first,
            misread=tuple(choice.words for choice in needed if silently_wrong),
        )

    def _as_kept(self, guess: Guess) -> Supports:
        """A module that keeps a setting and acts on another is held to the one that it keeps."""
        kept = Supports.at(kept_settings(self.tryout.subject))
        return kept.without(name for name in kept.allowed if name not in guess.built_in or name in self.declared)

    def _with_conventions(self, attempt: Attempt) -> Guess:
        """The choices that change nothing in a call, and that show only on scores which are not normalised.

        If the kernel is wrong on those either way, the name of its parameter decides.
        """
        guess, subject = attempt.guess, self.tryout.subject
        named = choices_named(subject.op, guess.signature, subject.parameters)
        for choice in subject.op.choices.forms:
            if choice.convention and choice.keyword not in subject.stated and attempt.measured:
                trial = self.tryout.run(guess, self.tryout.recipes[0], shift=2)
                is_named = named.get(choice.keyword) == choice.value
                if trial and (choice.convention in trial.conventions or (is_named and not is_understood(trial))):
                    guess = self.tryout.changed(guess, **{choice.keyword: choice.value})
        return guess


def _may_have_done_harm(attempt: Attempt, adopted: Guess) -> bool:
    """A kernel that misreads its input may write where it should not."""
    inputs = attrgetter("signature.arguments", "signature.steps", "signature.integers")
    return attempt.answered and inputs(attempt.guess) != inputs(adopted)
