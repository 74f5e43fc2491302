"""The domain that the user declares: probing all of it, and holding the kernel to it."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..backend.given import given_settings, given_tensors
from ..backend.subject import Subject
from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.case import Case
from ..core.checks import Probe
from ..core.domain import Domain, Outside
from ..core.operation import Operation
from ..core.result import Status
from ..core.trial import Trial
from ..core.verdict import Obstacle
from .caller import Caller

_LONG_RANGE, _MOST_COMBINATIONS = 16, 64
_LARGEST = 2**25  # product of a probe's sizes


def variants_given(subject: Subject) -> Domain:
    """Those that the kernel or its options hold."""
    return Domain.at(given_settings(subject) | dict.fromkeys(given_tensors(subject), True))


def ask_for_plain_variants(subject: Subject, declared: Domain) -> None:
    """A variant at its default is not passed unless it is declared, since the kernel's default may be another."""
    for each in subject.op.case.declared():
        by_keyword = each.name in subject.signature.variants and each.name not in subject.signature.unset
        if by_keyword and each.default in declared.allowed.get(each.name, ()):
            subject.asked.setdefault(subject.signature.keyword(each.name), each.default)


def require_settings_passed(subject: Subject, declared: Domain) -> None:
    """A setting that is built into a kernel has one value, so a declaration of several cannot be true."""
    for each in subject.op.case.declared():
        passed = subject.takes(each.name) if each.variant else each.name in subject.signature.arguments
        if each.name in declared and not (passed or declared.fixes(each.name)):
            raise ValueError(
                f"supports allows several values of {each.name}, but {subject.backend.name} takes no such argument; "
                "declare the one that is built into it"
            )


def declared_probes(op: Operation, declared: Domain, seed: int) -> Iterator[Probe]:
    """A plain case at each combination of the declared values. Of many, each value once and then a sample."""
    columns = [_telling(values) for values in declared.allowed.values()]
    combinations = list(itertools.islice(itertools.product(*columns), 100_000))
    if len(combinations) > _MOST_COMBINATIONS:
        first = combinations[0]
        singles = [(*first[:at], value, *first[at + 1 :]) for at, column in enumerate(columns) for value in column]
        sampled = random.Random(seed).sample(combinations, _MOST_COMBINATIONS)
        combinations = list(dict.fromkeys([*singles, *sampled, combinations[-1]]))
    for combination in combinations:
        values = dict(zip(declared.allowed, combination))
        name = ", ".join(f"{name} = {value}" for name, value in values.items())
        yield Probe("declared domain", name, partial(_at, op, values, seed), about=tuple(values))


def variant_probes(op: Operation, domain: Domain, seed: int) -> Iterator[Probe]:
    """The operation's own probes for each variant in the domain. Of several values, the last come first."""
    make = op.require_checks().variant_probes
    names = [name for name in op.case.variant_names() if name in domain]
    columns = {name: _telling(domain.allowed[name]) for name in names}
    if not (make and columns):
        return
    last = {name: values[-1] for name, values in columns.items()}
    for variant in [last, *(last | {name: value} for name, values in columns.items() for value in values[:-1])]:
        differing = [f"{name} = {value}" for name, value in variant.items() if value != last[name]]
        for probe in make(domain | Domain.at(variant), seed):
            yield replace(probe, name="; ".join([probe.name, *differing]))


def _telling(values: Sequence[Any]) -> Sequence[Any]:
    """Of a long range only the ends, since the probes of each size cover its inside."""
    return (values[0], values[-1]) if isinstance(values, range) and len(values) > _LONG_RANGE else values


def _at(op: Operation, values: Mapping[str, Any], seed: int, dtype: str = "float64") -> Call:
    """A plain call with these sizes and settings, or `Outside` if they do not go together."""
    checks = op.require_checks()
    sizes = {
        axis: values.get(axis, 3 if axis == op.case.batch_name else size) for axis, size in checks.smallest.items()
    }
    if math.prod(checks.fit(sizes).values()) > _LARGEST:
        raise TooLarge("it is too large for a probe; check it as a case of your own")
    return Domain.at(values).moved(Call(op.plain_case(sizes, seed, dtype)))


def plain_at(caller: Caller, like: Case, changes: Mapping[str, Any]) -> Trial:
    """The kernel on a plain case with the sizes and settings of another, but for these."""
    try:
        call = _at(like.operation, {**like.sizes_and_settings, **changes}, 0, like.dtype)
    except (Outside, TooLarge) as error:
        return Trial.not_run(Call(like), Obstacle.OUTSIDE, str(error))
    trial = caller.run_as_accepted(call)
    return trial if trial.call.case.sizes == call.case.sizes else caller.run(call)


def refused_for(caller: Caller, case: Case) -> list[str]:
    """The declared sizes and settings for which the kernel refuses a case; none if it has another reason.

    A plain case like it must be refused too, and be answered once these take values that the kernel is known to take.
    """
    known = caller.answered
    if known is None or not caller.declared or caller.declared.strays(case):
        return []
    mine, good = case.sizes_and_settings, known.sizes_and_settings
    names = [name for name in caller.declared.allowed if mine[name] != good[name]]
    if not names or plain_at(caller, case, {}).obstacle is not Obstacle.REFUSED:
        return []
    for changed in (*([name] for name in names), names):
        if plain_at(caller, case, {name: good[name] for name in changed}).answered:
            return changed
    return []


def reneged(refused: Trial) -> Trial:
    """A refusal, as the failure that it is inside a declared domain."""
    return refused.with_result(replace(refused.result, status=Status.RENEGED))
