"""The variants that the user has set outside the case: in `options`, in a partial, or in a module."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..core.case import Case, Field, Kind
from ..core.supports import Supports
from .subject import Subject

_TENSOR_TYPES = "Tensor", "Parameter", "ndarray"


def given_settings(subject: Subject) -> dict[str, Any]:
    """Those that are not plain. A value that cannot be read is passed over, since the name means something else."""
    found = {}
    for each in _variants(subject, Kind.SETTING):
        value = next(_values(subject, each), None)
        with contextlib.suppress(ValueError):
            if each.is_set_by(value) and each.read(value) != each.default:
                found[each.name] = each.read(value)
    return found


def given_tensors(subject: Subject) -> list[str]:
    """The names of those that are options, or defaults of the kernel's parameters."""
    names = [name for name, value in subject.options.items() if hasattr(value, "shape")]
    names += [each.name for each in subject.parameters.listed if each.default in _TENSOR_TYPES]
    return [each.name for each in _variants(subject, Kind.SCORES) if any(map(each.is_called, names))]


def given_domain(subject: Subject) -> Supports:
    """Both kinds as a domain, without those that `supports` names."""
    given = given_settings(subject) | dict.fromkeys(given_tensors(subject), True)
    return Supports.at(given).without(subject.declared.allowed)


def hidden_tensors(subject: Subject) -> dict[str, str]:
    """Those that a module keeps and cannot be passed, with its name for each. Its answers depend on them."""
    return {
        each.name: kept
        for each in _variants(subject, Kind.SCORES)
        for kept in subject.parameters.vectors
        if each.is_called(kept) and not each.is_vague(kept) and not subject.takes(each.name)
    }


def as_set_up(subject: Subject, case: Case) -> Case:
    """The case with those that it leaves plain. It raises a ValueError if they do not go with it."""
    given = given_settings(subject)
    for each in _variants(subject, Kind.SCORES):
        tensor = next(_values(subject, each), None)
        if tensor is not None and each.is_set_by(tensor):
            given[each.name] = tensor
    added = {name: value for name, value in given.items() if name not in case.variants}
    return case.changed(**added) if added else case


def _variants(subject: Subject, kind: Kind) -> list[Field]:
    return [each for each in subject.op.case.declared() if each.variant and each.kind is kind]


def _values(subject: Subject, field: Field) -> Iterator[Any]:
    """In order of precedence. A module's attribute counts only under the field's own name."""
    kept, bound = subject.parameters.attributes, subject.parameters.bound
    yield from (value for name, value in subject.asked.items() if field.is_called(name) and subject.takes(name))
    yield from (value for name, value in kept.items() if field.is_called(name) and name in bound)
    if field.name in kept and not field.is_vague(field.name):
        yield kept[field.name]
