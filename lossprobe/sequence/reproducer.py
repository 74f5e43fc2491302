"""The lines of a reproducer that call a loss kernel and check its answer."""

from typing import Any

import numpy as np

from ..arrays import roundoff
from ..literals import FEW, literal, rough


def assertions(trial: Any, call: str, form: str) -> list[str]:
    """`form` is the form of the gradient that the kernel showed where it was right; if unknown, any will do."""
    case, exact, judgement = trial.call.case, trial.exact, trial.judgement
    lines = [f"out = {call}", "loss, grad = out if isinstance(out, (tuple, list)) else (out, None)"]
    readings = list(exact.readings(roundoff(case.dtype)))
    convention = not trial.failed  # then the script shows the gap to the plain answer
    reading = (
        readings[-1] if not convention and readings[-1].convention in (None, *judgement.conventions) else readings[0]
    )
    loss, batch = trial.parts.get("loss"), len(exact.loss)
    infeasible, scaled = np.isinf(exact.loss), bool(loss) and not convention and "reduction" in judgement.conventions
    # A softmax inside the kernel needs the wider budget, but the script must still fail.
    margin = 1 + (trial.ratio > 4)
    if loss and (scaled or trial.ratio < 20 or not loss.observed.ndim) and not convention:
        expected, tolerance = np.atleast_1d(loss.expected), np.atleast_1d(loss.budgets) * margin
    else:
        spacing = loss.spacing[0] if loss else 2.0**-7 * (case.values.itemsize == 2 or case.dtype == "bfloat16")
        expected, tolerance = reading.loss, (reading.budget + spacing * np.nan_to_num(reading.loss, posinf=0)) * margin
    if judgement.symptom == "grad" or infeasible.any() or judgement.symptom in ("crash", "shape"):
        weights = trial.result.weights
        upstream = f"loss.new_tensor({list(weights[: loss.observed.size])}).reshape(loss.shape)" if weights else ""
        lines += [
            "if grad is None and getattr(loss, 'requires_grad', False):",
            f"    (grad,) = torch.autograd.grad(loss, x, {upstream or 'torch.ones_like(loss)'})",
        ]
    scalar = len(expected) != batch or bool(loss and not loss.observed.ndim and not convention)
    lines.append(f"assert np.shape(array(loss)) == {() if scalar else (batch,)}, np.shape(array(loss))")
    counted = ~np.isnan(expected) & (scalar or (convention | ~infeasible) & ~exact.void)
    if counted.any():
        shown = np.flatnonzero(counted)
        shown = shown if len(shown) <= FEW else np.array(judgement.samples[:FEW] or shown[-FEW:])
        index = "" if len(shown) == len(expected) else f"[{shown.tolist()}]"
        lines.append(f"check('loss', array(loss){index}, {literal(expected[shown])}, {rough(tolerance[shown])})")
    for sample in np.flatnonzero(infeasible)[:FEW] if not (convention or scalar) else ():
        value, own = f"array(loss)[{sample}]", f"array(grad).take({sample}, {case.batch_axis})"
        lines.append(f"# Sample {sample} has no alignment: its loss is inf, or else 0 with no gradient.")
        lines.append(f"assert {value} > 1e4 or {value} == 0 and (grad is None or not {own}.any()), (loss, grad)")
    if judgement.symptom == "grad":
        lines += _gradient(trial, reading, form, margin)
    elif judgement.symptom == "shape":
        lines.append("assert grad is None or np.shape(array(grad)) == x.shape, np.shape(array(grad))")
    return lines


def _gradient(trial: Any, reading: Any, form: str, margin: float) -> list[str]:
    part = trial.parts["grad"]
    whole = part.observed.size <= 3 * FEW and not np.isnan(part.scale).any()
    at: Any = ... if whole else tuple(map(list, zip(*[i for i in part.worst(FEW // 2) if part.ratios[i] > 1])))
    index = "" if whole else str(list(at))
    tolerance = rough(np.broadcast_to(part.budgets, part.observed.shape)[at].ravel() * margin)
    observed = f"array(grad){index}.ravel()" if whole else f"array(grad){index}"
    fits = not (np.abs(part.expected) > 3e38).any()  # if it does not, the only fix is the other form
    if form and fits or len(reading.forms) == 1:
        chosen = part.expected if form in ("", trial.judgement.form) else reading.forms[form]()[0] * part.scale
        note = [f"# The gradient is in the form that this kernel uses: {form}."] if len(reading.forms) > 1 else []
        return [*note, f"check('gradient', {observed}, {literal(chosen[at].ravel())}, {tolerance})"]
    forms = [literal((compute()[0] * part.scale)[at].ravel()) for compute in reading.forms.values()]
    if not fits:
        tolerance = rough((list(reading.forms.values())[-1]()[1][at].ravel() * margin).clip(max=1e-3))
    return [
        f"forms = np.array([{', '.join(forms)}])  # either is legitimate: {' or '.join(reading.forms)}",
        f"check('gradient', {observed}, forms[abs(forms - {observed}).sum(1).argmin()], {tolerance})",
    ]
