"""Inputs that have broken real routers: odd biases, tied groups, saturated scores, and logits beyond the cap."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import cast

import numpy as np

from ..core.arrays import Array, TooLarge
from ..core.call import Call
from ..core.checks import Probe
from ..core.domain import Domain, Outside
from ..core.probing import group
from ..core.words import counted
from .biases import BIASES, draw_bias
from .case import Case
from .inputs import generate

_SHAPES = (24, 32, 4), (64, 128, 8), (40, 384, 6), (1100, 256, 8)  # rows, experts and k
_LOW = -4.0  # around this logit the scores are so small that even in half precision the bias decides


def variant_probes(domain: Domain, seed: int) -> Iterator[Probe]:
    """Each design at a few shapes, with and without renormalising. A plain router gets none."""
    rng = np.random.default_rng(seed)
    for case in _random_cases(domain, seed):
        shape = ", ".join(counted(size, axis) for axis, size in case.sizes.items())
        shape += f", renormalize={case.renormalize}"
        designs = {"biases": _biases, "groups": _groups, "saturated scores": _saturated, "soft cap": _capped}
        for title, design in designs.items():
            yield from group(title, {f"{name}; {shape}": each for name, each in design(case, rng)})


def _random_cases(domain: Domain, seed: int) -> list[Case]:
    cases = {}
    for shape, renormalize in itertools.product(_SHAPES, (False, True)):
        with contextlib.suppress(Outside, TooLarge):
            case = cast(Case, domain.moved(Call(generate(*shape, seed=seed, renormalize=renormalize))).case)
            logits = np.random.default_rng(seed).standard_normal(case.gating.shape)  # the move made some low
            cases[*case.sizes.values(), case.renormalize] = case.cast("float64").with_values(logits)
    return [case for case in cases.values() if case.variants]


def _biases(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    if case.bias is None:
        return
    drawn = {name: draw_bias(rng, name, case.experts, case.scoring, case.bias_on) for name in BIASES}
    for name, bias in drawn.items():
        yield name, case.changed(bias=bias)
    for name in ("offset", "far offset", "negative"):
        yield f"{name}, beside low logits", case.changed(bias=drawn[name], gating=_LOW + case.gating / 2)
    yield "all zero", case.changed(bias=np.zeros(case.experts))
    yield "few values, beside tied logits", case.changed(bias=np.sign(drawn["large"]) / 4, gating=case.gating.round())


def _groups(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    if case.groups == 1:
        return
    even = case if case.bias is None else case.changed(bias=np.full(case.experts, 0.25))
    x = case.gating.reshape(len(case.gating), case.groups, -1)
    alike = rng.permuted(np.broadcast_to(x[:, :1], x.shape), axis=2)
    turn = (np.arange(len(x))[:, None] + np.arange(case.groups))[..., None] % case.groups
    lone = np.where((turn == 0) & (np.arange(x.shape[2]) == x.shape[2] - 1), 5, x / 2 - 3 * (turn == 0))
    designs: dict[str, Array] = {
        "random": x,
        "all tied": alike,
        "nearly tied": alike + 1e-3 * rng.standard_normal((*x.shape[:2], 1)),
        "every logit equal": 0 * x,
        "the best expert alone in a weak group": lone,
        "the winners in one group": x / 2 + 3 * (turn == 0),
        "low logits": _LOW + x,
    }
    for name, logits in designs.items():
        yield name, even.with_values(logits.reshape(case.gating.shape))


def _saturated(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    """At -20 a sigmoid that is made of a tanh is 0, and at -60 one that is made of an exponential is not yet."""
    for middle in (-60, -20, -12, 20, 100):
        yield f"all near {middle}", case.with_values(middle + case.gating)
    yield "some near 25, some near -25", case.with_values(case.gating + rng.choice([-25, 25], case.gating.shape))


def _capped(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    """At 50 times the cap, exp(2x) overflows float32."""
    if not case.softcap:
        return
    for times in (0.3, 1, 50):
        logits = (times * case.softcap * case.gating).clip(-9e3, 9e3)
        yield f"logits of {times:g} times the cap", case.with_values(logits)
