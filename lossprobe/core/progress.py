"""A progress bar that leaves nothing behind, and news that cannot wait."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

_Item = TypeVar("_Item")


def progress(items: Iterable[_Item], label: str, total: int | None = None) -> Iterable[_Item]:
    """Shown in a terminal or a live notebook, unless LOSSPROBE_PROGRESS is 0."""
    wanted = os.environ.get("LOSSPROBE_PROGRESS") != "0"
    if wanted and "ipykernel" in sys.modules:
        from tqdm.auto import tqdm

        return tqdm(items, label, total, leave=False)
    from tqdm import tqdm as plain

    return plain(items, label, total, leave=False, disable=None if wanted else True)


def announce(line: str) -> None:
    """On standard error, above any bar, unless LOSSPROBE_PROGRESS is 0."""
    from tqdm import tqdm

    if os.environ.get("LOSSPROBE_PROGRESS") != "0":
        tqdm.write(line, sys.stderr)
