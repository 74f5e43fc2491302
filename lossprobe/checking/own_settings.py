"""The sizes and settings of the user's own cases, which a kernel may be built for although nobody declared that."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.case import Case
from ..core.checks import Probe, Role
from ..core.domain import Domain, Outside
from .caller import Caller
from .declared import plain_at


def most_telling(cases: Sequence[Case]) -> Case:
    """The one with the largest samples, since at sizes such as k = 1 several signatures give the same answer."""
    return max(cases, key=lambda case: math.prod(case.sizes.values()) // case.batch_size)


def own_domain(case: Case, fixed: Domain, axes: Sequence[str]) -> Domain:
    """A case's settings and its sizes on these axes, as far as the smallest probes can take them."""
    op, checks = case.operation, case.operation.require_checks()
    basic = [probe.make() for probe in itertools.takewhile(lambda probe: probe.role is Role.BASIC, checks.probes(0))]
    tiny = [*basic, *map(Call, op.choices.inputs(0) if op.choices.inputs else ())]
    largest = max(tiny, key=lambda call: call.case.values.size // call.case.values.shape[-1])
    for values in ({axis: case.sizes[axis] for axis in axes} | case.settings, case.settings):
        domain = Domain.at(values).without(fixed.allowed)
        with contextlib.suppress(Outside, TooLarge):  # as with a single class, or with 150,000
            (domain | fixed).moved(largest)
            return domain
    return Domain()


def at_own_settings(probes: Sequence[Probe], cases: Sequence[Case], fixed: Domain, taken: Domain) -> list[Probe]:
    """The basic probes take the settings of the cases in turn, within what is declared or built in.

    taken: where the kernel was found to answer. They take the sizes that it names too.
    """
    axes = [axis for axis in cases[0].sizes if axis in taken]
    domains = [own_domain(case, fixed, axes) | fixed for case in cases[: len(probes)]]
    return [
        replace(probe, make=partial(_moved, probe, domains[index % len(domains)]))
        if probe.role is Role.BASIC
        else probe
        for index, probe in enumerate(probes)
    ]


def _moved(probe: Probe, domain: Domain) -> Call:
    return domain.moved(probe.make())


def needed_domain(caller: Caller, cases: Sequence[Case]) -> Domain:
    """Where experiments on a failure can be trusted: all the user's cases are inside, and so is no other fault.

    A setting of theirs is kept if a plain case, which is right with it, fails without it.
    """
    domain = caller.domain.without(name for case in cases for name in caller.domain.strays(case))
    like = caller.answered
    if not cases or like is None or not plain_at(caller, like, {}).right:
        return domain
    op = caller.subject.op
    of_own = own_domain(most_telling(cases), caller.domain, op.require_checks().model_sizes)
    for name, (value,) in of_own.allowed.items():
        least = op.require_checks().smallest.get(name)
        others = [least, 2 * least] if least else op.choices.built_in.get(name, ())
        other = next((each for each in others if each != value), None)
        if other is not None and like.keeps_to(name, (value,)) and plain_at(caller, like, {name: other}).failed:
            domain |= Domain({name: tuple(sorted({case.sizes_and_settings[name] for case in cases}))})
    return domain
