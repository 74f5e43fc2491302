"""Top-k softmax, as a mixture of experts routes with it."""

from typing import Any

import numpy as np

from ..arrays import as_array
from ..operation import Operation
from . import causes
from .backends import BACKENDS
from .case import Case
from .inputs import DISTRIBUTIONS, fit, generate, seeded
from .probes import probes
from .reference import judge, memory, reference
from .reproducer import assertions

__all__ = ["Case", "generate"]


def _from_saved(fields: dict[str, Any], layout: str | None) -> Case:
    gating, k, renormalize = fields.values()
    if gating is None:
        raise ValueError("it holds no gating; name the key with keys={'gating': KEY} or --key gating=KEY")
    if k is None:
        raise ValueError("it holds no k; give it as k= or --set k=K")
    values, dtype = as_array("gating", gating)
    rows = values.reshape(-1, *values.shape[-1:])  # [batch, tokens, experts] is as good as [rows, experts]
    return Case(rows, k, False if renormalize is None else renormalize, dtype=dtype if "float" in dtype else "")


def _advice(case: Case) -> list[str]:
    x = case.gating.astype(float)
    undefined = np.flatnonzero(~np.isfinite(x.max(1)))[:3]
    notes = [
        f"Row {row} holds NaN, +inf or only -inf before the kernel sees it: it has no softmax." for row in undefined
    ]
    if x.min() >= 0 and x.shape[1] > 1 and np.allclose(x.sum(1), 1, atol=0.02):
        notes.append("The scores are probabilities: they sum to 1 over the experts. The kernel expects logits.")
    return notes


_OPERATION: Operation = Operation(
    name="topk",
    title="top-k softmax",
    definition=(
        "The weights are the softmax over all experts, taken at the k most probable ones, and divided by their sum if "
        "renormalize is set. Ids must be distinct; ties may break either way, in any order. The expected values come "
        "from a float64 softmax of the same rounded inputs."
    ),
    case=Case,
    generate=generate,
    distributions=tuple(DISTRIBUTIONS),
    grid={"experts": (8, 64, 256), "k": (1, 2, 8), "rows": (16,)},
    reference=reference,
    judge=judge,
    parts=("weight", "id"),
    memory=memory,
    backends=BACKENDS,
    probes=lambda seed: probes(_OPERATION, seed),
    seeded=seeded,
    smallest={"rows": 1, "k": 2, "experts": 8},
    fit=fit,
    features=causes.FEATURES,
    explanations=causes.EXPLANATIONS,
    passes=causes.PASSES,
    assertions=assertions,
    keys={
        "gating": ("gating", "gating_output", "router_logits", "gate_logits", "logits", "scores", "input", "x"),
        "k": ("k", "top_k", "num_experts_per_tok"),
        "renormalize": ("renormalize", "renormalise", "renorm", "norm_topk_prob"),
    },
    from_saved=_from_saved,
    advice=_advice,
    not_covered=("tensors of 2**31 elements or more, where 32-bit offsets overflow", "gradients, biases and groups"),
)
