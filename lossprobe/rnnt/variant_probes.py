"""Inputs on which a transducer's options have the most to do."""

import contextlib
from collections.abc import Iterator
from typing import cast

import numpy as np

from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.checks import Probe
from ..core.domain import Domain, Outside
from ..core.probing import group
from .case import Case
from .inputs import generate

# The gradient is near -1 and +1 where a model is sure and wrong, which is where a clamp bites on both sides.
_DISTRIBUTIONS = {"random": "randn", "sure and wrong": "randn:8", "uniform": "uniform", "trained": "peaked:5"}
_SIZES = (3, 7, 6, 4), (5, 40, 70, 20)  # batch, frames, classes and labels


def variant_probes(domain: Domain, seed: int) -> Iterator[Probe]:
    """Ragged batches, with and without upstream weights. A plain transducer gets none."""
    for sizes in _SIZES:
        for name, distribution in _DISTRIBUTIONS.items():
            drawn = generate(*sizes, distribution, seed, ragged=True, dtype="float64")
            with contextlib.suppress(Outside, TooLarge):
                case = cast(Case, domain.moved(Call(drawn)).case)
                if case.variants:
                    yield from group("options", _calls(f"{name}, {case.sizes['frames']} frames", case, seed))


def _calls(name: str, case: Case, seed: int) -> dict[str, Call]:
    weights = tuple(np.resize([2.0, -1.0, 0.25], case.batch_size).tolist())
    calls = {name: Call(case), f"{name}, with upstream weights": Call(case, weights=weights)}
    if not case.fused_log_softmax:  # every other probe is normalised, where a softmax would not show in the loss
        shifts = np.random.default_rng(seed).uniform(-2, 2, (*case.logits.shape[:-1], 1))
        calls[f"{name}, not normalised"] = Call(case.with_values(case.logits + shifts))
    return calls
