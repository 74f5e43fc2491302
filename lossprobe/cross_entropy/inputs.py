"""Seeded inputs for cross-entropy."""

from typing import Any

import numpy as np

from ..core.distributions import COMMON, draw, generator, parse, start
from .case import USUAL_IGNORE_INDEX, Case

DISTRIBUTIONS = COMMON | {"peaked": 10.0, "misaligned": 10.0, "confident": 0.99}


@generator
def generate(
    rows: int = 8,
    classes: int = 100,
    distribution: str = "randn",
    seed: int = 0,
    *,
    ignored: float = 0.0,
    ignore_index: int | None = USUAL_IGNORE_INDEX,
    dtype: str = "float32",
    **variants: Any,
) -> Case:
    """A case of logits [rows, classes] that depends only on these parameters.

    distribution: "randn", "softmax", "dirichlet", "uniform", "peaked" (the target raised), "misaligned" (another
        class raised) or "confident" (the target has a given probability). Its one parameter follows a colon, as in
        "confident:0.999".
    ignored: the share of the rows that are ignored. They come first, as a prompt does.
    variants: the other keywords of a `Case`. `weight=True` makes up class weights.
    """
    name, parameter = parse(distribution, DISTRIBUTIONS)
    if not 0 <= ignored <= 1 or (name == "confident" and parameter >= 1):
        raise ValueError("ignored is a share from 0 to 1, and a confidence is a probability below 1")
    rng = start(seed, rows=rows, classes=classes)
    targets, every_row = rng.integers(classes, size=rows), np.arange(rows)
    kind = (name, parameter) if name in COMMON else ("randn", 1.0)
    logits = draw(rng, *kind, (rows, classes), "float64" if dtype == "float64" else "float32")
    if name == "confident" and classes > 1:
        logits[every_row, targets] = -np.inf
        logits[every_row, targets] = np.log(np.exp(logits).sum(1) * parameter / (1 - parameter))
    elif name not in COMMON:
        logits[every_row, targets - (name == "misaligned")] += parameter
    targets[: 0 if ignore_index is None else int(ignored * rows)] = ignore_index or 0
    if not isinstance(variants.get("weight"), bool | None):
        raise ValueError("weight is True or False here; for class weights of your own, make a Case")
    case = Case(logits, targets, ignore_index, dtype=dtype)  # type: ignore[arg-type]
    return case.with_settings(variants).changed(dtype=dtype) if variants else case
