"""What is amiss with a user's own batch of logits and targets, and why its loss is NaN or inf."""

from collections.abc import Mapping

import numpy as np

from ..core.checks import Advice
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import Case


def advice(case: Case, choices: Mapping[str, str] | None = None, trial: Trial | None = None) -> list[Advice]:
    """One sentence for each kind of mistake, on the first row that has it."""
    x, kept = case.logits, case.kept
    lowest, has_softmax = x.min(1), np.isfinite(x.max(1))
    of_target = x[np.arange(len(x)), case.targets * kept]
    uncapped = kept & has_softmax & (not case.softcap)
    by_row = {
        "Row {} already holds NaN, +inf or only -inf before the kernel sees it. So look at an earlier step, whose "
        "gradient may have spoilt the weights, or for an overflow in the model.": kept & ~has_softmax,
        "Row {} is ignored, but holds NaN or inf. The loss leaves it out, but torch's backward pass makes a NaN "
        "gradient of it. Fill the ignored rows with 0.": ~kept & ~has_softmax,
        "The target of row {} is masked out with -inf, so its true loss is inf. Unmask that class, or ignore the "
        "row.": uncapped & (of_target == -np.inf),
        "Row {} has a class that is masked with -inf, and label smoothing gives that class a share, so its true loss "
        "is inf. Cut the masked classes off instead.": uncapped & (lowest == -np.inf) & (case.label_smoothing > 0),
    }
    found = [Advice(text.format(rows.argmax()), Cause.NON_FINITE_INPUT) for text, rows in by_row.items() if rows.any()]
    if not kept.any():
        found.append(Advice("Every row is ignored, so a mean over the rest is NaN in torch. Skip such a batch."))
    if case.classes > 1 and lowest.min() >= 0 and np.allclose(x.sum(1, dtype=float), 1, atol=0.02):
        found.append(
            Advice("The logits are probabilities: they sum to 1 in each row. Leave out the softmax.", Cause.RANGE)
        )
    if _predicts_the_next_target(case):
        said = "The logits predict each next row's target far more often than their own, so the labels seem unshifted."
        found.append(Advice(f"{said} For a causal model, pass logits[:, :-1] and labels[:, 1:]."))
    return found


def _predicts_the_next_target(case: Case) -> bool:
    """Among few classes or rows, that could be chance."""
    best = case.logits.argmax(1)
    own, following = (best == case.targets).sum(), (best[:-1] == case.targets[1:]).sum()
    return case.classes >= 100 and following > max(3 * own + 2, case.kept.sum() / 10)
