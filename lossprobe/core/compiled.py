"""What the compiled loops share: caching, threads, and an exp that the compiler can vectorise.

numba's cache watches only the file that defines a function. After editing a function here, delete the
`__pycache__` folders of the modules that call it.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np

from .arrays import Array

LN2 = math.log(2)
# ln 2 in two pieces. The first has 21 trailing zero bits, so its product with a whole number below 2**20 is exact.
_LN2_HIGH = math.floor(LN2 * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
SPLIT_LIMIT = 7e5
_TAYLOR = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_LAST_TERM = 1 / math.factorial(13)


def jit(function: Callable[..., Any], flags: tuple[str, ...] = ("contract",)) -> Any:
    """Compile on first use. The cache sits beside the source or, if that is read-only, in the user's cache folder."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(flags)}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # nowhere to write at all
        return numba.njit(**options)(function)


def threaded(loop: Callable[..., None], count: int, work: int, *arguments: Any) -> None:
    """Run `loop(start, stop, *arguments)` over range(count), on NUMBA_NUM_THREADS threads if `work` is worth it.

    Plain threads, because numba's own pool can be neither entered by two threads nor forked.
    """
    threads = min(count, numba.config.NUMBA_NUM_THREADS) if work > 100_000 else 1  # type: ignore[attr-defined]
    if threads <= 1:
        return loop(0, count, *arguments)
    pieces = min(count, threads * (4 if work > 2_000_000 else 1))
    spans = iter([(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)])

    def drain() -> None:
        for span in spans:
            loop(*span, *arguments)

    others = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    drain()
    for other in others:
        if not other.cancel():
            other.result()


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@jit
def power_of_two(exponent: float) -> float:
    """2**exponent for a whole number up to 1023, and 0 below the normal range."""
    biased = np.float64(max(exponent, -1023.0) + (2.0**52 + 1023))
    return np.int64(biased.view(np.int64) << 52).view(np.float64)


@jit
def split_exp(x: float) -> tuple[float, float]:
    """(m, e) with exp(x) = m * 2**e to one unit in the last place, for |x| up to SPLIT_LIMIT."""
    exponent = np.rint(x * (1 / LN2))
    rest = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    mantissa = _LAST_TERM
    for coefficient in _TAYLOR:
        mantissa = mantissa * rest + coefficient
    return mantissa, exponent


@jit
def exp(x: float) -> float:
    """exp(x), saturating at 0 and near 1e308."""
    mantissa, exponent = split_exp(min(max(x, -750.0), 709.0))
    return mantissa * power_of_two(exponent)


def _total(row: Array) -> float:
    result = 0.0
    for i in range(len(row)):
        result += row[i]
    return result


total = jit(_total, ("reassoc",))


@jit
def largest(row: Array) -> float:
    """The maximum of a row, or NaN if it holds one."""
    a = b = c = d = row[0]
    for i in range(len(row) // 4):  # four chains, so that none waits for the one before
        a, b, c, d = max(a, row[4 * i]), max(b, row[4 * i + 1]), max(c, row[4 * i + 2]), max(d, row[4 * i + 3])
    for i in range(len(row) // 4 * 4, len(row)):
        a = max(a, row[i])
    nans = 0
    for i in range(len(row)):
        nans += row[i] != row[i]
    return np.nan if nans else np.float64(max(a, b, c, d))


@jit
def shifted_exp(row: Array, shift: float, out: Array) -> None:
    """out = exp(row - shift)."""
    for i in range(len(row)):
        out[i] = exp(row[i] - shift)


@jit
def log_add(a: float, b: float) -> float:
    """ln(exp(a) + exp(b))."""
    high = max(a, b)
    return high if high == -np.inf else high + math.log1p(math.exp(min(a, b) - high))
