"""A case, and how it is handed to a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .case import Case
from .layouts import Layout
from .usage import Usage


@dataclass(frozen=True, eq=False)
class Call:
    """A case and how to pass it: its layout in memory, the upstream weights, and how often to call."""

    case: Case
    layout: Layout = Layout.CONTIGUOUS
    weights: tuple[float, ...] | None = None  # of the losses, in backward
    label: int | None = None  # a deliberately invalid first label
    repeats: int = 1  # more than one, each on dirty memory
    dirt: int | None = None  # which kind of dirt a single call gets
    copies: int = 1  # of the whole batch, end to end
    usage: Usage = Usage.ALONE
    reduction: str = ""  # that a loss is asked for, in place of its default

    @property
    def options(self) -> dict[str, str]:
        """The keywords of this call alone. They replace the user's."""
        return {"reduction": self.reduction} if self.reduction else {}

    @property
    def risky(self) -> bool:
        """Whether its values are such that even the standard kernel may fail on it, or damage its process."""
        return self.label is not None or bool(self.case.hazard) or self.case.may_damage

    @property
    def fingerprint(self) -> int:
        """Equal for calls that hand a kernel the same things."""
        arrays = map(np.asarray, (self.case.arguments | self.case.variants).values())
        held = *self.case.given.integers.items(), *self.case.given.strides, self.case.given.choices.get("scores")
        manner = self.layout, self.usage, self.weights, self.label, self.copies, self.reduction, *held
        return hash((*manner, *((array.shape, array.tobytes()) for array in arrays)))

    def on(self, case: Case) -> "Call":
        """The same call on another case."""
        return replace(self, case=case)

    def take(self, samples: Sequence[int]) -> "Call":
        """The same call on some of its samples."""
        weights = tuple(self.weights[sample] for sample in samples) if self.weights else None
        return replace(self, case=self.case.take(samples), weights=weights)
