"""Seeded inputs for top-k softmax."""

from typing import Any

import numpy as np

from ..core.distributions import COMMON, draw, generator, parse, start
from .biases import draw_bias
from .case import Case

DISTRIBUTIONS = COMMON | {"peaked": 10.0, "ties": 4.0, "negative": 20.0}


@generator
def generate(
    rows: int = 8,
    experts: int = 64,
    k: int = 8,
    distribution: str = "randn",
    seed: int = 0,
    *,
    renormalize: bool = False,
    dtype: str = "float32",
    **variants: Any,
) -> Case:
    """A case of gating [rows, experts] that depends only on these parameters.

    distribution: "randn", "softmax", "dirichlet", "uniform", "peaked" (one expert raised), "ties" (a few distinct
        scores) or "negative" (shifted below zero). Its one parameter follows a colon, as in "randn:10".
    variants: the other keywords of a `Case`, so that `generate(**MODELS[name])` has a model's. The float32 `bias` is
        drawn: True or "small", "large", "offset" (near 7, and all alike), "far offset", "negative" or "straddling".
    """
    name, parameter = parse(distribution, DISTRIBUTIONS)
    rng = start(seed, rows=rows, experts=experts)
    values = draw(rng, *((name, parameter) if name in COMMON else ("randn", 1.0)), (rows, experts))
    if name == "peaked":
        values[np.arange(rows), rng.integers(experts, size=rows)] += parameter
    elif name == "ties":
        values = np.floor(rng.random((rows, experts)) * parameter)
    elif name == "negative":
        values -= parameter
    kind = variants.pop("bias", None)
    if not isinstance(kind, bool | str | None):
        raise ValueError("bias is True or the name of a kind to draw; for one of your own, make a Case")
    case = Case(values, k, renormalize, dtype=dtype, **variants)
    if not kind:
        return case
    return case.changed(bias=draw_bias(rng, "small" if kind is True else kind, experts, case.scoring, case.bias_on))
