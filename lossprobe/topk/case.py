"""The input of a mixture-of-experts router."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, floats, integer
from ..distributions import Params
from ..operation import assign, restore


@dataclass(frozen=True, eq=False)
class Case:
    """`gating` [rows, experts] as a tensor, array or list. `dtype` rounds it. `params` become columns of a table."""

    gating: Array
    k: int
    renormalize: bool = False
    _: KW_ONLY
    dtype: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    recipe: Any = field(default=None, init=False, repr=False)

    op: ClassVar = "topk"
    axes: ClassVar = ("rows", "experts")
    batch_axis: ClassVar = 0

    __setstate__ = restore

    def __post_init__(self) -> None:
        gating, dtype = floats("gating", self.gating, self.axes, self.dtype)
        k = integer("k", self.k, least=1)
        if not len(gating):
            raise ValueError("gating has no rows")
        if k > gating.shape[1]:
            raise ValueError(f"k is {k}, but there are only {gating.shape[1]} experts")
        if np.ndim(self.renormalize) or self.renormalize not in (True, False):
            raise ValueError(f"renormalize must be True or False, not {self.renormalize!r}")
        assign(self, gating=gating, k=k, renormalize=bool(self.renormalize), dtype=dtype, params=Params(self.params))

    @property
    def values(self) -> Array:
        return self.gating

    @property
    def arguments(self) -> dict[str, Any]:
        return {"gating": self.gating, "k": self.k, "renormalize": self.renormalize}

    @property
    def sizes(self) -> dict[str, int]:
        return {"rows": len(self.gating), "k": self.k, "experts": self.gating.shape[1]}

    @cached_property
    def hazard(self) -> str:
        if not np.isfinite(self.gating).all():
            return "values that are not finite"
        return "very large magnitudes" if np.abs(self.gating).max() > 1e4 else ""

    def take(self, samples: Sequence[int]) -> "Case":
        return Case(self.gating[list(samples)], self.k, self.renormalize, dtype=self.dtype)

    def trim(self) -> "Case":
        """There is no padding to remove."""
        return self
