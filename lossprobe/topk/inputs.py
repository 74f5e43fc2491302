"""Seeded inputs for top-k softmax."""

from typing import Any

import numpy as np

from ..distributions import COMMON, draw, generator, parse, start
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
) -> Case:
    """A case that depends only on these parameters.

    distribution: "randn", "softmax", "dirichlet", "uniform", "peaked" (one expert raised), "ties" (a few distinct
        scores) or "negative" (shifted below zero). Its one parameter follows a colon, as in "randn:10".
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
    return Case(values, k, renormalize, dtype=dtype)


def seeded(rows: int, k: int, experts: int, seed: int) -> tuple[Any, ...]:
    x = np.random.RandomState(seed).uniform(0.5, 4, (rows, experts))
    x[:, -1] += 3.5  # the last expert is always chosen
    return x, k, False


def fit(sizes: dict[str, int]) -> dict[str, int]:
    return {**sizes, "experts": max(sizes["experts"], sizes["k"])}
