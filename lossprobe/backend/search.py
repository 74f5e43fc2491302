"""Trying guesses at a signature on a few tiny inputs, until the kernel is right under one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.adapt import signature_of
from ..core.arrays import log_softmax
from ..core.call import Call
from ..core.judge import Terms
from ..core.result import Status
from ..core.supports import Outside, Supports
from ..core.traits import Recipe
from ..core.trial import Trial
from ..core.verdict import Symptom
from ..operations import checks_of
from .guesses import Guess, is_understood, may_mean_something_else
from .subject import Subject

_MOST_DEATHS = 4  # each costs a process
_REPEATS = 4  # of a wrong call, to see whether the failure comes and goes


@dataclass
class Search:
    """The guesses that have been tried in one domain and one dtype."""

    subject: Subject
    recipes: list[Recipe]
    dtype: str
    domain: Supports
    terms: Terms
    tried: list[Guess] = field(default_factory=list)
    best: Guess | None = None  # the one to beat, which is right on some input
    deaths: int = 0

    @property
    def answering(self) -> list[Guess]:
        """Those under which the kernel returned something."""
        return [guess for guess in self.tried if guess.answered]

    def run(self, guesses: Sequence[Guess]) -> None:
        """Try each in turn, until one is right on every input, the kernel hangs, or it has died several times."""
        for guess in guesses:
            if self._is_pointless(guess):
                continue
            guess = self._try(guess)
            for other in self._other_returns(guess):
                self._try(other)
            if guess in (self.tried[0], self.best) and self._is_right_at_times(guess):
                self.best = guess
                return
            is_settled = self.best and self.best.right_count == len(self.best.trials)
            hung = any(trial.result.status is Status.TIMED_OUT for trial in guess.trials)
            if is_settled or hung or self.deaths >= _MOST_DEATHS:
                return

    def trial(self, guess: Guess, recipe: Recipe, shift: float = 0) -> Trial | None:
        """One call, with `shift` added to its scores. None if there is no such input at the settings of that guess."""
        subject = self._called_by(guess)
        checks, domain = checks_of(subject.op), self.domain | guess.built_in
        try:
            case = checks.make(checks.inside(recipe, domain), domain).case
        except Outside:
            return None
        case = (case.with_values(case.values + shift) if shift else case).cast(self.dtype)
        trial = subject.run(Call(case), terms=self.terms, retry=False)
        self.deaths += trial.result.fatal
        return trial

    def with_trials(self, guess: Guess, must_be_flawless: bool = False) -> Guess:
        """The guess, tried on each input until it is hopeless: after a death, or two calls that gave nothing."""
        guess = replace(guess, trials=())
        for trial in filter(None, (self.trial(guess, recipe) for recipe in self.recipes)):
            if "returns" not in guess.keywords and _hands_back_its_scores(trial):
                loss_only = self.changed(guess, returns=(self.subject.op.outputs[0].name, None))
                return self.with_trials(loss_only, must_be_flawless)
            guess = replace(guess, trials=(*guess.trials, trial))
            is_silent = len(guess.trials) > 1 and not guess.measured
            if trial.result.fatal or is_silent or (must_be_flawless and trial.parts and guess.wrong_trials):
                break
        return guess

    def changed(self, guess: Guess, **keywords: object) -> Guess:
        """The guess with other keywords of `adapt`."""
        keywords = {**guess.keywords, **keywords}
        signature = signature_of(self.subject.op, keywords, self.subject.parameters)
        return replace(guess, keywords=keywords, signature=signature)

    def _called_by(self, guess: Guess) -> Subject:
        """A copy, since it may mislearn from a wrong guess. A wrong reduction says nothing about the signature."""
        return replace(self.subject, signature=guess.signature, reduction=None)

    def _is_right_at_times(self, guess: Guess) -> bool:
        """Whether a call that gave wrong numbers is right when it is repeated. A wrong signature is wrong every time.

        Without this test, a kernel with a race would be taken to have the first signature under which it is lucky.
        """
        subject = self._called_by(guess)
        calls = [trial.call for trial in guess.wrong_trials if trial.parts][:1] * _REPEATS
        return any(is_understood(subject.run(call, terms=self.terms, retry=False)) for call in calls)

    def _is_pointless(self, guess: Guess) -> bool:
        """Stop trying integer dtypes after the first match, and fewer arguments after an answer with all of them.

        Another value of an optional setting, or none, is tried only if the kernel refuses the usual one. A wrong
        answer to that may be a fault.
        """
        usual = next((each for each in self.tried if each.keywords == guess.keywords), None)
        has_optional = any(each.optional and each.name in guess.built_in for each in self.subject.op.case.declared())
        if has_optional and usual and not usual.unanswered_count:
            return True
        if self.best and guess.signature.integers != self.best.signature.integers:
            return True
        return any(
            set(first.signature.arguments)
            - {*guess.signature.arguments, *may_mean_something_else(self.subject, first.signature)}
            for first in self.answering[:1]
        )

    def _try(self, guess: Guess) -> Guess:
        guess = self.with_trials(guess, must_be_flawless=self.best is not None)
        is_untouched = guess.measured and all(np.isnan(trial.outputs[0]).all() for trial in guess.measured)
        if guess.signature.buffers and guess.departures and is_untouched:  # so those were no output parameters
            guess = replace(guess, trials=())
        if guess.right_count:
            guess = replace(guess, trials=(*guess.trials, *self._at_other_settings(guess)))
            if self.best is None or self._beats(guess, self.best):
                self.best = guess
        self.tried.append(guess)
        return guess

    def _other_returns(self, guess: Guess) -> Iterator[Guess]:
        """If its outputs had the wrong shapes, the same guess with each other meaning that they may have."""
        misshapen = [trial for trial in guess.trials if trial.failure.symptom is Symptom.SHAPE]
        if misshapen and "returns" not in guess.keywords:
            for returns in self.subject.op.choices.guess_returns(misshapen[0].call.case, misshapen[0].result.items):
                yield self.changed(guess, returns=returns)

    def _at_other_settings(self, guess: Guess) -> Iterator[Trial]:
        """A default value tells nothing where it lands in a parameter that may mean something else."""
        for name in may_mean_something_else(self.subject, guess.signature):
            others = Supports.at({name: self.subject.op.choices.built_in[name][1]})
            if name not in self.domain and (trial := self.trial(replace(guess, built_in=others), self.recipes[0])):
                yield trial

    def _beats(self, guess: Guess, best: Guess) -> bool:
        """It must be flawless, and explain the wrong answers. Else the kernel takes both forms, and one is faulty.

        To refuse the input that had a wrong answer explains nothing. A setting that goes into **kwargs is in doubt
        too if the kernel refuses another value of it, since it may never read that keyword.
        """
        if guess.right_count == best.right_count and guess.unanswered_count > best.unanswered_count:
            return False
        refuses_other = not all(trial.parts for trial in best.trials[len(self.recipes) :])
        is_in_doubt = best.wrong_trials or (best.signature.by_name and refuses_other)
        if guess.wrong_trials or guess.right_count < best.right_count + (not is_in_doubt):
            return False
        for choice in self.subject.op.choices.chosen(guess.signature.choices):
            is_new = best.signature.choices[choice.keyword] != choice.value
            if choice.lookalike and is_new and any(trial.parts for trial in best.wrong_trials):
                steps = tuple(choice.lookalike if step in choice.steps else step for step in guess.signature.steps)
                disguised = replace(guess, signature=replace(guess.signature, steps=steps))
                return self.with_trials(disguised, must_be_flawless=True).right_count == guess.right_count
        return True


def _hands_back_its_scores(trial: Trial) -> bool:
    """Whether what was taken for a gradient is the input or its log-softmax, beside a loss that autograd can derive."""
    items, of_a_loss = trial.result.items, trial.call.case.operation.differentiable
    if not (of_a_loss and trial.failure.in_gradient and len(items) == 2 and items[0].has_graph):
        return False
    return np.allclose(log_softmax(trial.outputs[1]), log_softmax(trial.call.case.values), atol=0.1)
