"""Trying one guess at a signature on a few tiny inputs, and what that is evidence of."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..backend.adapt import signature_of
from ..backend.subject import Subject
from ..core.arrays import log_softmax
from ..core.call import Call
from ..core.judge import Terms
from ..core.supports import Outside, Supports
from ..core.traits import Recipe
from ..core.trial import Trial
from ..core.verdict import Symptom
from .caller import Caller
from .guesses import Guess

_NEAR = 0.1  # a relative error that a fault may explain, and a misread input hardly can


def is_understood(trial: Trial) -> bool:
    """Whether all but the gradient is right. That has no say, or another signature could excuse a fault of it."""
    judged = [each.name for each in trial.call.case.operation.outputs if not each.gradient]
    return all(name in trial.parts and trial.parts[name].ratio <= 1 for name in judged)


def _has_mostly_right_gradient(trial: Trial) -> bool:
    names = [each.name for each in trial.call.case.operation.outputs if each.gradient and each.name in trial.parts]
    telling = [trial.parts[name].ratios[np.abs(trial.parts[name].expected) > 1e-2] for name in names]
    return any(2 * np.count_nonzero(ratios <= 1) > len(ratios) for ratios in telling)


def _hands_back_its_scores(trial: Trial) -> bool:
    """Whether what was taken for a gradient is the input or its log-softmax, beside a loss that autograd can derive."""
    items, of_a_loss = trial.result.items, trial.call.case.operation.differentiable
    if not (of_a_loss and trial.failure.in_gradient and len(items) == 2 and items[0].has_graph):
        return False
    return np.allclose(log_softmax(trial.outputs[1]), log_softmax(trial.call.case.values), atol=0.1)


@dataclass(frozen=True, eq=False)
class Attempt:
    """A guess, and the calls that were made under it."""

    guess: Guess
    trials: tuple[Trial, ...]

    @property
    def right_count(self) -> int:
        return sum(map(is_understood, self.trials))

    @property
    def wrong_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.failed and not is_understood(trial)]

    @property
    def measured(self) -> list[Trial]:
        """Those whose outputs had the right shapes."""
        return [trial for trial in self.trials if trial.parts]

    @property
    def answered(self) -> bool:
        return any(trial.parts or trial.failure.symptom is Symptom.SHAPE for trial in self.trials)

    @property
    def is_near(self) -> bool:
        """Whether a fault explains its errors better than a misreading: they are small, or spare most of a gradient."""
        return self.distance < _NEAR or (bool(self.measured) and all(map(_has_mostly_right_gradient, self.measured)))

    @property
    def distance(self) -> float:
        """The typical relative error of the first output."""
        errors = [trial.parts[trial.call.case.operation.outputs[0].name].rel_error for trial in self.measured]
        return statistics.median_high([error if error >= 0 else math.inf for error in errors] or [math.inf])


@dataclass
class Tryout:
    """A kernel, and the tiny inputs to try its signatures on."""

    subject: Subject
    recipes: list[Recipe]
    dtype: str
    domain: Supports
    terms: Terms
    deaths: int = 0

    def run(self, guess: Guess, recipe: Recipe, shift: float = 0) -> Trial | None:
        """One call, with `shift` added to its scores. None if there is no such input at the settings of that guess."""
        subject = replace(self.subject, signature=guess.signature, rejected=set(), unheeded=set())  # it may mislearn
        caller = Caller(subject, self.terms, self.domain | guess.built_in, profile=False)
        try:
            case = caller.checks.make(caller.checks.inside(recipe, caller.domain), caller.domain).case
        except Outside:
            return None
        trial = caller.run(Call((case.with_values(case.values + shift) if shift else case).cast(self.dtype)))
        self.deaths += trial.result.fatal
        return trial

    def attempt(self, guess: Guess, flawless: bool = False) -> Attempt:
        """It stops once the guess is hopeless: at a death, after two misses, or if `flawless`, at one wrong answer."""
        attempt = Attempt(guess, ())
        for recipe in self.recipes:
            if trial := self.run(guess, recipe):
                if "returns" not in guess.keywords and _hands_back_its_scores(trial):
                    return self.attempt(self.changed(guess, returns=(self.subject.op.outputs[0].name, None)), flawless)
                attempt = Attempt(guess, (*attempt.trials, trial))
                hopeless = len(attempt.trials) > 1 and not attempt.measured
                if trial.result.fatal or hopeless or (flawless and trial.parts and attempt.wrong_trials):
                    break
        return attempt

    def other_returns(self, attempt: Attempt) -> Iterator[Guess]:
        """If its outputs had the wrong shapes, the same guess with each other meaning that they may have."""
        guess, choices = attempt.guess, self.subject.op.choices
        misshapen = [trial for trial in attempt.trials if trial.failure.symptom is Symptom.SHAPE]
        if misshapen and choices.guess_returns and "returns" not in guess.keywords:
            for returns in choices.guess_returns(misshapen[0].call.case, misshapen[0].result.items):
                yield self.changed(guess, returns=returns)

    def changed(self, guess: Guess, **keywords: object) -> Guess:
        keywords = {**guess.keywords, **keywords}
        signature = signature_of(self.subject.op, keywords, self.subject.parameters)
        return replace(guess, keywords=keywords, signature=signature)
