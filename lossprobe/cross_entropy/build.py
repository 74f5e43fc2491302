"""Batches of logits and targets from a recipe, and simpler batches from a failing one."""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array
from ..core.distributions import noise
from ..core.supports import Supports
from ..core.traits import Recipe
from . import traits
from .case import Case


def fit(recipe: Recipe, supports: Supports) -> Recipe:
    """A row needs a target and a rival, beside any class that is ignored."""
    rows = supports.nearest("rows", recipe.batch, least=1)
    return recipe.at({"rows": rows, "classes": supports.nearest("classes", recipe.sizes["classes"], least=2)})


def build(recipe: Recipe, supports: Supports) -> Case:
    """The case for a recipe, in float32. The last row and every second one aim at the last class."""
    rng, rows, classes = np.random.default_rng(recipe.seed), *recipe.sizes.values()
    targets, edge = rng.integers(classes, size=rows), 2 ** ((classes - 1).bit_length() - 1)
    targets[::-2] = 0 if traits.FIRST_CLASS in recipe else classes - 1
    if traits.AT_AN_EDGE in recipe:
        targets[::-1] = np.resize([edge, edge - 1, edge // 2], rows)
    settings, ignore_index = recipe.settings, recipe.settings["ignore_index"]
    targets = np.where(targets == ignore_index, (targets + 1) % classes, targets)
    logits = noise(rng, (rows, classes)) if traits.UNTRAINED in recipe else _favouring(rng, targets, classes)
    return Case(logits / settings.get("logit_scale", 1), targets, ignore_index).with_settings(settings)


def _favouring(rng: np.random.Generator, targets: Array, classes: int) -> Array:
    """Noise, in which the target, the first class, the last and one more each weigh about as much as all the rest.

    So a row of any length shows a lost tail, a lost first tile, or a sum that is not rescaled for a later maximum.
    """
    logits, rows = noise(rng, (len(targets), classes)), np.arange(len(targets))
    for raised in (0, classes - 1, rng.integers(classes, size=len(rows)), targets):
        logits[rows, raised] = np.log(classes) + rng.uniform(-0.5, 1, len(rows))
    return logits


def twin(case: Case) -> Case:
    """The same targets and settings, with logits on which a small error shows. Some rows are confident."""
    logits = _favouring(np.random.default_rng(0), case.targets * case.kept, case.classes)
    if len(rows := np.flatnonzero(case.kept)[1:64:2]):
        logits[rows] = traits.with_confidence(logits[rows], case.take(rows))
    return case.with_values(logits / case.logit_scale)


def drop_classes(case: Case) -> Iterator[Case]:
    """Without classes that are no row's target. An ignore_index that is a class keeps its place."""
    classes = np.arange(case.classes)
    unused = np.setdiff1d(classes[max(case.ignore_index + 1, 0) :], case.targets)
    half = len(unused) // 2
    for dropped in (unused[1:], unused[:half], unused[half:], *unused[:8, None]):
        if 2 <= len(left := np.setdiff1d(classes, dropped)) < case.classes:
            targets = np.where(case.kept, np.searchsorted(left, case.targets), case.targets)
            weight = None if case.weight is None else case.weight[left]
            yield case.changed(logits=case.logits[:, left], targets=targets, weight=weight)


def simplify_values(case: Case) -> Iterator[Case]:
    """Logits of fewer digits."""
    for decimals in (-6, -2, -1, 0, 1, 2):
        yield case.with_values(np.round(case.logits.astype(float), decimals))
