"""torch's extension builder, up to 2.11 at least, waits for ever for a lock file that a killed build left behind.

Stop or Ctrl-C lets a build release its lock. After a harder end, the kernel is not run, and the message names the file.
It is not deleted, since another machine may be building in the same folder. Noticing it needs Linux and a child.
"""

from __future__ import annotations

import glob
import os
import time
from typing import Any


class AbandonedLock(ImportError):
    """The kernel cannot be built, through no fault of its own."""


def give_up_on_abandoned_locks() -> None:
    """Make that wait raise `AbandonedLock`. The lock is not removed, since another machine may share the folder."""
    from torch.utils.file_baton import FileBaton

    if os.path.isdir("/proc/self/fd"):
        FileBaton.wait = _wait  # type: ignore[method-assign, assignment]


def _wait(baton: Any) -> None:
    path, was_held = baton.lock_file_path, True
    while os.path.exists(path):
        held = _is_open(path)
        if not (held or was_held):  # twice, because a builder closes the file before it removes it
            name = os.path.join(*path.split(os.sep)[-2:])  # reports are shared, so they hold no absolute path
            raise AbandonedLock(
                f"no process here holds torch's build lock {name}, in your build_directory, $TORCH_EXTENSIONS_DIR or "
                "a folder of ~/.cache/torch_extensions; delete it, and run again"
            )
        was_held = held
        time.sleep(0.5 if held else 0.05)


def _is_open(path: str) -> bool:
    return os.path.realpath(path) in map(open_file, glob.glob("/proc/[0-9]*/fd/*"))


def open_file(descriptor: str) -> str:
    """What an entry of /proc/PID/fd stands for."""
    try:
        return os.readlink(descriptor)
    except OSError:  # it has been closed
        return ""
