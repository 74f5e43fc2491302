"""Reading `supports`, as people write it in Python, in a shell and in a notebook's form."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from .arrays import integer
from .case import Field, Kind, plain_name
from .operation import Operation
from .supports import REDUCTIONS, Supports
from .values import read_value

_SPAN = re.compile(r"(\d+)\s*(?:\.\.|-)\s*(\d+)")
_RANGE = re.compile(r"range\((\d+(?:,\s*\d+){0,2})\)")
_GRADIENT = Field(Kind.SETTING, name="gradient")
_REDUCTION = Field(Kind.SETTING, name="reduction", convert=str, among=REDUCTIONS)
_OTHER_NAMES = {"targetlength": "labels", "batchsize": "batch", "numexperts": "experts", "numclasses": "classes"}


def read_supports(op: Operation, supports: Supports | Mapping[str, object] | str | None) -> Supports:
    """Each size or setting has a value, a list, a range, or text such as "64,128" or "1..8".

    A model's name stands for all of its own: alone, or under the key "model" beside those that differ.
    """
    if isinstance(supports, Supports):
        return supports
    if not supports:
        return Supports()
    if isinstance(supports, str) and "=" not in supports:
        supports = {"model": supports}
    if not isinstance(supports, Mapping):
        raise ValueError(f'supports is a dict, as in {{"k": [1, 2]}}, not {type(supports).__name__}')
    model = _spelt_right(op, supports["model"]) if "model" in supports else ""
    stated = {**op.models.get(model, {}), **{key: given for key, given in supports.items() if key != "model"}}
    fields = *op.case.declared(), _GRADIENT, *[_REDUCTION] * op.differentiable
    settings = {each.name: each for each in fields if each.is_setting}
    known = list(dict.fromkeys([*op.generate().sizes, *settings]))
    allowed = {}
    for key, given in stated.items():
        aliased = [each.name for each in settings.values() if each.is_called(str(key))]
        name = aliased[0] if aliased else _OTHER_NAMES.get(plain_name(str(key)), str(key).lower())
        if name not in known:
            raise ValueError(f"supports names {key!r}, but the sizes and settings of {op.name} are {', '.join(known)}")
        allowed[name] = _values(name, settings.get(name), _from_text(name, given) if isinstance(given, str) else given)
    gradient, reductions = allowed.pop("gradient", [None]), allowed.pop("reduction", None)
    if len(gradient) != 1:
        raise ValueError("in supports, gradient must be True or False")
    if empty := [name for name, values in allowed.items() if not values]:
        raise ValueError(f"supports allows no value of {empty[0]}")
    return Supports(allowed, reductions, gradient[0], model)


def _spelt_right(op: Operation, name: object) -> str:
    """A model's name, whatever its letter case and punctuation."""

    def bare(text: object) -> str:
        return plain_name(str(text).replace(".", ""))

    for known in op.models:
        if bare(known) == bare(name):
            return known
    raise ValueError(f"unknown model {name!r}; those of {op.name} are {', '.join(op.models) or 'none'}")


def _from_text(name: str, text: str) -> object:
    text = text.strip()
    if span := _SPAN.fullmatch(text):
        return range(int(span[1]), int(span[2]) + 1)
    if written := _RANGE.fullmatch(text):
        return range(*map(int, written[1].split(",")))
    return read_value(f"in supports, {name}", text, [])


def _values(name: str, setting: Field | None, given: Any) -> Any:
    def read(value: object) -> Any:
        if value is None and name == "reduction":  # as a shell's `none` is read
            return "none"
        return setting.read(value) if setting else integer(name, value, least=0)

    if setting and setting.kind is not Kind.SETTING and hasattr(given, "shape") and given.shape:
        raise ValueError(f"in supports, {name} is True or False; its values belong in a case")
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, range) and (setting is None or setting.convert is int):
        return given if given.step > 0 else given[::-1]
    listed = set(map(read, given if isinstance(given, Iterable) else [given]))
    return tuple(sorted(listed, key=lambda value: (value is not None, value)))
