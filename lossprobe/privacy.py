"""Keeping the user's name, host and home folder out of what they will publish."""

import contextlib
import getpass
import re
import socket
from pathlib import Path

# Names that identify nobody, and that are words in their own right.
_GENERIC = {"root", "user", "admin", "test", "localhost", "python", "torch", "cuda", "linux", "main", "k2", "lossprobe"}


def user_name() -> str:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


def scrub(text: str) -> str:
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(re.escape(home) + r"(?![\w-])", "~", text)
    text = re.sub(r"/(home|Users)/[^/\s'\"<>]+", "~", text)
    host = socket.gethostname()
    for name, label in ((host, "HOST"), (host.partition(".")[0], "HOST"), (user_name(), "USER")):
        if len(name) > 2 and name.lower() not in _GENERIC:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", label, text)
    return text
