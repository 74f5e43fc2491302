"""Writing into a folder that may hold files of the user's."""

import hashlib
import itertools
import os
import sys
from pathlib import Path


def write(path: Path, text: str) -> None:
    """All of the file or none of it."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", newline="")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def digest(data: bytes) -> str:
    """To tell later whether something is still as it was written."""
    return hashlib.sha256(data).hexdigest()[:16]


def set_aside(path: Path) -> None:
    """Free a name that is needed, by renaming what has it to NAME.1.bak or the like, and say so."""
    spares = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    kept = path.rename(next(spare for spare in spares if not os.path.lexists(spare)))
    print(f"{path.name} is not as an earlier report left it, so it was kept as {kept.name}", file=sys.stderr)
