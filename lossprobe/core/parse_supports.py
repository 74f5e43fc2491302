"""Reading `supports`, as people write it in Python, in a shell and in a notebook's form."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .arrays import integer
from .case import Field, Kind, plain_name
from .operation import Operation
from .supports import Supports
from .values import literal, read_value

_SPAN = re.compile(r"(\d+)\s*(?:\.\.|-)\s*(\d+)")
_RANGE = re.compile(r"range\((\d+(?:,\s*\d+){0,2})\)")
_GRADIENT = Field(Kind.SETTING, name="gradient")
_OTHER_NAMES = {"targetlength": "labels", "batchsize": "batch", "numexperts": "experts", "numclasses": "classes"}


def read_supports(op: Operation, supports: Mapping[str, object] | str | None) -> Supports:
    """Each size or setting has a value, a list, a range, or text such as "64,128" or "1..8".

    A model's name stands for all of its own: alone, or under the key "model" beside those that differ.
    """
    if not supports:
        return Supports()
    if isinstance(supports, str) and "=" not in supports:
        supports = {"model": supports}
    if not isinstance(supports, Mapping):
        raise ValueError(f'supports is a dict, as in {{"k": [1, 2]}}, not {type(supports).__name__}')
    supports = {key: given for key, given in supports.items() if plain_name(str(key)) != _GRADIENT.name}
    if "model" in supports:
        its_own = op.models[_spelt_right(op, supports["model"])]
        supports = {**its_own, **{key: supports[key] for key in supports if key != "model"}}
    settings = {each.name: each for each in op.case.declared() if each.is_setting}
    known = list(dict.fromkeys([*op.generate().sizes, *settings]))
    allowed = {}
    for key, given in supports.items():
        aliased = [each.name for each in settings.values() if each.is_called(str(key))]
        name = aliased[0] if aliased else _OTHER_NAMES.get(plain_name(str(key)), str(key).lower())
        if name not in known:
            listed = ", ".join([*known, _GRADIENT.name])
            raise ValueError(f"supports names {key!r}, but the sizes and settings of {op.name} are {listed}")
        allowed[name] = _values(name, settings.get(name), _from_text(name, given) if isinstance(given, str) else given)
    return Supports(allowed)


def gradient_in(supports: Mapping[str, object] | str | None) -> bool | None:
    """Whether a valid `supports` says that the kernel has a gradient; None if it does not say."""
    for key, given in supports.items() if isinstance(supports, Mapping) else ():
        if plain_name(str(key)) == _GRADIENT.name:
            return _GRADIENT.read(literal(given.strip()) if isinstance(given, str) else given)
    return None


def model_in(op: Operation, supports: Mapping[str, object] | str | None) -> str:
    """The model that a valid `supports` names, as the operation spells it; or ""."""
    name = supports.get("model") if isinstance(supports, Mapping) else supports
    return _spelt_right(op, name) if name else ""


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


def _values(name: str, setting: Field | None, given: Any) -> Sequence[Any]:
    def read(value: object) -> Any:
        return setting.read(value) if setting else integer(name, value, least=0)

    if setting and setting.kind is not Kind.SETTING and hasattr(given, "shape") and given.shape:
        raise ValueError(f"in supports, {name} is True or False; its values belong in a case")
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, range) and (setting is None or setting.convert is int):
        values: Sequence[Any] = given if given.step > 0 else given[::-1]
    else:
        listed = set(map(read, given if isinstance(given, Iterable) else [given]))
        values = tuple(sorted(listed, key=lambda value: (value is not None, value)))
    if not values:
        raise ValueError(f"supports allows no value of {name}")
    return values
