"""How a router is probed, and how its failures are explained."""

import numpy as np

from ..core.arrays import HALVES, SPACING
from ..core.checks import Advice, Checks, Habits
from ..core.verdict import Cause
from . import causes, variant_causes
from .case import Case
from .conform import conform
from .fitting import other_variant
from .inputs import fit, plain, twin
from .mixes import MIXER
from .probes import probes
from .script import script
from .shrink import PASSES
from .variant_probes import variant_probes


def advice(case: Case, habits: Habits | None) -> list[Advice]:
    """Rows that have no scores, probabilities where logits belong, weights that cannot learn, and a coarse bias."""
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
        text = (
            f"With k = 1 and renormalising, every weight is {case.scale:g}, so the router gets no gradient from them."
        )
        found.append(Advice(f"{text} To train it, set renormalize=False."))
    if case.selection_bias is not None and (dtype := case.dtypes["bias"]) in HALVES:
        bias = case.selection_bias[np.isfinite(case.selection_bias)].astype(float)
        step = SPACING[dtype][0] * np.abs(bias).max(initial=0)
        if len(np.unique(bias)) > 1 and 16 * step > np.ptp(bias):
            found.append(
                Advice(
                    f"The bias is {dtype}, which leaves it only {len(np.unique(bias))} distinct values between "
                    f"{bias.min():.4g} and {bias.max():.4g}. If it was trained in float32, keep it in that."
                )
            )
    return found


CHECKS = Checks(
    probes=probes,
    plain=plain,
    smallest={"rows": 1, "k": 2, "experts": 8},
    fit=fit,
    work=lambda sizes: sizes["rows"] * (sizes["experts"] + 8 * sizes["k"]),
    mixer=MIXER,
    repeatable={"rows": 16385, "k": 2, "experts": 257},
    features=causes.FEATURES,
    settings=(causes.MIXED_DTYPES, causes.NOT_RENORMALISED),
    explanations=(*variant_causes.EXPLANATIONS, *causes.EXPLANATIONS),
    passes=PASSES,
    twin=twin,
    advice=advice,
    variant_probes=variant_probes,
    other_variant=other_variant,
    conform=conform,
    model_sizes=("experts",),
    script=script,
    not_covered=("any scoring, bias, groups, scale or soft cap that `supports` does not name",),
)
