"""The command that runs a notebook again with the same parameters."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping

from ..core.privacy import scrub, short_path
from ..core.values import read_value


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
        with contextlib.suppress(ValueError):
            if read_value("it", short, []) == value:
                return short
    is_json = isinstance(value, dict) and all(isinstance(key, str) for key in value)
    return json.dumps(value, ensure_ascii=False) if is_json else str(value)  # its quotes need no escaping in a shell
