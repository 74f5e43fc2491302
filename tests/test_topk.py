import math

import kernels
import mpmath
import numpy as np
import pytest
import torch

import lossprobe as lp


def verdict(case, kernel):
    return lp.run(case, kernel, isolate=False).verdict


@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("distribution", ["randn", "randn:100", "ties", "negative:300"])
def test_the_reference_equals_the_definition(distribution, renormalize):
    case = lp.topk.generate(4, 9, 3, distribution, renormalize=renormalize)
    exact = lp.reference(case)
    for row, ids, weights in zip(case.gating.tolist(), exact.ids, exact.weights):
        assert ids.tolist() == sorted(range(9), key=lambda expert: -row[expert])[:3]
        with mpmath.workdps(50):
            total = mpmath.fsum(mpmath.exp(row[expert]) for expert in (ids if renormalize else range(9)))
            np.testing.assert_allclose(weights, [float(mpmath.exp(row[e]) / total) for e in ids], rtol=1e-13)


def test_two_mirrored_rows():
    exact = lp.reference(lp.topk.Case([[1, 2, 3, 0], [3, 2, 1, 0]], 3))
    assert exact.ids.tolist() == [[2, 1, 0], [0, 1, 2]]
    assert exact.weights[1, 0] == pytest.approx(math.e**3 / (1 + math.e + math.e**2 + math.e**3))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("distribution", ["randn", "ties", "uniform", "randn:30"])
def test_any_tie_break_order_and_output_dtype_match(distribution, renormalize, dtype):
    def highest_id_ascending(gating, k, renormalize):
        ids = gating.argsort(stable=True)[:, -k:]
        weights = gating.softmax(1).gather(1, ids)
        return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

    case = lp.topk.generate(200, 64, 8, distribution, renormalize=renormalize, dtype=dtype)
    assert verdict(case, highest_id_ascending) == verdict(case, kernels.topk) == "match"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda w, i: (w, i[:, :1].expand_as(i)),
        lambda w, i: (w, i - 64),
        lambda w, i: (w.flip(1), i),
        lambda w, i: (w * 1.0001, i),
        lambda w, i: (w * (w > 1e-4), i),
        lambda w, i: (i.flip(1), w),
        lambda w, i: (w[:, 1:], i[:, 1:]),
    ],
)
def test_planted_faults_are_wrong(spoil):
    assert verdict(lp.topk.generate(distribution="randn:10"), lambda *given: spoil(*kernels.topk(*given))) == "wrong"


def test_a_row_with_no_softmax_needs_only_valid_ids():
    case = lp.topk.Case(np.array([[1, 2, 3], [np.nan] * 3], "float32"), 2)
    weights = torch.tensor(lp.reference(case).weights, dtype=torch.float32)
    assert verdict(case, lambda *_: (weights, torch.tensor([[2, 1], [0, 2]]))) == "match"
    assert verdict(case, lambda *_: (weights, torch.tensor([[2, 1], [0, 0]]))) == "wrong"
