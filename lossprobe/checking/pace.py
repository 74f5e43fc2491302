"""How long a call should take, judging by the smaller ones. That tells a kernel that hangs from one that is slow."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.case import Case, Sizes

MARGIN = 10  # a call hangs if it gives no answer in this many times its predicted time


@dataclass(frozen=True)
class _Timing:
    sizes: Sizes
    values: int
    seconds: float

    def growth(self, case: Case) -> float:
        """At most how many times more work the case is, for a kernel that is linear in each axis."""
        by_axis = math.prod(max(size / max(self.sizes[axis], 1), 1) for axis, size in case.sizes.items())
        return max(by_axis, case.values.size / max(self.values, 1))


@dataclass
class Pace:
    """The times of the calls that were answered, by shape."""

    _timings: dict[tuple[int, ...], _Timing] = field(default_factory=dict)

    def record(self, case: Case, seconds: float) -> None:
        """Keep the first call of each shape, which is the one that compiled for it."""
        key = (*case.sizes.values(), case.values.size)
        self._timings.setdefault(key, _Timing(case.sizes, case.values.size, seconds))

    def _nearest(self, case: Case) -> list[_Timing]:
        return sorted(self._timings.values(), key=lambda timing: (timing.growth(case), timing.values))[:3]

    def predict(self, case: Case) -> float:
        """Seconds, from the three nearest shapes; 0 if no call has been answered."""
        return statistics.median([timing.seconds * timing.growth(case) for timing in self._nearest(case)] or [0])

    def is_ample(self, limit: float, case: Case) -> bool:
        """Whether a kernel that is merely slow would have answered in `limit` seconds."""
        return limit > MARGIN * self.predict(case)

    def steps_towards(self, case: Case) -> Iterator[Sizes]:
        """Sizes that lead from the nearest known shape to within half of the case, doubling one axis at a time."""
        goal = case.sizes
        sizes = {axis: max(min(size, goal[axis]), 1) for axis, size in self._nearest(case)[0].sizes.items()}
        while math.prod(max(goal[axis] / size, 1) for axis, size in sizes.items()) > 2:
            axis = max(sizes, key=lambda each: goal[each] / sizes[each])
            sizes = {**sizes, axis: min(2 * sizes[axis], goal[axis])}
            yield sizes
