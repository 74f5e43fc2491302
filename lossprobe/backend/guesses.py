"""The signatures that a kernel may have, as far as its parameters and the user's word leave that open."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.adapt import (
    choices_named,
    fields_of,
    integer_tensors,
    named_parameters,
    signature_of,
    without_variants,
)
from ..core.case import Field, Kind, plain_name
from ..core.signature import Signature
from ..core.supports import Supports
from ..core.trial import Trial
from ..core.verdict import Symptom
from .arguments import argument_lists, lists_around, place_of
from .subject import Subject

_MOST_VALUES = 16  # of one built-in setting
_NEAR = 0.1  # a relative error that a fault may explain, and a misread input hardly can


@dataclass(frozen=True, eq=False)
class Guess:
    """One way to call a kernel."""

    keywords: Mapping[str, Any]  # as `adapt` takes them
    signature: Signature
    built_in: Supports  # the settings that it is not given, and the sizes that go with them
    departures: int  # in how many ways it differs from the first guess
    certain: bool  # it is the documented or stated call, so that a wrong answer is the kernel's fault
    trials: tuple[Trial, ...] = ()  # the calls that were made under it

    @property
    def right_count(self) -> int:
        """On how many inputs all but the gradient was right."""
        return sum(map(is_understood, self.trials))

    @property
    def wrong_trials(self) -> list[Trial]:
        """Those that failed in more than the gradient."""
        return [trial for trial in self.trials if trial.failed and not is_understood(trial)]

    @property
    def measured(self) -> list[Trial]:
        """Those whose outputs had the right shapes."""
        return [trial for trial in self.trials if trial.parts]

    @property
    def unanswered_count(self) -> int:
        return len(self.trials) - len(self.measured)

    @property
    def answered(self) -> bool:
        """Whether the kernel returned anything, in whatever shape."""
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


def is_understood(trial: Trial) -> bool:
    """Whether all but the gradient is right. That has no say, or another signature could excuse a fault of it."""
    judged = [each.name for each in trial.call.case.operation.outputs if not each.gradient]
    return all(name in trial.parts and trial.parts[name].ratio <= 1 for name in judged)


def _has_mostly_right_gradient(trial: Trial) -> bool:
    if trial.forward_only or not any(each.gradient for each in trial.call.case.operation.outputs):
        return False
    ratios = trial.gradient.ratios[abs(trial.gradient.expected) > 1e-2]
    return bool(2 * (ratios <= 1).sum() > len(ratios))


def guesses(subject: Subject, declared: Supports, of_own: Supports) -> list[Guess]:
    """The likeliest first: that is the documented or stated one, if the parameters allow it.

    declared, of_own: the domain that the user gave, and that of their own cases.
    """
    op, stated = subject.op, subject.stated
    found = []
    for keywords, departures in _combinations(subject):
        signature = signature_of(op, keywords, subject.parameters)
        lacking = [each for each in fields_of(op) if each.name not in signature.fields]
        settled = "arguments" in stated or all(each.name in declared.fixed for each in lacking)
        for values in itertools.product(*(_values(subject, each, declared, of_own) for each in lacking)):
            built_in = _sizes_of_module(subject) | Supports.at(dict(zip((each.name for each in lacking), values)))
            found.append(
                Guess(keywords, signature, built_in if lacking else Supports(), departures, settled and not departures)
            )
    return sorted(found, key=lambda guess: guess.departures)


def _combinations(subject: Subject) -> Iterator[tuple[dict[str, Any], int]]:
    """The keywords of `adapt` to try, but for `returns`; each set with how many of them are not the likeliest.

    A built-in backend has the documented signature.
    """
    op, stated = subject.op, subject.stated
    if subject.backend.library:
        yield dict(stated), 0
        return
    lists = [stated["arguments"]] if "arguments" in stated else argument_lists(op, subject.parameters)
    for rank, arguments in enumerate(lists):
        open_to: dict[str, list[Any]] = {
            keyword: [documented, *(choice.value for choice in op.choices.of(keyword) if choice.steps or choice.after)]
            for keyword, documented in op.choices.documented.items()
        }
        if tensors := integer_tensors(op, arguments):
            usual, other = op.choices.integers
            mixed = [{tensors[0]: other}, dict.fromkeys(tensors[1:], other)] if tensors[1:] else []
            open_to["integers"] = [usual, other, *mixed]
        open_to = {keyword: values for keyword, values in open_to.items() if keyword not in stated}
        for combination in itertools.product(*map(enumerate, open_to.values())):
            keywords = {keyword: value for keyword, (_, value) in zip(open_to, combination)}
            departures = (rank > 0) + sum(position > 0 for position, _ in combination)
            yield {**stated, "arguments": arguments, **keywords}, departures


def contradiction(subject: Subject, signature: Signature) -> tuple[str, dict[str, Any]] | None:
    """A parameter whose name speaks against a signature, or that it leaves out; and what `adapt` would say instead."""
    op, parameters = subject.op, without_variants(subject.op, subject.parameters)
    if subject.backend.library:
        return None
    for keyword, value in choices_named(op, signature, subject.parameters).items():
        harmless = signature.choices[keyword] == "logits"  # a softmax leaves log-probs as they are
        if keyword not in subject.stated and signature.choices[keyword] != value and not harmless:
            return named_parameters(op, signature, subject.parameters)[op.case.declared()[0].name], {keyword: value}
    if "arguments" in subject.stated:
        return None
    buffers = {signature.arguments.index(each.name): each.name for each in signature.buffers}
    by_names = next(lists_around(op, parameters, buffers))
    named = {each.name for each in fields_of(op) if place_of(each, parameters) is not None}
    for slot, name, passed in zip(parameters.positional, by_names, [*signature.arguments, *[""] * len(by_names)]):
        if name not in signature.arguments or (name in named and passed != name and name not in signature.by_name):
            return slot.name, {"arguments": by_names}
    return None


def names_its_scores(subject: Subject, signature: Signature) -> bool:
    """Whether the parameter that gets the scores has a name such as `logits` or `log_probs`, and not such as `x`."""
    field = subject.op.case.declared()[0].name
    name = plain_name(named_parameters(subject.op, signature, subject.parameters).get(field, ""))
    return "logit" in name or plain_name(field) in name or "scores" in subject.op.choices.named_by(name)


def may_mean_something_else(subject: Subject, signature: Signature) -> list[str]:
    """The settings that land in an optional parameter of another name, as a blank in `clamp=-1`, or in **kwargs."""
    if "arguments" in subject.stated or subject.backend.library:
        return []
    settings = {each.name: each for each in fields_of(subject.op) if each.kind is Kind.SETTING}
    parameters = without_variants(subject.op, subject.parameters)
    optional = [name for name, slot in zip(signature.positional, parameters.positional) if slot.default]
    candidates = [name for name in (*optional, *signature.by_name) if name in settings]
    return [name for name in candidates if place_of(settings[name], parameters) is None]


def _values(subject: Subject, setting: Field, declared: Supports, of_own: Supports) -> list[Any]:
    """A built-in setting is as declared; or as the module keeps it, as in the user's case, or as is common."""
    if setting.name in declared:
        return list(declared.allowed[setting.name][:_MOST_VALUES])
    kept = [value for name, value in kept_settings(subject).items() if name == setting.name]
    common = subject.op.choices.built_in.get(setting.name, (setting.default,))
    return list(dict.fromkeys([*kept, *of_own.allowed.get(setting.name, ()), *common]))


def kept_settings(subject: Subject) -> dict[str, Any]:
    """Those that a module has as attributes, or a partial as keywords."""
    settings = [each for each in fields_of(subject.op) if each.kind is Kind.SETTING]
    attributes = subject.parameters.attributes
    return {
        setting.name: value
        for setting, (name, value) in itertools.product(settings, attributes.items())
        if setting.is_called(name) and type(value) is setting.convert
    }


def _sizes_of_module(subject: Subject) -> Supports:
    kept = {name: value for name, value in subject.parameters.attributes.items() if isinstance(value, int)}
    places = subject.op.choices.attributes
    return Supports.at({size: kept[name] for size, names in places.items() for name in names if kept.get(name, 0) > 0})
