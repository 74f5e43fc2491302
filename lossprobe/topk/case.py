"""The input of a mixture-of-experts router."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core import case
from ..core.arrays import Array, as_array, rounded
from ..core.case import Params, Sizes, number, plain_name, scores, setting
from ..core.saved import Saved
from . import names
from .biases import plain_bias

SCORINGS = "softmax", "sigmoid", "sqrtsoftplus"
_LARGEST_SCALE = 64  # beyond this, an entry that is just called "scale" may be the loss scale of mixed precision


@dataclass(frozen=True)
class Groups:
    """The experts lie in `count` consecutive groups. The `kept` best go on, each scored by its `top` best experts."""

    count: int
    kept: int
    top: int

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "Groups":
        """A single group has no score to speak of."""
        top = settings["group_top"] or (2 if settings["bias"] else 1)
        return Groups(settings["groups"], settings["top_groups"], top if settings["groups"] > 1 else 1)

    @property
    def exclude_some(self) -> bool:
        return self.kept < self.count

    def fewest_experts(self, k: int) -> int:
        return self.count * max(self.top, -(-k // self.kept))


@dataclass(frozen=True, eq=False)
class Case(case.Case):
    """`gating` [rows, experts] as a tensor, array or list. `dtype` rounds it. `params` become columns of a table.

    `bias` [experts] keeps its own dtype. docs/checking.md says what it and the other keywords do.

    Kernels and saved batches may use the names in names.py, such as `n_group`, `topk_group` and
    `routed_scaling_factor`. With topk_method="greedy" or use_grouped_topk=False, there are no groups.
    """

    gating: Array = scores("rows", "experts", aliases=names.GATING)
    k: int = setting(int, aliases=names.K)
    renormalize: bool = setting(bool, False, aliases=names.RENORMALIZE, resembles="norm")
    scoring: str = setting(
        str, "softmax", aliases=names.SCORING, resembles=names.LIKE_SCORING, among=SCORINGS, variant=True
    )
    bias: Array | None = scores(
        "experts", aliases=names.BIAS, resembles="bias|correction", vague=("bias",), variant=True
    )
    bias_on: str = setting(str, "scores", among=("scores", "logits"), variant=True, implied=True)
    groups: int = setting(int, 1, aliases=names.GROUPS, resembles="group", vague=("groups",), variant=True)
    top_groups: int = setting(int, 1, aliases=names.TOP_GROUPS, resembles="group", variant=True)
    group_top: int | None = setting(int, None, variant=True, implied=True)
    scale: float = setting(
        number, 1.0, aliases=names.SCALE, resembles=names.LIKE_SCALE, vague=("scale", "scaling_factor"), variant=True
    )
    softcap: float = setting(number, 0.0, aliases=names.SOFTCAP, resembles="cap(?!acity)", variant=True)

    batch_name = "rows"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k < 1:
            raise ValueError(f"k must be at least 1, not {self.k}")
        if not len(self.gating):
            raise ValueError("gating has no rows")
        if self.k > self.experts:
            raise ValueError(f"k is {self.k}, but there are only {self.experts} experts")
        if self.scale <= 0:
            raise ValueError(f"scale must be above 0, not {self.scale:g}")
        if self.softcap < 0:
            raise ValueError(f"softcap must be above 0, or 0 for none, not {self.softcap:g}")
        if self.bias is not None and len(spoilt := np.flatnonzero(~(self.bias < np.inf))):
            raise ValueError(f"the bias of expert {spoilt[0]} is {self.bias[spoilt[0]]}, so no row has a best expert")
        self._check_groups()

    def _check_groups(self) -> None:
        if self.groups < 1 or self.experts % self.groups:
            raise ValueError(f"{self.experts} experts cannot be cut into {self.groups} equal groups")
        if not 1 <= self.top_groups <= self.groups:
            raise ValueError(f"top_groups must be from 1 to groups, which is {self.groups}, not {self.top_groups}")
        size = self.experts // self.groups
        if self.group_top is not None and not 1 <= self.group_top <= size:
            raise ValueError(f"group_top must be from 1 to the {size} experts of a group, not {self.group_top}")
        if self.k > self.top_groups * size:
            left = f"top_groups = {self.top_groups} leaves only {self.top_groups * size} experts"
            raise ValueError(f"k is {self.k}, but {left}")

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        """[batch, tokens, experts] is as good as [rows, experts], and a bias of [1, experts] as one of [experts]."""
        entries = dict(saved.arguments)
        if "gating" not in entries:
            raise ValueError(saved.lacking("gating"))
        if "k" not in entries:
            raise ValueError("it holds no k; give it as k= or --set k=K")
        if len(np.shape(entries.get("bias", ()))) == 2 and len(entries["bias"]) == 1:
            entries["bias"] = entries["bias"][0]
        if plain_name(saved.keys.get("scale", "")) == "scale" and number(entries["scale"]) > _LARGEST_SCALE:
            raise ValueError(
                f"its scale of {float(entries['scale']):g} looks like the loss scale of mixed precision; leave it out "
                "with scale=None (--set scale=None), or give the router's own as scale=..."
            )
        switched_off = saved.called(("use_grouped_topk",)) == 0 or saved.called(("topk_method",)) == "greedy"
        if switched_off and "groups" in saved.keys:
            entries = {name: value for name, value in entries.items() if "group" not in name}
        if not hasattr(gating := entries["gating"], "reshape"):
            values, dtype = as_array("gating", gating)
            gating, entries["dtype"] = values, dtype if "float" in dtype else ""
        if gating.ndim == 2 and len(gating) == saved.called(names.EXPERTS) != gating.shape[1]:
            raise ValueError(f"it has {len(gating)} experts, so its gating seems to be [experts, rows]; transpose that")
        return cls(**entries | {"gating": gating if gating.ndim == 2 else gating.reshape(-1, *gating.shape[-1:])})

    @property
    def experts(self) -> int:
        return self.gating.shape[1]

    @property
    def sizes(self) -> Sizes:
        return {"rows": len(self.gating), "k": self.k, "experts": self.experts}

    @property
    def variants(self) -> dict[str, Any]:
        """With groups, even one kept group is worth saying."""
        return super().variants | ({"top_groups": self.top_groups} if self.groups > 1 else {})

    @property
    def grouping(self) -> Groups:
        groups = Groups.of(self.settings)
        return replace(groups, top=min(groups.top, self.experts // groups.count))

    @property
    def selection_bias(self) -> Array | None:
        """The bias, if it counts only in choosing the experts."""
        return self.bias if self.bias_on == "scores" else None

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """A case that gains a bias gets a plain one, and one that has a bias keeps it."""
        fields = dict(settings)
        if not fields.pop("bias", self.bias is not None):
            fields["bias"] = None
        elif self.bias is None:
            wanted = self.settings | fields
            fields["bias"] = plain_bias(self.gating, wanted["scoring"], wanted["bias_on"])
        return self.changed(**fields)

    def with_bias_in(self, dtype: str) -> Self:
        """The same case with its bias rounded to this dtype."""
        assert self.bias is not None
        other = self.changed(bias=None).changed(bias=rounded(self.bias, dtype))
        other.assign(dtypes=Params({**other.dtypes, "bias": dtype}))
        return other

    def of_experts(self, kept: Array, **fields: Any) -> Self:
        """A case of these experts, in this order."""
        return self.changed(gating=self.gating[:, kept], bias=None if self.bias is None else self.bias[kept], **fields)
