"""How a router is probed, and how its failures are named."""

import numpy as np

from ..core.case import Sizes
from ..core.checks import Checks, one_each
from ..core.layouts import Layout
from ..core.traits import AFTER_ANOTHER, NO_GRADIENT, REPEATED, USUAL_VIEWS, VIEW, Recipe, Trait
from . import traits
from .advice import advice
from .build import build, fit, twin
from .case import Case
from .fitting import other_variant
from .script import script
from .shrink import PASSES
from .wrong_models import wrong_models


def plain(rows: int, k: int, experts: int, seed: int, renormalize: bool = False) -> tuple[object, ...]:
    """The arguments of a case with positive, moderate scores. This function is pasted into reproducers."""
    x = np.random.RandomState(seed).uniform(0.5, 4, (rows, experts))
    x[:, -1] += 3.5  # the last expert is always chosen
    return x, k, renormalize


def _sizes(rows: int, k: int, experts: int) -> Sizes:
    return {"rows": rows, "k": k, "experts": experts}


def _twice(*with_traits: Trait, beside: tuple[Trait, ...] = ()) -> list[Recipe]:
    """Each trait on a small input, and on a larger one that is renormalised."""
    larger = one_each(*with_traits, at=[_sizes(40, 8, 128)], beside=beside)
    return [*one_each(*with_traits, at=_SMALL, beside=beside), *(each.at({"renormalize": True}) for each in larger)]


_SMALL = [_sizes(12, 3, 16)]
_VIEWS = [VIEW[layout] for layout in VIEW if layout not in (Layout.CLASSES_FIRST, Layout.TARGETS_SLICED)]
_BIASES = traits.LARGE_BIAS, traits.NEGATIVE_BIAS, traits.STRADDLING_BIAS, *traits.OFFSET_BIASES
_SERVING = [_sizes(37, 8, 60), _sizes(4100, 2, 16)]  # a race may need a full grid
_PREFILL = [_sizes(1100, 8, 256)]
_NAMED = {
    "basic": [Recipe(_sizes(4, 2, 8)), Recipe(_sizes(5, 3, 16)), Recipe(_sizes(1, 2, 8))],
    "biases": [
        *_twice(*_BIASES, beside=(traits.RANDOM,)),
        *_twice(traits.NEGATIVE_BIAS, *traits.OFFSET_BIASES, beside=(traits.LOW,)),
        *one_each(*_BIASES, at=_PREFILL, beside=(traits.RANDOM,)),
    ],
    "groups": [*_twice(*traits.GROUPS), *one_each(*traits.GROUPS, at=_PREFILL)],
    "soft cap": _twice(traits.BEYOND_THE_CAP),
    "negative scores": [*one_each(traits.NEGATIVE, at=_SMALL), *_twice(traits.RANDOM)],
    "ties": [
        *one_each(traits.TIES, traits.CLOSE, at=_SMALL),
        *_twice(traits.ALL_EQUAL),
        *one_each(traits.NEAR_ZERO, at=[_sizes(64, 4, 64)]),
        Recipe(_sizes(2, 1, 4096), (traits.NEARLY_FLAT,), {"renormalize": True}),
    ],
    "odd sizes": [
        *(Recipe(_sizes(2, k, experts)) for k, experts in ((3, 7), (4, 4), (1, 2), (1, 1))),
        Recipe(_sizes(3, 1, 8), settings={"renormalize": True}),
    ],
    "strides": one_each(*_VIEWS, at=_SMALL),
    "scores far apart or far from zero": [*one_each(traits.WIDE, at=_SMALL), *_twice(traits.SCALED, *traits.SHIFTED)],
    "very large scores": one_each(traits.HUGE, at=_SMALL),
    "non-finite input": [*one_each(*traits.MASKS, at=_SMALL), *_twice(*traits.NANS)],
    "repeated calls": [*one_each(AFTER_ANOTHER, REPEATED, at=_SERVING)],
    "batches of millions of scores": [
        Recipe(_sizes(65600, 8, 256), (traits.NEGATIVE, NO_GRADIENT), {"renormalize": True})
    ],
}

CHECKS = Checks(
    case=Case,
    build=build,
    smallest=_sizes(1, 2, 8),
    largest=_sizes(65537, 65, 4097),
    named=_NAMED,
    traits=traits.TRAITS,
    # torch is right on these. Only a linear layer in front of it, in which -inf meets 0, spoils them.
    hazards=dict.fromkeys(traits.MASKS, ("hidden states",)),
    settings={"renormalize": (False, True)},
    fit=fit,
    work=lambda of: of["rows"] * (of["experts"] + 8 * of["k"]),
    bands={
        "rows": (1, 3, 16, 37, 260, 1029, 4100, 16390),
        "k": (1, 2, 3, 4, 6, 8, 10, 17, 33),
        "experts": (4, 8, 13, 32, 60, 64, 128, 160, 256, 257, 384, 512, 1024, 2050),
    },
    crossed=(
        tuple(_VIEWS),
        (traits.TIES, traits.CLOSE),
        (traits.NEGATIVE,),
        (traits.WIDE, traits.FAR),
        (traits.CLUSTERED, traits.IN_ONE_LANE),
    ),
    rare=tuple(each for each in _VIEWS if each not in USUAL_VIEWS),
    most_work=1.2e6,
    repeatable=_sizes(16385, 2, 257),
    wrong_models=wrong_models,
    other_variant=other_variant,
    telling=Recipe(_sizes(32, 8, 96), (traits.RANDOM, traits.LARGE_BIAS)),
    passes=PASSES,
    plain=plain,
    twin=twin,
    advice=advice,
    script=script,
    not_covered=("another scoring, a bias, groups, a scale and a soft cap, unless the check was asked for them",),
)
