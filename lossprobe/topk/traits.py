"""The traits of a router's input: how each is put in, seen and taken out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import inf, nan

from ..core.arrays import Array
from ..core.traits import Trait, of_case, other_than
from ..core.verdict import Cause
from .biases import draw_bias
from .case import Case

Redraw = Callable[[Array, np.random.Generator], Array]


def _of_scores(
    present: str,
    absent: str,
    cause: Cause | None = None,
    *,
    add: Redraw | None = None,
    shows: Callable[[Array], Any] = lambda x: False,
    remove: Callable[[Array], Array] | None = None,
    **more: Any,
) -> Trait:
    """A trait of the logits alone. Its functions take those, [rows, experts]."""
    return of_case(
        present,
        absent,
        cause,
        add=add and (lambda case, rng: case.with_values(add(case.gating, rng))),  # type: ignore[arg-type]
        shows=lambda case: shows(case.gating),
        remove=remove and (lambda case: case.with_values(remove(case.gating.astype(float)))),  # type: ignore[arg-type]
        **more,
    )


def _by_turns(values: list[float], x: Array, rng: np.random.Generator) -> Array:
    """One of the values for each row, [rows, 1]."""
    return np.resize(np.roll(values, rng.integers(len(values))), (len(x), 1))


# Logits


def _finite_max(x: Array) -> Array:
    return np.where(np.isfinite(x), x, -inf).max(1, keepdims=True)


def _equals_the_next(x: Array) -> Array:
    ordered = np.sort(x)
    return np.asarray(ordered[:, 1:] == ordered[:, :-1]) & np.isfinite(ordered[:, 1:])


def _positive(x: Array) -> Array:
    """Shifted up to the same magnitude, so that a fault of range is not cured too."""
    finite = x[np.isfinite(x)]
    return x - finite.min() + max(-finite.max(), 0.5)


def _moderate(x: Array) -> Array:
    below = x - _finite_max(x).clip(-1e300)
    return 4 + below * min(1, 3.5 / np.abs(below[np.isfinite(below)]).max(initial=1))


def _not_finite(present: str, value: float, columns: slice) -> Trait:
    """The trait that every other row, from the last, has this value in these columns."""

    def add(x: Array, rng: np.random.Generator) -> Array:
        x = x.copy()
        x[::-2, columns] = value
        return x

    return _of_scores(present, "finite values there", Cause.NON_FINITE_INPUT, add=add, samples=2)


NOT_FINITE = _of_scores(
    "-inf or NaN in a row",
    "finite values there",
    Cause.NON_FINITE_INPUT,
    shows=lambda x: ~np.isfinite(x),
    remove=lambda x: np.where(np.isfinite(x), x, x[np.isfinite(x)].min(initial=1) * np.linspace(0.2, 0.9, x.shape[1])),
    optional=True,
)
MASKS = (
    _not_finite("-inf masks", -inf, slice(1, None, 3)),
    _not_finite("fewer than k experts left by -inf masks", -inf, slice(0, -1)),
    _not_finite("a row of -inf", -inf, slice(None)),
)
NANS = _not_finite("a row of NaN", nan, slice(None)), _not_finite("one NaN in a row", nan, slice(2, 3))

RENORMALISED = other_than("renormalize", False, "renormalize=True", "renormalize=False", Cause.RENORMALIZATION)
NOT_RENORMALISED = other_than("renormalize", True, "renormalize=False", "renormalize=True", Cause.RENORMALIZATION, True)
TIES = _of_scores(
    "equal scores",
    "the scores made distinct",
    Cause.TIES,
    shows=_equals_the_next,
    remove=lambda x: x + x.argsort(kind="stable").argsort() / x.shape[1] * 0.9,
)
ALL_EQUAL = _of_scores(
    "scores that are all equal", "distinct ones", Cause.TIES, add=lambda x, rng: 0 * x + _by_turns([0, 1], x, rng)
)
NEGATIVE = _of_scores(
    "scores at or below zero",
    "the rows shifted above zero",
    Cause.NEGATIVE_SCORES,
    shows=lambda x: (x <= 0) & (x > -inf),
    remove=_positive,
)
_MODERATE = "moderate scores"
FAR = _of_scores(
    "scores of large magnitude",
    "the scores rescaled to within 8 of zero",
    Cause.RANGE,
    shows=lambda x: (np.abs(x) > 8) & np.isfinite(x),
    remove=_moderate,
    amount=lambda trial: (
        f"the scores reach about {np.abs(np.ma.masked_invalid(trial.call.case.values)).max():.3g} in magnitude"
    ),
)
WIDE = Trait("scores that lie far apart", _MODERATE, Cause.RANGE)
SHIFTED = (
    _of_scores(
        "scores far above zero", _MODERATE, Cause.RANGE, add=lambda x, rng: x + _by_turns([20, 100, 300], x, rng)
    ),
    _of_scores(
        "scores far below zero",
        _MODERATE,
        Cause.RANGE,
        add=lambda x, rng: x - _by_turns([14, 22, 62, 120, 300], x, rng),
    ),
)
SCALED = _of_scores(
    "scores scaled by up to 25", _MODERATE, Cause.RANGE, add=lambda x, rng: x * _by_turns([5, 25, 10], x, rng)
)
HUGE = _of_scores(
    "scores near ±60,000", _MODERATE, Cause.RANGE, add=lambda x, rng: x * _by_turns([1.4e4, -1.4e4], x, rng)
)
CLOSE = Trait("scores that are close but not equal", "the scores well apart")
CLUSTERED = Trait("best experts that are neighbours", "those experts scattered")
IN_ONE_LANE = Trait("best experts whose ids are a power of two apart", "those experts scattered")
_CLEAR = "best experts that score far above the rest"


def random_logits(deviation: float, present: str = "random logits") -> Trait:
    """The trait that the logits are normal, with this standard deviation."""
    return _of_scores(present, _CLEAR, add=lambda x, rng: deviation * rng.standard_normal(x.shape))


RANDOM = random_logits(1)
NEAR_ZERO = random_logits(0.002, "logits near zero")  # half precision tells them apart, and not their probabilities
NEARLY_FLAT = _of_scores("nearly flat scores", _CLEAR, add=lambda x, rng: x / 10)
# These scores are so small that even in half precision the bias decides.
LOW = _of_scores("logits near -4", _CLEAR, add=lambda x, rng: rng.normal(-4, 0.5, x.shape))

# Variants


def _bias(kind: str, present: str, cause: Cause | None = None, **more: Any) -> Trait:
    def add(case: Case, rng: np.random.Generator) -> Case:
        return case.changed(bias=draw_bias(rng, kind, case.experts, case.scoring, case.bias_on))

    absent = more.pop("absent", "a small, positive bias")
    return of_case(present, absent, cause, add=add, applies=lambda settings: settings.get("bias"), **more)


def _lowest_bias(case: Case) -> float:
    bias = case.selection_bias
    return 0 if bias is None else bias[np.isfinite(bias)].min(initial=0)


LARGE_BIAS = _bias("large", "a bias as large as the scores")
NEGATIVE_BIAS = _bias(
    "negative",
    "a negative bias",
    Cause.NEGATIVE_SCORES,
    absent="every bias raised by the same amount",
    shows=lambda case: _lowest_bias(case) < 0,
    remove=lambda case: case.changed(bias=case.bias.astype(float) - 1.25 * _lowest_bias(case)),
)
OFFSET_BIASES = (
    _bias("offset", "every bias near 7", Cause.BIAS_PRECISION),
    _bias("far offset", "every bias near 300", Cause.BIAS_PRECISION),
)
STRADDLING_BIAS = _bias("straddling", "sums of score and bias on both sides of zero", Cause.NEGATIVE_SCORES)
MIXED_DTYPES = of_case(
    "a bias of another dtype than the logits",
    "the bias in their dtype",
    Cause.BIAS_PRECISION,
    shows=lambda case: case.dtypes.get("bias", case.dtype) != case.dtype,
    remove=lambda case: case.with_bias_in(case.dtype),
    optional=True,
    usual=True,
)


def _of_groups(present: str, cause: Cause | None, draw: Callable[[Array, Array, np.random.Generator], Array]) -> Trait:
    """`draw` gets normal logits [rows, groups, size], and flags for one group of each row. Any bias is even."""

    def add(case: Case, rng: np.random.Generator) -> Case:
        x = rng.standard_normal((case.batch_size, case.groups, case.experts // case.groups))
        one = (np.arange(len(x))[:, None] + np.arange(case.groups))[..., None] % case.groups == 0
        bias = None if case.bias is None else np.full(case.experts, 0.25)
        return case.changed(gating=draw(x, one, rng).reshape(case.gating.shape), bias=bias)

    return of_case(
        present, "the best experts scattered", cause, add=add, applies=lambda settings: settings.get("groups", 1) > 1
    )


def _alike(x: Array, one: Array, rng: np.random.Generator) -> Array:
    return rng.permuted(np.broadcast_to(x[:, :1], x.shape), axis=2)


GROUPS = (
    _of_groups("groups that tie", Cause.GROUP_MASK, _alike),
    _of_groups("groups that nearly tie", Cause.GROUP_MASK, lambda x, one, rng: _alike(x, one, rng) + 1e-3 * x[..., :1]),
    _of_groups(
        "the best expert alone in a weak group",
        None,
        lambda x, one, rng: np.where(one & (np.arange(x.shape[2]) == x.shape[2] - 1), 5, x / 2 - 3 * one),
    ),
    _of_groups("the best experts in one group", None, lambda x, one, rng: x / 2 + 3 * one),
)
BEYOND_THE_CAP = of_case(
    "logits of up to 50 times the cap",  # where exp(2x) overflows float32
    _MODERATE,
    Cause.RANGE,
    add=lambda case, rng: case.with_values(
        (case.softcap * _by_turns([0.3, 1, 50], case.gating, rng) * rng.standard_normal(case.gating.shape)).clip(
            -9e3, 9e3
        )
    ),
    applies=lambda settings: settings.get("softcap"),
)

TRAITS = (
    NOT_FINITE,
    *MASKS,
    *NANS,
    *GROUPS,
    TIES,
    ALL_EQUAL,
    NEGATIVE_BIAS,
    STRADDLING_BIAS,
    *OFFSET_BIASES,
    NEGATIVE,
    FAR,
    WIDE,
    *SHIFTED,
    SCALED,
    HUGE,
    BEYOND_THE_CAP,
    RENORMALISED,
    MIXED_DTYPES,
    NOT_RENORMALISED,
    LARGE_BIAS,
    CLOSE,
    CLUSTERED,
    IN_ONE_LANE,
    RANDOM,
    NEAR_ZERO,
    NEARLY_FLAT,
    LOW,
)
