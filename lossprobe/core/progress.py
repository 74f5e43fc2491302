"""A progress bar that leaves nothing behind, and news that cannot wait."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
# By the value of LOSSPROBE_PROGRESS. A command gives the last two to a notebook whose standard error it passes on.
_BAR_IS_HIDDEN = {"0": True, "lines": True, "bars": False}


def progress(items: Iterable[_Item], label: str, total: int | None = None) -> Iterable[_Item]:
    """Shown in a terminal or a live notebook, unless LOSSPROBE_PROGRESS is 0."""
    mode = os.environ.get("LOSSPROBE_PROGRESS", "")
    if mode not in _BAR_IS_HIDDEN and "ipykernel" in sys.modules:
        from tqdm.auto import tqdm

        return tqdm(items, label, total, leave=False)
    from tqdm import tqdm as plain

    return plain(items, label, total, leave=False, disable=_BAR_IS_HIDDEN.get(mode))


def announce(line: str) -> None:
    """Say what is going on, on standard error and above any bar, unless LOSSPROBE_PROGRESS is 0."""
    from tqdm import tqdm

    if os.environ.get("LOSSPROBE_PROGRESS") != "0":
        tqdm.write(f"lossprobe: {line}\n", sys.stderr, end="")
        sys.stderr.flush()
