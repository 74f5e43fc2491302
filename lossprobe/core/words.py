"""Sizes and lists, as a sentence has them."""

import re
from collections.abc import Iterable


def counted(size: int, axis: str) -> str:
    """A size in words: "64 experts", "1 sample", "k = 8"."""
    if len(axis) == 1:
        return f"{axis} = {size:,}"
    plural = "samples" if axis == "batch" else axis
    return f"{size:,} {re.sub('(?<=ss)es$|s$', '', plural) if size == 1 else plural}"


def shortened(text: str, most: int) -> str:
    """The text, or its whole words up to `most` characters and an ellipsis."""
    return text if len(text) <= most else f"{text[:most].rsplit(' ', 1)[0]} …"


def joined(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
