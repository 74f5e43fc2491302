"""How large two sizes were at once, in the probes that got a verdict."""

import itertools
from collections.abc import Iterator, Sequence

from ..checking.probes import COMBINATIONS
from ..checking.record import Record
from ..core.case import Sizes
from ..core.words import joined


def covered(record: Record) -> dict[str, str]:
    """One entry of `Report.covered`, or none if the check made no combinations."""
    if not any(each.probe.group == COMBINATIONS and each.answered for each in record.outcomes):
        return {}
    shapes = [each.final.sizes for each in record.outcomes if each.answered]
    return {"the largest sizes that were tried together": "; ".join(_largest_pairs(shapes))}


def _largest_pairs(shapes: Sequence[Sizes]) -> Iterator[str]:
    """For each two axes, the pairs of sizes that no other probe exceeds on both."""
    for first, second in itertools.combinations(shapes[0], 2):
        pairs = {(each[first], each[second]) for each in shapes}
        largest = [(a, b) for a, b in sorted(pairs) if sum(c >= a and d >= b for c, d in pairs) == 1]
        yield f"{first} × {second} up to {joined(f'{a:,} × {b:,}' for a, b in largest)}"
