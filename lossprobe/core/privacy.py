"""Keeping the user's name, host and home folder out of what they will publish."""

import builtins
import contextlib
import getpass
import re
import socket
from functools import cache
from pathlib import Path

from .. import shipped

# Names that identify nobody, and that are words in their own right.
_GENERIC = {"root", "user", "admin", "test", "localhost", "python", "torch", "cuda", "linux", "main", "k2", "lossprobe"}


def user_name() -> str:
    """The login name, or "" if the system has none."""
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


@cache
def _is_a_word(name: str) -> bool:
    """Whether code or our own prose uses this name anyway, as with a user called max."""
    sources = [*Path(__file__).parents[1].rglob("*.py"), *shipped.notebooks().values()]
    word = re.compile(_whole(name))
    return hasattr(builtins, name) or any(word.search(path.read_text(encoding="utf-8")) for path in sources)


def _whole(name: str) -> str:
    return rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])"


def scrub(text: str) -> str:
    """`text` with the home folder as ~, and the names of user and host as USER and HOST."""
    if not text:  # as the detail of most calls is
        return text
    parts = re.split(r"(;base64,[A-Za-z0-9+/=]+)", text)  # a picture can spell a short name by chance
    return "".join(part if index % 2 else _scrub(part) for index, part in enumerate(parts))


def _scrub(text: str) -> str:
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(re.escape(home) + r"(?![\w-])", "~", text)
    text = re.sub(r"/(home|Users)/[^/\s'\"<>]+", "~", text)
    host = socket.gethostname()
    for name, label in ((host, "HOST"), (host.partition(".")[0], "HOST"), (user_name(), "USER")):
        if len(name) > 2 and name.lower() not in _GENERIC and name in text:
            text = _replace(name, label, text)
    return text


def _replace(name: str, label: str, text: str) -> str:
    if not _is_a_word(name):
        return re.sub(_whole(name), label, text)
    paths_and_addresses = r"(?<![\w)\]<])/[\w.@+-]+/[\w.@+/-]*|[\w.-]+@[\w.-]+"
    return re.sub(paths_and_addresses, lambda found: re.sub(_whole(name), label, found[0]), text)
