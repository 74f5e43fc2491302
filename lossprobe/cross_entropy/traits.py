"""The traits of a batch of logits and targets. Those that have no `add` are put in by `build`, in build.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import Array, log_softmax
from ..core.traits import Trait, of_case, other_than
from ..core.verdict import Cause
from ..loss.traits import LOSS_MASK, REDUCTIONS
from .case import USUAL_IGNORE_INDEX, Case

_MODERATE, _FINITE = "moderate logits", "finite values there"


def is_target(case: Case) -> Array:
    """[rows, classes]. An ignored row has none."""
    return (np.arange(case.classes) == case.targets[:, None]) & case.kept[:, None]


def _of_logits(present: str, absent: str, cause: Cause | None, edit: Callable[..., Array], **more: Any) -> Trait:
    """`edit` gets the logits as the softmax sees them after any scale, and the case. float16 can hold the result."""

    def add(case: Case, rng: np.random.Generator) -> Case:
        logits = edit(case.logits * case.logit_scale, case) / case.logit_scale
        return case.with_values(np.where(np.isinf(logits), logits, logits.clip(-6e4, 6e4)))

    return of_case(present, absent, cause, add=add, **more)


# Ignored rows and targets


def _ignoring(present: str, which: Callable[[Array], Array], **more: Any) -> Trait:
    """`which` gets each row's place in the batch, from 0 up to but not including 1."""

    def add(case: Case, rng: np.random.Generator) -> Case:
        places = np.arange(case.batch_size) / case.batch_size
        return case.changed(targets=np.where(which(places), case.ignore_index, case.targets))

    more |= {"avoided_by": {"ignore_index": None}, "applies": lambda settings: settings["ignore_index"] is not None}
    return of_case(present, "no row ignored", Cause.IGNORE_INDEX, add=add, **more)


def _all_kept(case: Case) -> Case:
    best = case.logits.argmax(1)
    return case.changed(targets=np.where(case.kept, case.targets, (best + (best == case.ignore_index)) % case.classes))


IGNORED = _ignoring("ignored rows", lambda at: at < 0.3, shows=lambda case: ~case.kept, remove=_all_kept, samples=2)
IGNORED_LAST = _ignoring("ignored rows at the end", lambda at: at >= 0.5, samples=2)
ALL_IGNORED = _ignoring("a batch in which every row is ignored", lambda at: at >= 0)
OTHER_IGNORE_INDEX = other_than(
    "ignore_index", USUAL_IGNORE_INDEX, "an ignore_index other than -100", "-100 in its place", Cause.IGNORE_INDEX
)
FIRST_CLASS = Trait("a target that is the first class", "a later target", Cause.SIZE_THRESHOLD)
AT_AN_EDGE = Trait("a target at or just below a power of two", "another target", Cause.SIZE_THRESHOLD)

# Logits


def with_confidence(logits: Array, case: Case) -> Array:
    """The other classes share from 0.3% to 0.01% of the probability, so that the target's rounds to 1 in a half.

    A few of them hold nearly all of that. A long tail of tiny terms would be lost in a float32 sum too.
    """
    others = np.where(is_target(case), -np.inf, 2 * logits - logits.max(1, keepdims=True))
    margins = np.resize([5.8, 6.9, 9.2], (len(logits), 1))[::-1]
    return np.where(is_target(case), np.logaddexp.reduce(others, 1, keepdims=True) + margins, others)


def _target_log_probs(case: Case) -> Array:
    return log_softmax(case.logits * case.logit_scale)[is_target(case)]


def _largest(case: Case) -> float:
    return np.abs(case.logits, where=np.isfinite(case.logits), out=np.zeros_like(case.logits)).max()


def _moderate(case: Case) -> Case:
    centred = case.with_values(case.logits - np.nan_to_num(case.logits.max(1, keepdims=True)))
    return case.with_values(centred.logits * (8 / max(_largest(centred), 8)) + 4)


def _masked(present: str, where: Callable[[Array], Array]) -> Trait:
    """In the last row and every second one. `where` gets the numbers of the classes."""

    def edit(logits: Array, case: Case) -> Array:
        masked = where(np.arange(case.classes)) & ~is_target(case)
        masked[-2::-2] = False
        return np.where(masked, -np.inf, logits)

    return _of_logits(present, _FINITE, Cause.NON_FINITE_INPUT, edit)


def _filled(present: str, where: Callable[[Case], Array], value: float, **more: Any) -> Trait:
    def edit(logits: Array, case: Case) -> Array:
        return np.where(where(case), value, logits)

    return _of_logits(present, _FINITE, Cause.NON_FINITE_INPUT, edit, samples=2, **more)


def _first_row(case: Case) -> Array:
    return np.arange(case.batch_size)[:, None] == 0


CONFIDENT = _of_logits(
    "a target whose probability is near 1",
    "a less certain one",
    Cause.LOW_PRECISION,
    with_confidence,
    shows=lambda case: _target_log_probs(case) > -0.18,
    remove=lambda case: case.with_values(case.logits - 5 / case.logit_scale * is_target(case)),
)
UNTRAINED = Trait("small random logits", "logits that favour a few classes")
UNIFORM = _of_logits(
    "a largest logit that occurs more than once",
    "distinct logits",
    Cause.TIES,
    lambda x, case: 0 * x,
    shows=lambda case: (case.logits == case.logits.max(1, keepdims=True)).sum(1) > 1,
    remove=lambda case: case.with_values(case.logits + (np.arange(case.classes) == case.logits.argmax(1)[:, None]) * 2),
)
RISING = _of_logits("logits that rise along the row", "logits in no order", None, lambda x, case: np.sort(x / 8))
LARGE = _of_logits(
    "large logits",
    "the logits rescaled to within 4 of zero",
    Cause.RANGE,
    lambda x, case: 12 * x,
    shows=lambda case: _largest(case) * case.logit_scale > 30,
    remove=_moderate,
    amount=lambda trial: f"the logits reach about {_largest(trial.call.case):.3g} in magnitude",  # type: ignore[arg-type]
)
HUGE = _of_logits("logits scaled by 10,000", _MODERATE, Cause.RANGE, lambda x, case: 1e4 * x)
MISTAKEN = _of_logits(
    "a very low logit for the target", _MODERATE, Cause.RANGE, lambda x, case: x - 150 * is_target(case)
)
RAISED = _of_logits("logits that are all far above zero", _MODERATE, Cause.RANGE, lambda x, case: x + 120)
LOWERED = _of_logits("logits that are all far below zero", _MODERATE, Cause.NEGATIVE_SCORES, lambda x, case: x - 140)
SUNK = _of_logits("logits that are all near -30,000", _MODERATE, Cause.NEGATIVE_SCORES, lambda x, case: x - 3e4)

NOT_FINITE = of_case(
    "-inf or NaN in the logits",
    _FINITE,
    Cause.NON_FINITE_INPUT,
    shows=lambda case: ~np.isfinite(case.logits),
    remove=lambda case: case.with_values(np.where(np.isfinite(case.logits), case.logits, -3)),
    optional=True,
)
MASKS = (
    _masked("a run of -inf at the start of a row", lambda at: at < at[-1] - 1),
    _masked("a run of -inf at the end of a row", lambda at: at > 1),
)
MASKED_TARGET = _filled("-inf for one row's target", lambda case: _first_row(case) & is_target(case), -np.inf)
NAN_ROW = _filled("NaN in another row", _first_row, np.nan)
NAN_IGNORED = _filled("NaN in an ignored row", lambda case: ~case.kept[:, None], np.nan, applies=IGNORED.applies)

# Variants

ZERO_WEIGHT = of_case(
    "class weights that are small or 0",
    "weights near 1",
    Cause.CLASS_WEIGHTS,
    add=lambda case, rng: case.changed(weight=case.weight / 64 * ~is_target(case)[0]),
    applies=lambda settings: settings.get("weight"),
    avoided_by={"weight": False},
    samples=2,
)
_VARIANTS = (
    other_than("label_smoothing", 0.0, "label smoothing", "no smoothing", Cause.LABEL_SMOOTHING),
    other_than("weight", False, "class weights", "no class weights", Cause.CLASS_WEIGHTS),
    other_than("softcap", 0.0, "a soft cap", "no cap", Cause.SOFTCAP),
    other_than("logit_scale", 1.0, "a logit scale", "no scale", Cause.LOGIT_SCALE),
    other_than("z_loss", 0.0, "z-loss", "no z-loss", Cause.Z_LOSS),
)
FINITE = UNTRAINED, RISING, UNIFORM, LOWERED, SUNK, LARGE, HUGE, MISTAKEN, RAISED, CONFIDENT
TRAITS = (
    *(LOSS_MASK, NAN_IGNORED, NOT_FINITE, *MASKS, MASKED_TARGET, NAN_ROW),
    *(ALL_IGNORED, IGNORED, IGNORED_LAST, OTHER_IGNORE_INDEX),
    *(*FINITE, *REDUCTIONS, ZERO_WEIGHT, *_VARIANTS, FIRST_CLASS, AT_AN_EDGE),
)
