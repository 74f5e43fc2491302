"""How a router is probed, and how its failures are explained."""

import numpy as np

from ..core.checks import Advice, Checks, Habits
from ..core.verdict import Cause
from .case import Case
from .causes import EXPLANATIONS, FEATURES, NOT_RENORMALISED
from .comparison import script
from .conform import conform
from .inputs import fit, plain, twin
from .mixes import MIXER
from .probes import probes
from .shrink import PASSES


def advice(case: Case, habits: Habits | None) -> list[Advice]:
    """Rows that have no scores, probabilities where logits belong, and weights that cannot learn."""
    x = case.gating.astype(float)
    found = [
        Advice(
            f"Row {row} holds NaN, +inf or only -inf before the kernel sees it, so it has no weights. "
            "That is harmless if the row is padding, but its ids must still be distinct and in range. "
            "Otherwise look at an earlier layer or an earlier step.",
            Cause.NON_FINITE_INPUT,
        )
        for row in np.flatnonzero(~np.isfinite(x.max(1)))[:3]
    ]
    if x.min() >= 0 and x.shape[1] > 1 and np.allclose(x.sum(1), 1, atol=0.02):
        text = "The scores are probabilities: they sum to 1 over the experts. The kernel expects logits."
        found.append(Advice(text, Cause.RANGE))
    if case.k == 1 and case.renormalize:
        text = "With k = 1 and renormalising, every weight is 1, so the router gets no gradient from them."
        found.append(Advice(f"{text} To train it, set renormalize=False."))
    return found


CHECKS = Checks(
    probes=probes,
    plain=plain,
    smallest={"rows": 1, "k": 2, "experts": 8},
    fit=fit,
    work=lambda sizes: sizes["rows"] * (sizes["experts"] + 8 * sizes["k"]),
    mixer=MIXER,
    repeatable={"rows": 16385, "k": 2, "experts": 257},
    features=FEATURES,
    settings=(NOT_RENORMALISED,),
    explanations=EXPLANATIONS,
    passes=PASSES,
    twin=twin,
    advice=advice,
    conform=conform,
    model_sizes=("experts",),
    script=script,
    not_covered=("gradients, biases and groups",),
)
