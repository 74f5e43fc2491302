"""Sizes and lists, as a sentence has them."""

import re
from collections.abc import Iterable


def counted(size: int, axis: str) -> str:
    """A size in words: "64 experts", "1 sample", "k = 8"."""
    if len(axis) == 1:
        return f"{axis} = {size:,}"
    plural = "samples" if axis == "batch" else axis
    return f"{size:,} {re.sub('(?<=ss)es$|s$', '', plural) if size == 1 else plural}"


def joined(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
