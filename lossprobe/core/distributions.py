"""What the seeded generators share. A distribution is a name, with its one parameter after a colon: "dirichlet:0.1"."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .arrays import Array, dtype_name, integer, log_softmax, require_memory, rounded
from .case import Case, GivenForm, Params
from .exact_rows import blocks

COMMON = {"randn": 1.0, "softmax": 1.0, "dirichlet": 1.0, "uniform": 1.0}
_P = ParamSpec("_P")
_C = TypeVar("_C", bound=Case)


def parse(distribution: str, defaults: Mapping[str, float]) -> tuple[str, float]:
    """The name and the parameter of a distribution. `defaults` has the known names, each with its usual parameter."""
    name, _, text = str(distribution).partition(":")
    if name not in defaults:
        raise ValueError(f"unknown distribution {distribution!r}; choose from {', '.join(defaults)}")
    try:
        parameter = float(text) if text else defaults[name]
    except ValueError:
        parameter = math.nan
    if not 0 < parameter < math.inf:
        raise ValueError(f"the parameter of distribution {distribution!r} must be a positive number")
    return name, parameter


def start(seed: int, **shape: int) -> np.random.Generator:
    """Check a shape, and give a stream that depends on nothing but it and the seed."""
    sizes = [integer(name, size, least=1) for name, size in shape.items()]
    require_memory(32.0 * math.prod(sizes), f"generating a case of shape {sizes}")
    return np.random.default_rng([integer("seed", seed, least=0), *sizes])


def draw(
    rng: np.random.Generator, name: str, parameter: float, shape: tuple[int, ...], dtype: str = "float64"
) -> Array:
    """Scores of one of the COMMON distributions. Only "randn" is not normalised over the last axis."""
    gammas = set_aside(rng, lambda size: rng.gamma(parameter + 1, 1, size), shape) if name == "dirichlet" else rng

    def block(rows: slice, size: tuple[int, int]) -> Array:
        if name == "uniform":
            return np.full(size, -math.log(shape[-1]))
        if name == "dirichlet":  # Gamma(a) = Gamma(a + 1) * U**(1/a), whose logarithm cannot underflow
            return log_softmax(np.log(gammas.gamma(parameter + 1, size=size)) - rng.exponential(size=size) / parameter)
        scores = rng.standard_normal(size) * parameter
        return scores if name == "randn" else log_softmax(scores)

    return by_blocks(block, shape, dtype)


def by_blocks(block: Callable[[slice, tuple[int, int]], Array], shape: tuple[int, ...], dtype: str) -> Array:
    """An array in `dtype`, made in float64 a few rows at a time. `block` gets which rows, and their shape."""
    dtype = dtype_name(dtype)
    out = np.empty((math.prod(shape[:-1]), shape[-1]), "float32" if dtype == "bfloat16" else dtype)
    for rows in blocks(0, *out.shape):
        out[rows] = rounded(block(rows, out[rows].shape), dtype)  # type: ignore[arg-type]
    return out.reshape(shape)


def set_aside(rng: np.random.Generator, sample: Callable[[int], Array], shape: tuple[int, ...]) -> np.random.Generator:
    """A copy of `rng` that will draw an array of this shape later, while `rng` itself skips past those numbers."""
    later = copy.deepcopy(rng)
    for each in blocks(0, math.prod(shape), 1):
        sample(each.stop - each.start)
    return later


def generator(make: Callable[_P, _C]) -> Callable[_P, _C]:
    """Check the whole numbers, and record the call, so that a table can name a case and a worker can make it again."""
    signature = inspect.signature(make)

    @wraps(make)
    def generate(*arguments: _P.args, **keywords: _P.kwargs) -> _C:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        params = flattened(bound)
        for name, parameter in signature.parameters.items():
            optional = parameter.annotation == int | None
            if parameter.annotation is int or (optional and params[name] is not None):
                params[name] = integer(name, params[name])
        case = make(**params)  # type: ignore[call-arg]
        case.assign(params=Params(params), given=GivenForm(), recipe=partial(generate, **params))
        return case

    return generate


def flattened(bound: inspect.BoundArguments) -> dict[str, Any]:
    """A generator's arguments by name, with those of its `**variants` among them."""
    named = dict(bound.arguments)
    variants = named.pop("variants", {})
    return named | variants


def noise(rng: np.random.Generator, shape: tuple[int, ...], uniform: bool = False) -> Array:
    """Standard normal or uniform values in float32. Many are one draw repeated, whose length divides no shape."""
    count = min(math.prod(shape), 65539)  # a prime
    drawn = rng.random(count, np.float32) if uniform else rng.standard_normal(count, np.float32)
    return np.resize(drawn, shape)
