"""The traits of a call that any loss can have."""

from dataclasses import replace

from ..core import supports
from ..core.traits import WEIGHTED, Trait, of_call
from ..core.verdict import Cause


def _reduced_by(reduction: str) -> Trait:
    present = f'reduction="{reduction}"'
    return of_call(present, "its default reduction", Cause.REDUCTION, "reduction", reduction, reduction=reduction)


MEAN, SUM, UNREDUCED = REDUCTIONS = tuple(map(_reduced_by, supports.REDUCTIONS))
LOSS_MASK = Trait(
    "an incoming gradient of 1 for some samples and 0 for others",
    WEIGHTED.absent,
    Cause.UPSTREAM_GRADIENT,
    add=lambda call, rng: replace(call, weights=tuple(float(each % 4 != 1) for each in range(call.case.batch_size))),
    samples=2,
)
