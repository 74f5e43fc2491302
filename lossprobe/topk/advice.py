"""What is amiss with a user's own batch for a router."""

from collections.abc import Mapping

import numpy as np

from ..core.arrays import HALVES, SPACING
from ..core.checks import Advice
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import Case


def advice(case: Case, choices: Mapping[str, str] | None = None, trial: Trial | None = None) -> list[Advice]:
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
