"""The transducer reference, against things that share no code with it."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from differences import central_differences

import lossprobe as lp


def enumerate_paths(x, target, blank):
    """Loss and gradient of one sample [T, U+1, V], from the definition, in 50 digits."""
    with mpmath.workdps(50):
        p = np.vectorize(mpmath.exp)(x)
        p = p / p.sum(-1, keepdims=True)
        total, through = 0, np.full(x.shape, mpmath.mpf(0))
        for times in itertools.combinations_with_replacement(range(len(x)), len(target)):
            arcs = [(t, u, target[u]) for u, t in enumerate(times)]
            arcs += [(t, sum(time <= t for time in times), blank) for t in range(len(x))]
            probability = mpmath.fprod(p[arc] for arc in arcs)
            total += probability
            for arc in arcs:
                through[arc] += probability
        return float(-mpmath.log(total)), ((p * through.sum(-1, keepdims=True) - through) / total).astype(float)


@pytest.mark.parametrize("scale", [1, 30, 3000])
@pytest.mark.parametrize("seed", range(6))
def test_it_equals_the_sum_over_all_paths(seed, scale):
    rng = np.random.default_rng(seed)
    x, blank = rng.standard_normal((3, 4, 5, 3)) * scale, seed % 3
    frames, labels = rng.integers(1, 5, 3), rng.integers(0, 5, 3)
    targets = (blank + rng.integers(1, 3, (3, 4))) % 3
    exact = lp.reference(lp.rnnt.Case(x, targets, frames, labels, blank))
    for n, (t, u) in enumerate(zip(frames, labels)):
        loss, grad = enumerate_paths(x[n, :t, : u + 1], targets[n, :u], blank)
        assert exact.loss[n] == pytest.approx(loss, rel=1e-14, abs=1e-14)
        np.testing.assert_allclose(exact.grad[n, :t, : u + 1], grad, atol=2e-14 * scale)
        assert not exact.grad[n, t:].any() and not exact.grad[n, :, u + 1 :].any()


@pytest.mark.parametrize(("frames", "labels"), [(1, 0), (1, 6), (9, 4), (400, 150)])
def test_uniform_nodes_count_the_paths(frames, labels):
    loss = lp.reference(lp.rnnt.generate(1, frames, 7, labels, "uniform")).loss[0]
    paths = math.comb(frames - 1 + labels, labels)
    assert loss == pytest.approx((frames + labels) * math.log(7) - math.log(paths), rel=1e-13)


def test_masks_and_missing_frames():
    x = np.zeros((3, 3, 2, 3))
    x[0, 1:3, 0, 1] = x[1, :, 0, 1] = -np.inf
    exact = lp.reference(lp.rnnt.Case(x, [[1]] * 3, [3, 3, 0], [1, 1, 1]))
    np.testing.assert_allclose(exact.loss, [4 * math.log(3), math.inf, math.inf])
    assert np.isfinite(exact.grad).all() and not exact.grad[1:].any()


def test_the_gradient_is_the_finite_difference():
    case = lp.rnnt.generate(2, 4, 4, 2, ragged=True, blank=3, dtype="float64")
    assert central_differences(case) == pytest.approx(lp.reference(case).grad, abs=1e-8)
