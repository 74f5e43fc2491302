"""Keeping the user's name, host and folders out of what they will publish.

What we write ourselves takes each path through `short_path` or `from_home`. `scrub` is for text that others wrote,
such as a kernel's error message or what a cell printed.
"""

import builtins
import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from .. import shipped

# Names that identify nobody, and that are words in their own right.
_GENERIC = {"root", "user", "admin", "test", "localhost", "python", "torch", "cuda", "linux", "main", "k2", "lossprobe"}
_NAME = r"[\w.@+~$%-]"  # a character of a file's name, where no quotes say how far it goes
_STARTS = (
    r"(?<![\w.)\]}</~…*+-])",  # not inside a word, an expression, an address or a closing tag
    r"(?<=(?<!\w)-[A-Za-z])",  # a compiler's -I or -L
    r"(?<=\\[nt])",  # after a line break, as repr spells it
    r"(?<=(?<![\w:/])/)",  # a doubled slash
    r"(?<=file://)",
)
_ABSOLUTE = re.compile(rf"(?:{'|'.join(_STARTS)})(?!/dev/null)(?:/{_NAME}+){{2,}}")
_SURELY_A_FILE = re.compile(r"\.(py|ipynb|pth?|np[yz]|safetensors|so|cuh?|cpp|cc|h|csv|json|txt)\b")  # unlike john.doe
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


def user_name() -> str:
    """The login name, or "" if the system has none."""
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


def from_home(path: str | os.PathLike[str]) -> str:
    """As in "~/data/batch.pt"; or "" for a path outside the home folder."""
    home = Path.home()
    if len(home.parts) > 1 and Path(path).is_relative_to(home):
        return str("~" / Path(path).relative_to(home))
    return ""


def short_path(path: str | os.PathLike[str]) -> str:
    """A relative path as it is, and any other from the home folder or as "…/batch.pt".

    Only a file keeps its name, since a folder's may be its owner's.
    """
    if not os.path.isabs(path):
        return os.fspath(path)
    is_file = os.path.isfile(path) or _SURELY_A_FILE.search(Path(path).name)
    return from_home(path) or (f"…/{Path(path).name}" if is_file else "…")


def scrub(text: str) -> str:
    """`text` with each absolute path cut short, and the names of user and host as USER and HOST."""
    if not text:  # as the detail of most calls is
        return text
    parts = re.split(r"(;base64,[A-Za-z0-9+/=]+)", _COLOUR.sub("", text))  # a picture can spell a short name by chance
    return "".join(part if index % 2 else _without_names(_with_short_paths(part)) for index, part in enumerate(parts))


def without_options(text: str, options: Mapping[str, object]) -> str:
    """`text` with the words of each option as <NAME>, since a kernel's error may quote a token, or part of one."""
    secrets = [(name, secret) for name, value in options.items() for secret in _texts_in(value) if secret]
    for name, secret in sorted(secrets, key=lambda each: -len(each[1])):
        for spelling in (repr(secret)[1:-1], secret):
            text = re.sub(_whole(spelling) if len(secret) < 8 else re.escape(spelling), f"<{name}>", text)
    for name, secret in secrets:
        text = scrub(text)  # a path that has lost one of its words would no longer be recognised
        for word in set(re.findall(r"\w{4,}", text)) - set(options):
            if word in secret:
                text = re.sub(rf"\b{word}\b", f"<{name}>", text)
    return text


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping | list | tuple | set):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)


def _with_short_paths(text: str) -> str:
    pieces, done = [], 0
    while found := _ABSOLUTE.search(text, done):
        end = _end_of_path(text, found)
        pieces += [text[done : found.start()], short_path(text[found.start() : end])]
        done = end
    text, home = "".join(pieces) + text[done:], str(Path.home())
    return re.sub(re.escape(home) + r"(?=/)", "~", text) if len(home) > 1 else text  # whatever it is glued to


def _end_of_path(text: str, found: re.Match[str]) -> int:
    """A path goes on past a space up to its closing quote, or as far as it exists, or in a name like John Smith."""
    start, quote = found.start(), text[found.start() - 1 : found.start()]
    line = text[start : start + 500].partition("\n")[0]
    if quote in ("'", '"', "`") and quote in line:
        return start + line.index(quote)
    ends = [word.end() for word in re.finditer(rf"{_NAME}*[\w)]", line) if start + word.end() > found.end()]
    existing = max((start + end for end in ends if os.path.lexists(line[:end])), default=found.end())
    rest = re.match(rf"(?:(?: [A-Z]{_NAME}*)*/{_NAME}+)*", text[existing:])
    return len(text[: existing + (rest.end() if rest else 0)].rstrip("."))


def _without_names(text: str) -> str:
    host = socket.gethostname()
    for name, label in ((host, "HOST"), (host.partition(".")[0], "HOST"), (user_name(), "USER")):
        if len(name) > 2 and name.lower() not in _GENERIC and name in text:
            text = _replace(name, label, text)
    return text


def _replace(name: str, label: str, text: str) -> str:
    if not _is_a_word(name):
        return re.sub(_whole(name), label, text)
    paths_and_addresses = r"[~…]/[\w.@+/-]+|[\w.-]+@[\w.-]+"
    return re.sub(paths_and_addresses, lambda found: re.sub(_whole(name), label, found[0]), text)


@cache
def _is_a_word(name: str) -> bool:
    """Whether code or our own prose uses this name anyway, as with a user called max."""
    sources = [*Path(__file__).parents[1].rglob("*.py"), *shipped.notebooks().values()]
    word = re.compile(_whole(name))
    return hasattr(builtins, name) or any(word.search(path.read_text(encoding="utf-8")) for path in sources)


def _whole(name: str) -> str:
    return rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])"
