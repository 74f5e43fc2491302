"""The input of a mixture-of-experts router."""

from dataclasses import dataclass
from typing import Self

from ..core import case
from ..core.arrays import Array, as_array
from ..core.case import Sizes, scores, setting
from ..core.saved import Saved

_NAMES = ("gating_output", "router_logits", "gate_logits", "logits", "scores", "input", "x")
SCORINGS = "softmax", "sigmoid", "sqrtsoftplus"


@dataclass(frozen=True, eq=False)
class Case(case.Case):
    """`gating` [rows, experts] as a tensor, array or list. `dtype` rounds it. `params` become columns of a table."""

    gating: Array = scores("rows", "experts", aliases=_NAMES)
    k: int = setting(int, aliases=("top_k", "num_experts_per_tok"))
    renormalize: bool = setting(
        bool,
        False,
        aliases=("renormalise", "renorm", "norm_topk_prob", "normalize", "normalize_weights", "need_renorm"),
    )
    scoring: str = setting(str, "softmax", aliases=("scoring_func", "score_function"), among=SCORINGS, variant=True)

    batch_name = "rows"

    def __post_init__(self) -> None:
        super().__post_init__()
        rows, experts = self.gating.shape
        if self.k < 1:
            raise ValueError(f"k must be at least 1, not {self.k}")
        if not rows:
            raise ValueError("gating has no rows")
        if self.k > experts:
            raise ValueError(f"k is {self.k}, but there are only {experts} experts")

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        """[batch, tokens, experts] is as good as [rows, experts]."""
        entries = saved.arguments
        if "gating" not in entries:
            raise ValueError(saved.lacking("gating"))
        if "k" not in entries:
            raise ValueError("it holds no k; give it as k= or --set k=K")
        values, dtype = as_array("gating", entries["gating"])
        rows = values.reshape(-1, *values.shape[-1:])
        return cls(**{**entries, "gating": rows, "dtype": dtype if "float" in dtype else ""})

    @property
    def sizes(self) -> Sizes:
        return {"rows": len(self.gating), "k": self.k, "experts": self.gating.shape[1]}
