"""How a cross-entropy kernel is probed, and how its failures are named."""

import numpy as np

from ..core.case import Sizes
from ..core.checks import Checks, one_each
from ..core.traits import AFTER_ANOTHER, INTERLEAVED, NO_GRADIENT, REPEATED, TWICE, USUAL_VIEWS, VIEW, WEIGHTED, Recipe
from ..loss.traits import LOSS_MASK, MEAN, REDUCTIONS
from . import traits
from .advice import advice
from .build import build, drop_classes, fit, simplify_values, twin
from .case import Case
from .wrong_models import other_variant, wrong_models


def plain(rows: int, classes: int, seed: int, ignore_index: int = -100) -> tuple[object, ...]:
    """The arguments of a case whose loss is near 1. This function is pasted into reproducers."""
    x = np.random.RandomState(seed).randn(rows, classes)
    x[:, [0, -1]] = np.log(classes) + np.array([1, 1.5])  # the last class is the target, and the first its rival
    return x, np.full(rows, classes - 1), ignore_index


def _sizes(rows: int, classes: int) -> Sizes:
    return {"rows": rows, "classes": classes}


_SMALL, _WIDE = [_sizes(6, 11)], [_sizes(6, 1100)]
_VOCABULARIES = [_sizes(4, classes) for classes in (32000, 50257, 128256, 129920, 151936, 262144)]
_NAMED = {
    "basic": [
        Recipe(_sizes(6, 7), (traits.IGNORED,)),
        Recipe(_sizes(4, 9), (traits.FIRST_CLASS,)),
        Recipe(_sizes(1, 5)),
    ],
    "ignored rows": [
        *one_each(traits.IGNORED_LAST, traits.ALL_IGNORED, at=_SMALL),
        Recipe(_WIDE[0], (traits.IGNORED,), {"ignore_index": 1099}),
    ],
    "upstream gradient": one_each(WEIGHTED, LOSS_MASK, at=_SMALL),
    "odd sizes": [Recipe(_sizes(3, 2)), *one_each(traits.AT_AN_EDGE, at=_WIDE)],
    "reductions": [
        *one_each(*REDUCTIONS, at=_SMALL, beside=(traits.IGNORED, WEIGHTED)),
        *one_each(*REDUCTIONS, at=_SMALL, beside=(traits.ALL_IGNORED,)),
        *one_each(*REDUCTIONS, at=[_sizes(16390, 5)]),
    ],
    "class weights": one_each(traits.ZERO_WEIGHT, at=_SMALL, beside=(MEAN,)),
    "strides": one_each(*VIEW.values(), at=_SMALL),
    "scores far apart or far from zero": one_each(*traits.FINITE, at=_SMALL),
    "non-finite input": [
        *one_each(traits.MASKED_TARGET, traits.NAN_ROW, *traits.MASKS, at=_SMALL),
        *one_each(traits.NAN_IGNORED, *traits.MASKS, at=_SMALL, beside=(traits.IGNORED,)),
        *one_each(*traits.MASKS, at=[*_WIDE, _sizes(2, 262144)]),
    ],
    "after another batch, or under no_grad": one_each(
        AFTER_ANOTHER, INTERLEAVED, NO_GRADIENT, at=_SMALL + _VOCABULARIES[1:2], beside=(traits.IGNORED,)
    ),
    "a second backward pass": one_each(TWICE, at=_SMALL),
    "repeated calls": one_each(REPEATED, at=_SMALL + _WIDE, beside=(traits.IGNORED,)),
    "real vocabularies": [
        *one_each(WEIGHTED, at=_VOCABULARIES),
        *one_each(traits.UNIFORM, traits.RISING, traits.CONFIDENT, traits.LOWERED, at=[_sizes(1, 129920)]),
    ],
    "batches of millions of scores": one_each(
        traits.IGNORED, at=[_sizes(514, 32769)]
    ),  # the last rows lie beyond 2**24 values
}

CHECKS = Checks(
    case=Case,
    build=build,
    smallest=_sizes(1, 5),
    largest=_sizes(65537, 262144),
    named=_NAMED,
    traits=traits.TRAITS,
    hazards={traits.NAN_IGNORED: ("logits",)},
    settings={"ignore_index": (-100, 0, -1)},
    fit=fit,
    work=lambda of: of["rows"] * (of["classes"] + 8),
    bands={"rows": (1, 3, 6, 36, 260, 1030, 4101), "classes": (5, 32, 67, 260, 1024, 4099, 32771, 70001)},
    crossed=(
        tuple(VIEW.values()),
        (WEIGHTED,),
        REDUCTIONS,
        (traits.IGNORED, traits.IGNORED_LAST),
        (traits.FIRST_CLASS, traits.AT_AN_EDGE),
        (traits.CONFIDENT, traits.UNTRAINED, traits.LARGE, traits.LOWERED, traits.MISTAKEN),
    ),
    rare=(*(each for each in VIEW.values() if each not in USUAL_VIEWS), traits.MISTAKEN),
    most_work=5e5,
    repeatable=_sizes(131, 32771),
    wrong_models=wrong_models,
    other_variant=other_variant,
    telling=Recipe(_sizes(6, 11)),
    passes=(drop_classes, simplify_values),
    plain=plain,
    twin=twin,
    advice=advice,
    not_covered=(
        "label smoothing, class weights, a soft cap, a logit scale and z-loss, unless the check was asked for them",
        "targets that are out of range, logits beyond 60,000, and the loss scale of mixed precision",
        "a linear layer that is fused into the loss, and a vocabulary that is split over devices",
    ),
)
