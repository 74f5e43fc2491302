"""How a router is probed, and how its failures are explained."""

import numpy as np

from ..core.checks import Advice, Checks
from ..core.verdict import Cause
from .case import Case
from .causes import EXPLANATIONS, FEATURES, NOT_RENORMALISED
from .comparison import SCRIPT
from .inputs import fit, plain, twin
from .probes import probes
from .shrink import PASSES


def advice(case: Case) -> list[Advice]:
    """Rows that have no softmax, and probabilities where logits belong. No kernel is run."""
    x = case.gating.astype(float)
    found = [
        Advice(
            f"Row {row} holds NaN, +inf or only -inf before the kernel sees it, so it has no softmax. "
            "That is harmless if the row is padding, but its ids must still be distinct and in range.",
            Cause.NON_FINITE_INPUT,
        )
        for row in np.flatnonzero(~np.isfinite(x.max(1)))[:3]
    ]
    if x.min() >= 0 and x.shape[1] > 1 and np.allclose(x.sum(1), 1, atol=0.02):
        text = "The scores are probabilities: they sum to 1 over the experts. The kernel expects logits."
        found.append(Advice(text, Cause.RANGE))
    return found


CHECKS = Checks(
    probes=probes,
    plain=plain,
    smallest={"rows": 1, "k": 2, "experts": 8},
    fit=fit,
    repeatable={"rows": 16385, "k": 2, "experts": 257},
    features=FEATURES,
    settings=(NOT_RENORMALISED,),
    explanations=EXPLANATIONS,
    passes=PASSES,
    twin=twin,
    advice=advice,
    script=SCRIPT,
    not_covered=("gradients, biases and groups",),
)
