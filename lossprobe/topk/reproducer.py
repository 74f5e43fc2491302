"""The lines of a reproducer that call a top-k kernel and check its answer."""

from typing import Any

import numpy as np

from ..literals import rough


def assertions(trial: Any, call: str, form: str) -> list[str]:
    """The expected value is a float64 softmax in the script itself, so that any tie-break passes."""
    case, exact = trial.call.case, trial.exact
    row = trial.judgement.samples[0] if trial.judgement.samples else len(case.gating) - 1
    lines = [
        f"weights, ids = map(array, {call})",
        f"assert weights.shape == ids.shape == ({len(case.gating)}, k), (weights.shape, ids.shape)",
        f"row, chosen = {row}, ids[{row}].astype(int)",
        "assert len(set(chosen)) == k and 0 <= min(chosen) and max(chosen) < x.shape[1], f'bad ids: {chosen}'",
    ]
    if np.isnan(exact.probs[row]).any():
        return lines
    step, floor = trial.parts["weight"].spacing if trial.parts else (2.0**-7, 0.0)
    weights, budgets = (array[row] for array in exact.at(exact.ids, case.renormalize))
    normal = weights > 1e-30
    relative = rough((budgets[normal] / weights[normal]).max() + step * (1 + case.renormalize))
    floor = rough(max(floor, 2.0**-126) * (case.gating.shape[1] if case.renormalize else 1))
    return lines + [
        "p = x.detach().cpu().double().softmax(1)[row].numpy()",
        f"best, expected = np.sort(p)[-k:], p[chosen]{' / p[chosen].sum()' * case.renormalize}",
        f"check('probabilities of the chosen ids', np.sort(p[chosen]), best, 2 * (best * {relative} + {floor}))",
        f"check('weights', weights[row], expected, expected * {relative} + {floor})",
    ]
