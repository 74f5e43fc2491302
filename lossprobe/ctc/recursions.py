"""The forward-backward recursion of Graves et al. (2006) for one sample, twice.

Both take scores x[T, D] of the D classes in use and the class of each of the S = 2L + 1 states. They add the
posterior occupancy to gamma[T, D], and return the loss and the largest per-frame posterior mean of |log alpha|
or |log beta|, which the budget needs. `log_domain` is the plain one, and the oracle of the other.

`wide_range` keeps an exponent for every state. Scaling each frame instead would underflow on long or sharp inputs; this
cannot, and it needs no logarithm in its inner loop.
"""

import math

import numpy as np

from ..core.arrays import Array
from ..core.compiled import LN2, jit, log_add, power_of_two, split_exp

_ZERO = -1e300  # the exponent that stands for probability 0


@jit
def _log_alpha(x: Array, states: Array) -> Array:
    alpha = np.full((len(x), len(states)), -np.inf)
    for t in range(len(x)):
        for s in range(len(states)):
            if t == 0:
                before = 0.0 if s < 2 else -np.inf
            else:
                before = alpha[t - 1, s]
                if s >= 1:
                    before = log_add(before, alpha[t - 1, s - 1])
                if s >= 2 and states[s] != states[s - 2]:
                    before = log_add(before, alpha[t - 1, s - 2])
            alpha[t, s] = before + x[t, states[s]]
    return alpha


@jit
def log_domain(x: Array, states: Array, gamma: Array) -> tuple[float, float]:
    """The textbook recursion on logarithms, which holds all of alpha and beta."""
    alpha = _log_alpha(x, states)
    beta = _log_alpha(x[::-1].copy(), states[::-1].copy())[::-1, ::-1]
    likelihood = log_add(alpha[-1, -1], alpha[-1, -2] if len(states) > 1 else -np.inf)
    if likelihood == -np.inf:
        return np.inf, 0.0
    magnitude, joint = 0.0, np.empty(len(states))
    for t in range(len(x)):
        top, total, forward, backward = -np.inf, 0.0, 0.0, 0.0
        for s in range(len(states)):
            joint[s] = alpha[t, s] - x[t, states[s]] + beta[t, s] if alpha[t, s] > -np.inf else -np.inf
            top = max(top, joint[s])
        for s in range(len(states)):
            joint[s] = math.exp(joint[s] - top)
            total += joint[s]
        for s in range(len(states)):
            if joint[s] > 0:
                gamma[t, states[s]] += joint[s] / total
                forward += joint[s] / total * abs(alpha[t, s])
                backward += joint[s] / total * abs(beta[t, s])
        magnitude = max(magnitude, forward, backward)
    return -likelihood, magnitude


@jit
def _band(t: int, frames: int, size: int) -> tuple[int, int]:
    """The states that a path can have reached by frame t, and from which it can still reach the end."""
    return max(size - 2 * (frames - t), 0), min(2 * t + 2, size)


@jit
def _advance(
    old: Array, new: Array, emitted: Array, states: Array, skip: Array, arriving: Array, band: tuple[int, int]
) -> None:
    """One frame. Row 0 holds mantissas in [1, 2) and row 1 exponents, between two columns of zero on each side.

    `arriving` is left with the mass that reaches each state of the band, before that state emits.
    """
    # A signed index would keep the loops from vectorising.
    low, one, two = np.uint64(band[0]), np.uint64(1), np.uint64(2)
    count = np.uint64(band[1] - band[0])
    for i in range(count):
        s = low + i
        stay, step, jump = old[1, s + two], old[1, s + one], old[1, s] + skip[s]
        top = max(stay, step, jump)
        mass = old[0, s + two] * power_of_two(stay - top) + old[0, s + one] * power_of_two(step - top)
        arriving[0, i], arriving[1, i] = mass + old[0, s] * power_of_two(jump - top), top
    for i in range(count):
        s = low + i
        new[0, s + two], new[1, s + two] = emitted[0, states[s]], emitted[1, states[s]]
    for i in range(count):
        s = low + i + two
        bits = np.float64(new[0, s] * arriving[0, i]).view(np.int64)
        carry = np.int64(bits >> 52 | 0x433 << 52).view(np.float64) - (2.0**52 + 1023)
        new[0, s] = np.int64(bits & (1 << 52) - 1 | 0x3FF << 52).view(np.float64)
        new[1, s] = max(new[1, s] + arriving[1, i] + carry, _ZERO)
    for column in (0, 1, band[1] + 2, band[1] + 3):
        new[0, column], new[1, column] = 1.0, _ZERO


def _posteriors(
    alpha: Array, beta: Array, arriving: Array, band: tuple[int, int], likelihood: tuple[float, float], out: Array
) -> float:
    """Of the band's states at one frame, in beta's reversed order.

    Returns the larger mean of |log alpha| and |log beta|. For a budget, m - 1 will do for log2(m): it is within 0.09.
    """
    first, last = np.uint64(band[0] + 2), np.uint64(alpha.shape[1] - 3 - band[0])
    inverse, exponent, forward, backward = 1 / likelihood[0], likelihood[1], 0.0, 0.0
    for i in range(np.uint64(band[1] - band[0])):
        m, e = alpha[0, last - i], alpha[1, last - i]
        power = e + arriving[1, i] - exponent
        out[i] = posterior = m * arriving[0, i] * inverse * power_of_two(power if power > -1000 else _ZERO)
        forward += posterior * abs(e + m - 1)
        backward += posterior * abs(beta[1, first + i] + beta[0, first + i] - 1)
    return max(forward, backward) * LN2


posteriors = jit(_posteriors, ("reassoc",))  # the exponents are whole numbers, so any order adds them exactly


@jit
def _begin(states: Array, row: Array) -> Array:
    """Put all mass on the first state, one frame before the first. Returns the exponent that each jump adds."""
    skip = np.zeros(len(states))
    for s in range(2, len(states)):
        skip[s] = _ZERO if states[s] == states[s - 2] else 0.0
    for s in range(row.shape[1]):
        row[0, s], row[1, s] = 1.0, 0.0 if s == 2 else _ZERO
    return skip


@jit
def _copy(source: Array, target: Array) -> None:
    for s in range(source.shape[1]):
        target[0, s], target[1, s] = source[0, s], source[1, s]


@jit
def _fill_block(
    start: Array, alpha: Array, first: int, emitted: Array, states: Array, skip: Array, spare: Array
) -> None:
    """Alpha for one block of frames, from its value before the `first` of them."""
    _copy(start, alpha[0])
    for i in range(min(len(alpha) - 1, len(emitted) - first)):
        band = _band(first + i, len(emitted), len(states))
        _advance(alpha[i], alpha[i + 1], emitted[first + i], states, skip, spare, band)


@jit
def wide_range(x: Array, states: Array, gamma: Array) -> tuple[float, float]:
    """The linear domain, with an exponent of its own for every state, so that nothing can underflow.

    A term is dropped only if it is below 2**-1022 of the sum that it joins. Alpha is kept at the start of each
    block of frames and recomputed on the way back, so memory grows with the square root of T.
    """
    frames, size = len(x), len(states)
    if size // 2 > frames:
        return np.inf, 0.0
    emitted = np.empty((frames, 2, x.shape[1]))
    for t in range(frames):
        for c in range(x.shape[1]):
            m, e = split_exp(x[t, c])
            emitted[t, 0, c], emitted[t, 1, c] = (m, e) if x[t, c] > -np.inf else (1.0, _ZERO)
    block = min(frames, max(int(math.sqrt(frames)), 2**15 // size))
    blocks = (frames + block - 1) // block
    starts, alpha = np.empty((blocks, 2, size + 4)), np.empty((block + 1, 2, size + 4))
    beta, arriving, shares = np.empty((2, 2, size + 4)), np.empty((2, size)), np.empty(size)
    reverse = states[::-1].copy()
    skip, reverse_skip = _begin(states, starts[0]), _begin(reverse, beta[frames % 2])
    for b in range(blocks):
        _fill_block(starts[b], alpha, b * block, emitted, states, skip, arriving)
        if b + 1 < blocks:
            _copy(alpha[block], starts[b + 1])
    last = alpha[frames - (blocks - 1) * block, :, :-2]
    exponent = max(last[1, -1], last[1, -2])
    if exponent < _ZERO / 2:
        return np.inf, 0.0
    mantissa = last[0, -1] * power_of_two(last[1, -1] - exponent) + last[0, -2] * power_of_two(last[1, -2] - exponent)
    magnitude = 0.0
    for b in range(blocks - 1, -1, -1):
        if b + 1 < blocks:
            _fill_block(starts[b], alpha, b * block, emitted, states, skip, arriving)
        for t in range(min(frames, (b + 1) * block) - 1, b * block - 1, -1):
            band = _band(frames - 1 - t, frames, size)
            _advance(beta[(t + 1) % 2], beta[t % 2], emitted[t], reverse, reverse_skip, arriving, band)
            mean = posteriors(alpha[t - b * block + 1], beta[t % 2], arriving, band, (mantissa, exponent), shares)
            magnitude, on_blanks = max(magnitude, mean), 0.0
            for s in range(band[0] + band[0] % 2, band[1], 2):
                on_blanks += shares[np.uint64(s - band[0])]
            gamma[t, reverse[0]] += on_blanks
            for s in range(band[0] | 1, band[1], 2):
                gamma[t, reverse[np.uint64(s)]] += shares[np.uint64(s - band[0])]
    return -(math.log(mantissa) + exponent * LN2), magnitude
