"""The orders in which a kernel may take its arguments, going by the names and defaults of its parameters."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..core.adapt import fields_of, without_variants
from ..core.case import Field, Kind, plain_name
from ..core.operation import Operation
from ..core.parameters import Parameter, Parameters

Arguments = tuple[str, ...]
Buffers = dict[int, str]  # the name of each output parameter's buffer, by its position


def argument_lists(op: Operation, parameters: Parameters) -> list[Arguments]:
    """Each as `adapt` takes it, the likeliest first."""
    parameters = without_variants(op, parameters)
    lists = (each for buffers in _buffer_places(op, parameters) for each in lists_around(op, parameters, buffers))
    return list(dict.fromkeys(lists))


def place_of(field: Field, parameters: Parameters) -> int | None:
    """The position of the parameter that is named after a field. A partial's keyword is built in."""
    for position, parameter in enumerate(parameters.listed):
        spelt_out = field.kind is Kind.SETTING and len(field.name) > 1 and field.name in plain_name(parameter.name)
        if (field.is_called(parameter.name) or spelt_out) and parameter.name not in parameters.bound:
            return position
    return None


def _buffer_places(op: Operation, parameters: Parameters) -> Iterator[Buffers]:
    """No output parameters, unless their names say so; then those names, with the first or last nameless ones.

    Only a required parameter can be an output. A compiled function lists none, and has its outputs first.
    """
    buffers, claimed = op.choices.buffers, {place_of(each, parameters) for each in fields_of(op)}
    slots = {at: each.name for at, each in enumerate(parameters.positional) if not each.default and at not in claimed}
    if not parameters.listed and parameters.more_by_position:
        slots = dict.fromkeys(range(len(buffers)), "")
    first_places = {each.name: next((at for at in slots if each.is_called(slots[at])), None) for each in buffers}
    named = {at: name for name, at in first_places.items() if at is not None}
    outputs, free = [each.name for each in buffers if each.is_output], [at for at in slots if at not in named]
    if not (outputs and set(outputs) <= set(named.values())):
        yield {}
    for wanted in (outputs, [each.name for each in buffers]):
        nameless = [name for name in wanted if name not in named.values()]
        if len(nameless) <= len(free):
            yield named | dict(zip(free, nameless))
            yield named | dict(zip(reversed(free), reversed(nameless)))


def lists_around(op: Operation, parameters: Parameters, buffers: Buffers) -> Iterator[Arguments]:
    """The inputs in each likely order, with these buffers in their places.

    A setting that the shape of a buffer shows, such as k, is passed only if a parameter is named after it.
    """
    others = replace(parameters, listed=tuple(each for at, each in enumerate(parameters.listed) if at not in buffers))
    shown = {name for each in op.choices.buffers if each.name in buffers.values() for name in each.reads[1:]}
    fields = [each for each in fields_of(op) if each.name not in shown or place_of(each, others) is not None]
    for inputs in map(list, _orders(fields, others)):
        for position in sorted(buffers):
            inputs.insert(position, buffers[position])
        yield tuple(inputs)


def _orders(fields: list[Field], parameters: Parameters) -> Iterator[Arguments]:
    """In the order of the parameters' names, in the documented order, and with two nameless lengths swapped."""
    for kept in _settings_taken(fields, parameters):
        chosen = [each for each in fields if each.kind is not Kind.SETTING or each in kept]
        yield _in_order_of_names(chosen, parameters)
        names = [each.name for each in chosen]
        yield tuple(names)
        lengths = [each.name for each in chosen if each.kind is Kind.INTEGERS and len(each.axes) == 1]
        if not all(place_of(each, parameters) is not None for each in chosen if each.name in lengths):
            yield tuple(dict(zip(lengths, reversed(lengths))).get(name, name) for name in names)


def _in_order_of_names(fields: list[Field], parameters: Parameters) -> Arguments:
    """Those that no parameter is named after fill the places that are left, in the documented order."""
    places = {each.name: place for each in fields if (place := place_of(each, parameters)) is not None}
    free = (place for place in itertools.count() if place not in places.values())
    places |= {each.name: next(free) for each in fields if each.name not in places}
    return tuple(sorted(places, key=places.__getitem__))


def _settings_taken(fields: list[Field], parameters: Parameters) -> Iterator[list[Field]]:
    """The most first. One with a parameter of its own is always passed, so that to ignore it stays a fault."""
    slots, settings = parameters.positional, [each for each in fields if each.kind is Kind.SETTING]
    claimed = {place_of(each, parameters) for each in settings}
    taken, doubtful = [], []
    for setting in settings:
        position = fields.index(setting)
        has_slot = position < len(slots) and position not in claimed and _may_hold(slots[position], setting)
        in_kwargs = parameters.more_by_name and not any(map(setting.is_called, parameters.bound))
        if place_of(setting, parameters) is not None or (has_slot and not slots[position].default):
            taken.append(setting)
        elif has_slot or ((parameters.more_by_position or in_kwargs) and position >= len(slots)):
            doubtful.append(setting)
    for count in range(len(doubtful), -1, -1):
        yield taken + doubtful[:count]


def _may_hold(parameter: Parameter, setting: Field) -> bool:
    """Whether its default, if it has one, is of a type that the setting could have. `reduction="mean"` is no blank."""
    return parameter.default in ("", "NoneType", "int", setting.convert.__name__)
