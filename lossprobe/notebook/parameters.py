"""A notebook's parameters as people type them, in both directions."""

import ast
import json
import os
import re
import shlex
from collections.abc import Mapping

from ..core.privacy import scrub, short_path

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_WORDS = {"true": True, "false": False, "none": None}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_NUMBERS = re.compile(r"[\d\s.,eE+\[\]-]+")
_SPLIT_NUMBER = re.compile(r"\d,0\d")  # no item of a list starts with a needless 0


def read(name: str, text: str, default: object) -> object:
    """`parse_value`, with an error that names the parameter."""
    try:
        return parse_value(text, default)
    except ValueError as error:
        raise ValueError(f"the parameter {name} cannot be {text!r}: {error}") from None


def parse_value(text: str, default: object) -> object:
    """A value of the default's type. Where that says nothing, a Python literal or plain text."""
    if isinstance(default, str):
        return text
    text = text.strip()
    if text.lower() == "none" and not isinstance(default, list):
        return None
    if isinstance(default, bool):
        if text.lower() not in _TRUTHS:
            raise ValueError("give true or false")
        return _TRUTHS[text.lower()]
    if isinstance(default, int | float):
        return _number(text, default)
    if _NUMBERS.fullmatch(text) and _SPLIT_NUMBER.search(text) and not _holds_text(default):
        raise ValueError("a comma separates the items of a list, so write a number as 1000 or 0.001")
    if isinstance(default, list | tuple):
        return _list(text, default)
    value = _literal(text)
    if isinstance(default, dict) and text.startswith("{") and not isinstance(value, dict):
        raise ValueError('write a dict as in {"k": 2}')
    return list(value) if isinstance(value, tuple) else value


def _holds_text(default: object) -> bool:
    return isinstance(default, list | tuple) and any(isinstance(item, str) for item in default)


def _number(text: str, default: float) -> float:
    """A default such as timeout = 60 does not rule out a fraction."""
    if isinstance(default, int) and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    if type(value := _literal(text)) is int:
        return value
    try:
        number = float(text)
    except ValueError:
        raise ValueError("give one number, as in 1000 or 0.5") from None
    return int(number) if isinstance(default, int) and number.is_integer() else number


def _list(text: str, default: list[object] | tuple[object, ...]) -> list[object]:
    """Written as Python, as "a,b", or as one item alone."""
    example = default[0] if default and all(isinstance(item, int | float) for item in default) else None
    value = _literal(text)
    if isinstance(value, list | tuple):
        return list(value)
    if value != text and isinstance(value, str | dict):
        return [value]
    return [parse_value(item.strip(), example) for item in text.strip("[]").split(",") if item.strip()]


def _literal(text: str) -> object:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (ast.literal_eval, json.loads):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text


def is_typable(value: object) -> bool:
    """Whether a command can give this value."""
    if isinstance(value, Mapping):
        return all(map(is_typable, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_typable, value))
    return isinstance(value, str | int | float | range | os.PathLike | None)


def command(notebook: str, values: Mapping[str, object]) -> str:
    """It gives every parameter, since the notebook's own defaults may have been edited."""
    words = ["lossprobe", "report", notebook]
    for name, value in values.items():
        words += ["-p", name, _as_typed(_shareable(value))]
    return shlex.join(words)


def _shareable(value: object) -> object:
    """As plain literals, with no absolute path."""
    if isinstance(value, Mapping):
        return {_shareable(key): _shareable(item) for key, item in value.items()}
    if isinstance(value, range) and value.step == 1 and len(value) > 16:
        return f"{value[0]}..{value[-1]}"  # as `supports` reads it
    if isinstance(value, list | tuple | range):
        return [_shareable(item) for item in value]
    return scrub(short_path(value)) if isinstance(value, str | os.PathLike) else value


def _as_typed(value: object) -> str:
    """A list as "a,b", where that is read back as the same."""
    if isinstance(value, list) and value and all(re.fullmatch(r"[\w.:@/~-]+", str(item)) for item in value):
        short = ",".join(map(str, value))
        if not _SPLIT_NUMBER.search(short) and parse_value(short, []) == value:
            return short
    is_json = isinstance(value, dict) and all(isinstance(key, str) for key in value)
    return json.dumps(value, ensure_ascii=False) if is_json else str(value)  # its quotes need no escaping in a shell
