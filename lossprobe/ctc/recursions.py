"""The forward-backward recursion of Graves et al. (2006) for one sample, twice.

Both take scores x[T, D] of the D classes in use and the class of each of the S = 2L + 1 states. They add the
posterior occupancy to gamma[T, D], and return the loss and the largest per-frame posterior mean of |log alpha|
or |log beta|, which the budget needs. `log_domain` is the plain one, and the oracle of the other.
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
def _advance(old: Array, new: Array, emitted: Array, states: Array, skip: Array, spare: Array) -> None:
    """One frame. Row 0 holds mantissas in [1, 2) and row 1 exponents, after two columns of zero probability."""
    old_m, old_e, new_m, new_e, m, e = old[0], old[1], new[0], new[1], spare[0], spare[1]
    for s in range(len(states)):
        m[s], e[s] = emitted[0, states[s]], emitted[1, states[s]]
    for s in range(len(states)):
        stay, step, jump = old_e[s + 2], old_e[s + 1], old_e[s] + skip[s]
        top = max(stay, step, jump)
        mass = old_m[s + 2] * power_of_two(stay - top) + old_m[s + 1] * power_of_two(step - top)
        m[s] *= mass + old_m[s] * power_of_two(jump - top)
        e[s] += top
    for s in range(len(states)):
        bits = np.float64(m[s]).view(np.int64)
        carry = np.int64(bits >> 52 | 0x433 << 52).view(np.float64) - (2.0**52 + 1023)
        new_m[s + 2] = np.int64(bits & (1 << 52) - 1 | 0x3FF << 52).view(np.float64)
        new_e[s + 2] = max(e[s] + carry, _ZERO)
    new_m[0] = new_m[1] = 1.0
    new_e[0] = new_e[1] = _ZERO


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
def wide_range(x: Array, states: Array, gamma: Array) -> tuple[float, float]:
    """The linear domain, with an exponent of its own for every state, so that nothing can underflow.

    A term is dropped only if it is below 2**-1022 of the sum that it joins. Alpha is kept at the start of each
    block of frames and recomputed on the way back, so memory grows with the square root of T.
    """
    frames, size = len(x), len(states)
    emitted = np.empty((frames, 2, x.shape[1]))
    for t in range(frames):
        for c in range(x.shape[1]):
            m, e = split_exp(x[t, c])
            emitted[t, 0, c], emitted[t, 1, c] = (m, e) if x[t, c] > -np.inf else (1.0, _ZERO)
    block = min(frames, max(int(math.sqrt(frames)), 2**15 // size))
    blocks = (frames + block - 1) // block
    starts, alpha = np.empty((blocks, 2, size + 2)), np.empty((block + 1, 2, size + 2))
    beta, spare, share = np.empty((2, 2, size + 2)), np.empty((2, size)), np.empty(size)
    reverse = states[::-1].copy()
    skip, reverse_skip = _begin(states, starts[0]), _begin(reverse, beta[frames % 2])
    for b in range(blocks):
        _copy(starts[b], alpha[0])
        for i in range(min(block, frames - b * block)):
            _advance(alpha[i], alpha[i + 1], emitted[b * block + i], states, skip, spare)
        if b + 1 < blocks:
            _copy(alpha[block], starts[b + 1])
    last = alpha[frames - (blocks - 1) * block]
    exponent = max(last[1, -1], last[1, -2])
    if exponent < _ZERO / 2:
        return np.inf, 0.0
    mantissa = last[0, -1] * power_of_two(last[1, -1] - exponent) + last[0, -2] * power_of_two(last[1, -2] - exponent)
    magnitude = 0.0
    for b in range(blocks - 1, -1, -1):
        if b + 1 < blocks:
            _copy(starts[b], alpha[0])
            for i in range(block):
                _advance(alpha[i], alpha[i + 1], emitted[b * block + i], states, skip, spare)
        for t in range(min(frames, (b + 1) * block) - 1, b * block - 1, -1):
            _advance(beta[(t + 1) % 2], beta[t % 2], emitted[t], reverse, reverse_skip, spare)
            ahead, behind, forward, backward = alpha[t - b * block + 1], beta[t % 2], 0.0, 0.0
            for s in range(size):
                share[s] = ahead[1, s + 2] + behind[1, size + 1 - s] - exponent
            for s in range(size):
                c = states[s]
                power = share[s] - emitted[t, 1, c]
                if power > -1000 and share[s] > _ZERO / 2:
                    a, z = ahead[0, s + 2], behind[0, size + 1 - s]
                    posterior = a * z / (mantissa * emitted[t, 0, c]) * power_of_two(power)
                    gamma[t, c] += posterior
                    if power > -30:  # log2(m) is within 0.09 of m - 1, which is close enough for a budget
                        forward += posterior * abs(ahead[1, s + 2] + a - 1)
                        backward += posterior * abs(behind[1, size + 1 - s] + z - 1)
            magnitude = max(magnitude, forward * LN2, backward * LN2)
    return -(math.log(mantissa) + exponent * LN2), magnitude
