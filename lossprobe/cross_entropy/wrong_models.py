"""The mistakes that kernels make with cross-entropy's variants, and the variant that a kernel may have built in."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ..core.checks import Run, WrongModel, gradient_is
from ..core.trial import Trial
from ..core.verdict import Cause
from ..loss.wrong_models import reduced_without_gradient
from .case import Case
from .reference import ExactCrossEntropy
from .softmax import Softmax

_PLAIN = {each.name: each.read(None) for each in Case.declared() if each.variant}
_SEARCHED = {"label_smoothing": (1e-3, 1), "z_loss": (1e-7, 1), "softcap": (1, 1e3), "logit_scale": (1e-3, 100)}


def wrong_models(trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    """A backward pass that lacks a step of the forward pass."""
    case = trials[0].call.case
    if trials[0].failure.in_gradient:
        for name in case.variants:
            said = f"The loss is right, but the gradient is the one without {name}."
            yield WrongModel(Cause.MISSING_TERM, said, partial(_has_gradient_without, name))
        if case.variants.keys() & {"softcap", "logit_scale"}:
            said = "The loss is right, but the gradient is not passed back through the scale or the cap."
            yield WrongModel(Cause.MISSING_TERM, said, _lacks_slope)
    yield from reduced_without_gradient(trials)


def _has_gradient_without(name: str, trial: Trial) -> bool:
    return gradient_is(trial, ExactCrossEntropy(cast(Case, trial.call.case).with_settings({name: _PLAIN[name]})).grad)


def _lacks_slope(trial: Trial) -> bool:
    rows = Softmax(cast(Case, trial.call.case), slice(None))
    return gradient_is(trial, rows.gradient_of_z() * rows.kept)


def other_variant(trials: Sequence[Trial]) -> dict[str, Any]:
    """The one change of a setting with which all these are right, if there is any.

    A kernel has no ignore_index if it fails only with ignored rows, and gives those a gradient as it does any other.
    """
    failed = [trial for trial in trials if trial.failed and trial.parts]
    if not failed:
        return {}
    if all(map(_trains_on_ignored_rows, failed)) and any(trial.right for trial in trials):
        return {"ignore_index": None}
    smallest = min(failed, key=lambda trial: trial.call.case.batch_size)
    turned_off = [{name: _PLAIN[name]} for name in smallest.call.case.variants]
    is_always_wrong = len(failed) == len(trials) > 2  # some value fits any single loss
    for changes in itertools.chain(turned_off, _fitted(smallest) if is_always_wrong else ()):
        with contextlib.suppress(ValueError):  # rounding has taken the value out of its range
            if all(each.as_answer_to(each.call.on(each.call.case.with_settings(changes))).right for each in trials):
                return changes
    return {}


def _trains_on_ignored_rows(trial: Trial) -> bool:
    ignored = ~cast(Case, trial.call.case).kept
    return bool(ignored.any() and (trial.forward_only or trial.gradient.observed[ignored].any()))


def _fitted(trial: Trial) -> Iterator[dict[str, Any]]:
    """Each variant at the values that give the kernel's loss, with the fewest digits first."""
    case, loss = cast(Case, trial.call.case), trial.parts["loss"].observed.sum()

    def roots(name: str, low: float, high: float) -> Iterator[float]:
        values = np.geomspace(low, high, 24)
        above = [ExactCrossEntropy(case.changed(**{name: each})).loss.sum() > loss for each in values]
        for at in np.flatnonzero(np.diff(above))[:2]:
            yield from roots(name, values[at], values[at + 1]) if high > 1.00001 * low else [values[at]]

    for name, span in _SEARCHED.items():
        for root, digits in itertools.product(roots(name, *span), range(1, 8)):
            yield {name: float(f"{root:.{digits}g}")}
