"""Values as people type them: in a shell, a notebook's form or a file's metadata."""

import ast
import json
import re
from typing import Any

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_WORDS = {"true": True, "false": False, "none": None}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_SPLIT_NUMBER = re.compile(r"[\d\s.,eE+\[\]-]*\d,0\d[\d\s.,eE+\[\]-]*")  # no item of a list starts with a needless 0


def read_value(name: str, text: str, like: object = None) -> Any:
    """The value of `name` in the type of `like`. Where that says nothing, it is a Python literal or plain text."""
    try:
        return _parse(text, like)
    except ValueError as error:
        raise ValueError(f"{name} cannot be {text!r}: {error}") from None


def _parse(text: str, like: object) -> object:
    if isinstance(like, str):
        return text
    text = text.strip()
    if text.lower() == "none" and not isinstance(like, list):
        return None
    if isinstance(like, bool):
        if text.lower() not in _TRUTHS:
            raise ValueError("give true or false")
        return _TRUTHS[text.lower()]
    if isinstance(like, int | float):
        return _number(text, like)
    is_list = isinstance(like, list | tuple)
    kinds = set(map(type, like)) if isinstance(like, list | tuple) else set()
    if _SPLIT_NUMBER.fullmatch(text) and str not in kinds:
        raise ValueError("a comma separates the items of a list, so write a number as 1000 or 0.001")
    value = literal(text)
    if isinstance(like, dict) and text.startswith("{") and not isinstance(value, dict):
        raise ValueError('write a dict as in {"k": 2}')
    if isinstance(value, list | tuple):
        return list(value)
    if not is_list:
        return value
    if value != text and isinstance(value, str | dict):
        return [value]
    number = like[0] if kinds and kinds <= {int, float} else None  # type: ignore[index]
    return [_parse(item, number) for item in text.strip("[]").split(",") if item.strip()]


def _number(text: str, like: float) -> float:
    """A default such as timeout = 60 does not rule out a fraction."""
    if isinstance(like, int) and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if re.fullmatch(r"[+-]?[\d_]+", text):
        return int(text)
    try:
        number = float(text)
    except ValueError:
        raise ValueError("give one number, as in 1000 or 0.5") from None
    return int(number) if isinstance(like, int) and number.is_integer() else number


def literal(text: str) -> Any:
    """A Python or JSON literal, with True, False and None in any letter case; or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (ast.literal_eval, json.loads):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text
