"""How does this kernel want to be called? Another signature is adopted only on clear evidence.

Each signature is tried on three tiny batches: with unequal lengths, with equal lengths, and with one sample. The
documented signature comes first, unless the parameters' names give another order.

- Another signature is adopted if the loss, or the weights and ids, are right under it. The search then ends, so a wrong
  gradient is a fault.
- If the documented signature is right on some of the batches, another must be right on all of them.
- A setting such as the blank is always passed if the kernel has a required parameter for it, or a parameter with a
  usual name. An optional parameter of another name in that place is tried with and without the setting, unless its
  default is of another type. So is **kwargs, which gets the setting under its usual name.
- A setting that the kernel does not take is built in. The values tried are what a module or a partial keeps under that
  name, then the value of the user's batch, then the usual values: the blank first, last or up to 4, and k up to 16. A
  module that stores one value and acts on another fails.
- No signature is adopted against a parameter's name, or by leaving a parameter out. That may be a fault, so the check
  is NOT CHECKED, with an `adapt` line for each reading.
- A kernel that is right under no signature is judged under the signature whose loss comes within 10%, or that gets most
  of the gradient right. Failing that, the kernel is FAILED if it answers the documented or stated call, or answers
  another call and has a parameter whose name says what the scores are. Otherwise it is NOT CHECKED.
- A loss has no `ignore_index` only if it has no such parameter and raises on a target of -100. If it silently
  trains on that row, the check is NOT CHECKED. A kernel that takes both two and three axes gets two.

A kernel that fits a variant which nobody named is NOT CHECKED, since only the user knows which was meant. It is FAILED
if another variant was named, or if only its gradient is that of a clamp or of FastEmit. The caps tried are 30 and 50,
and a factor of up to 1.05 on a router's weights is taken for a fault and not for a scale.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from ..core.adapt import choices_named
from ..core.case import Case
from ..core.checks import Checks
from ..core.judge import Terms
from ..core.result import Status
from ..core.signature import Signature
from ..core.supports import Supports
from ..core.trial import Trial
from ..operations import checks_of
from ..running.errors import is_device_error
from .given import given_domain, hidden_tensors
from .guesses import Guess, contradiction, guesses, is_understood, kept_settings, names_its_scores
from .search import Search
from .subject import Subject


class SignatureProblem(Enum):
    """Why no signature was adopted."""

    REFUSES = auto()  # the documented call and all others. The probes still run, since it may take other input
    RAISES = auto()  # under every one, and other input would be passed by a guess
    FITS_NONE = auto()  # it answers only under guesses, and is wrong under all of them
    CONTRADICTED = auto()  # it is right only against the name of a parameter, or with one left out
    OTHER_VARIANT = auto()  # it is right for a variant that was not asked for
    OTHER_REDUCTION = auto()  # it is right, but not for the reduction that it keeps as an attribute
    HIDDEN_INPUT = auto()  # it keeps a tensor that belongs to the input


@dataclass(frozen=True, eq=False)
class Discovery:
    """How a kernel is called, or why that is not known."""

    signature: Signature
    built_in: Supports = Supports()
    problem: SignatureProblem | None = None
    trials: tuple[Trial, ...] = ()  # under that signature
    domain: Supports = Supports()  # of the trials
    first_guess: bool = False  # so the calls were fair ones, and their failures count
    misread: tuple[str, ...] = ()  # the forms without which it gave wrong numbers and no error, in words
    variant: Mapping[str, Any] = field(default_factory=dict)  # the settings that it is right for, if OTHER_VARIANT
    needs: Mapping[str, Any] = field(default_factory=dict)  # further ones, without which it gave no answer

    @property
    def blocks(self) -> bool:
        """Whether a probe that failed would prove nothing."""
        return self.problem not in (None, SignatureProblem.REFUSES)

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
    own: Sequence[Case],
    dtypes: Sequence[str],
    terms: Terms,
    seed: int,
) -> Discovery:
    """Search for the signature in each domain and dtype, until the kernel answers in one.

    If it answers in none, the sizes and variants that some kernels insist on are tried too.
    Only where `supports` names no variant may it turn out to be another.
    own: the user's cases, whose settings and sizes are tried first.
    """
    if hidden_tensors(subject):
        return Discovery(subject.signature, problem=SignatureProblem.HIDDEN_INPUT)
    checks, variants = checks_of(subject.op), set(subject.op.case.variant_names())
    may_vary, declared = variants.isdisjoint(subject.declared.allowed), subject.declared | given_domain(subject)
    set_by_cases = {name for case in own for name in case.variants}
    named = {*declared.allowed, *set_by_cases}
    if set_by_cases:  # a variant that other fields imply is then no surprise
        variants -= {each.name for each in subject.op.case.declared() if each.implied}
    domains, recipes = _domains(checks, declared, own), [replace(each, seed=seed) for each in checks.named["basic"]]
    candidates, searches = guesses(subject, declared, domains[0]), []

    def searched(domain: Supports, dtype: str) -> Search:
        searches.append(Search(subject, recipes, dtype, domain, terms))
        searches[-1].run(candidates)
        return searches[-1]

    for search in itertools.starmap(searched, itertools.product(domains, dtypes)):
        if search.answering or search.deaths:
            other = _as_other_variant(search, variants, named, {}) if may_vary else None
            return other or _conclusion(search, declared, own)
    may_vary &= not set_by_cases
    for needs in subject.op.choices.last_resorts:
        is_variant = not variants.isdisjoint(needs)
        if may_vary or not is_variant:
            allowed = {name: value for name, value in needs.items() if declared.allows(name, value)}
            search = searched(declared | Supports.at(allowed), dtypes[0])
            if may_vary and (other := _as_other_variant(search, variants, named, needs)):
                return other
            if search.answering and not is_variant:
                return replace(_conclusion(search, declared, own), domain=domains[0], needs=needs)
    return _never_answered(searches[0])


def _domains(checks: Checks, declared: Supports, own: Sequence[Case]) -> list[Supports]:
    """The settings of the user's batch; its sizes too; what is declared; and anything, in case that is refused."""
    domains = []
    if own:
        # That with the largest samples, since at sizes such as k = 1 several signatures give the same answer.
        case = max(own, key=lambda each: math.prod(each.sizes.values()) // each.batch_size)
        domains += [checks.domain_of(case, declared, axes) for axes in ([checks.width], list(case.sizes))]
    domains = [domain.without(()) for domain in (*domains, declared, Supports())]
    return [domain for at, domain in enumerate(domains) if domain not in domains[:at]]


def _never_answered(search: Search) -> Discovery:
    """The first call that Python could make at all is the one to show."""
    raised = [each for each in search.tried if each.trials and each.trials[0].result.error]
    shown = (raised or search.tried)[0]
    broke = [trial.result for trial in shown.trials if trial.result.status is Status.BROKE]
    problem = SignatureProblem.REFUSES if shown.certain and not broke else SignatureProblem.RAISES
    is_known = search.subject.backend.library or any(is_device_error(result.message) for result in broke)
    return Discovery(shown.signature, shown.built_in, None if is_known else problem, shown.trials, search.domain)


def _conclusion(search: Search, declared: Supports, own: Sequence[Case]) -> Discovery:
    """To be right on some input, or near on most, is evidence for a guess.

    Without any, a kernel is accused only under a certain guess, or under the nearest one by which it answers every
    input, if its parameter's name says what the scores are or it is right for another variant. Otherwise it may
    want something that is never tried.
    """
    if search.best:
        return _adopt(search, _in_the_users_form(search, search.best, own), declared)
    nearest_first = sorted((each for each in search.tried if each.measured), key=lambda each: each.distance)
    died = [each for each in search.tried[:1] if each.trials and each.trials[-1].result.fatal]
    certain = [each for each in (*nearest_first, *search.answering, *died) if each.certain]
    complete = [each for each in nearest_first if len(each.measured) == len(search.recipes)]
    named = [each for each in complete if names_its_scores(search.subject, each.signature)]
    near, checks = [each for each in nearest_first if each.is_near], checks_of(search.subject.op)
    if adoptable := near or certain or named or [each for each in complete[:1] if checks.other_variant(each.measured)]:
        return _adopt(search, adoptable[0], declared)
    problem = SignatureProblem.FITS_NONE if search.answering else SignatureProblem.RAISES
    return _discovery(search, (nearest_first or search.answering or search.tried)[0], problem)


def _as_other_variant(
    search: Search, variants: set[str], named: set[str], needs: Mapping[str, Any]
) -> Discovery | None:
    """If all its answers under one guess are right for one of these variants, in settings that nobody `named`.

    To lack an optional setting, for which the kernel has no parameter or attribute, counts as a variant too.

    needs: the sizes and variants without which it gave no answer.
    """
    checks = checks_of(search.subject.op)
    for guess in [search.best] if search.best else search.tried:
        trials, changes = guess.measured, {}
        if trials and guess.wrong_trials and variants:
            # Tiny inputs cannot tell all variants apart. A larger one counts only if it fails: a fault may need a size.
            larger = search.trial(guess, checks.telling)
            changes = checks.other_variant([*trials, larger] if larger and larger.failure.numerical else trials)
        fits = trials and (changes or not guess.wrong_trials) and named.isdisjoint(changes)
        unkept = guess.built_in.without(kept_settings(search.subject))
        lacks_one = any(value is None and name in unkept for name, value in changes.items())
        if fits and (lacks_one or variants & {*changes, *needs}):
            return replace(_discovery(search, guess, SignatureProblem.OTHER_VARIANT), variant=changes, needs=needs)
    return None


def _in_the_users_form(search: Search, best: Guess, own: Sequence[Case]) -> Guess:
    """A kernel that takes the user's targets in the form that they had gets them so. It may run other code then."""
    for choice in search.subject.op.choices.forms:
        held = own and all(case.given.choices.get(choice.keyword) == choice.value for case in own)
        is_open = choice.keyword not in search.subject.stated and best.signature.choices[choice.keyword] != choice.value
        if held and is_open and choice.lookalike and not best.wrong_trials:
            search.tried.append(other := search.with_trials(search.changed(best, **{choice.keyword: choice.value})))
            best = other if other.right_count == len(search.recipes) else best
    return best


def _adopt(search: Search, guess: Guess, declared: Supports) -> Discovery:
    """The guess with its conventions, unless a parameter's name speaks against it."""
    subject, inputs = search.subject, attrgetter("signature.arguments", "signature.steps", "signature.integers")
    if any(inputs(each) != inputs(guess) for each in search.answering):
        subject.runner.restart()  # a kernel that misreads its input may write where it should not
    signature = _with_conventions(search, guess).signature
    # A module that keeps one value of a setting and acts on another is held to the one that it keeps.
    kept = {name: value for name, value in kept_settings(subject).items() if name in guess.built_in}
    found = _discovery(search, guess, SignatureProblem.CONTRADICTED if contradiction(subject, signature) else None)
    return replace(found, signature=signature, built_in=guess.built_in | Supports.at(kept).without(declared.allowed))


def _with_conventions(search: Search, guess: Guess) -> Guess:
    """With the choices that change nothing in a call, and that show only on scores which are not normalised.

    If the kernel is wrong on those either way, the name of its parameter decides.
    """
    subject = search.subject
    named = choices_named(subject.op, guess.signature, subject.parameters)
    for choice in subject.op.choices.forms:
        if choice.convention and choice.keyword not in subject.stated and guess.measured:
            trial = search.trial(guess, search.recipes[0], shift=2)
            is_named = named.get(choice.keyword) == choice.value
            if trial and (choice.convention in trial.conventions or (is_named and not is_understood(trial))):
                guess = search.changed(guess, **{choice.keyword: choice.value})
    return guess


def _discovery(search: Search, guess: Guess, problem: SignatureProblem | None) -> Discovery:
    first, chosen = search.tried[0], search.subject.op.choices.chosen
    silently_wrong = any(trial.parts for trial in first.wrong_trials)
    needed = [each for each in chosen(guess.signature.choices) if each not in chosen(first.signature.choices)]
    misread = tuple(each.words for each in needed if silently_wrong and each.keyword != "output")
    return Discovery(guess.signature, guess.built_in, problem, guess.trials, search.domain, guess is first, misread)
