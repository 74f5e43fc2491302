"""The exact cross-entropy against the definition in 50 digits and against torch, and what its budget forgives."""

import math
from functools import partial

import mpmath
import numpy as np
import pytest
import torch

import lossprobe as lp
from benchmarks.zoo import cross_entropy as zoo

Case, generate = lp.cross_entropy.Case, lp.cross_entropy.generate
EVERY = {"label_smoothing": 0.1, "weight": True, "softcap": 3.0, "logit_scale": 0.7, "z_loss": 0.01}
VARIANTS = [{}, *({name: value} for name, value in EVERY.items()), EVERY]


def verdict(case, kernel, **more):
    return lp.run(case, kernel, isolate=False, **more).verdict


def definition(case, target, *logits):
    z = [case.logit_scale * x for x in logits]
    z = [case.softcap * mpmath.tanh(each / case.softcap) for each in z] if case.softcap else z
    lse, e = mpmath.log(sum(map(mpmath.exp, z))), mpmath.mpf(case.label_smoothing)
    weights = [1.0] * len(z) if case.weight is None else case.weight.tolist()
    shares = [w * ((1 - e) * (j == target) + e / len(z)) for j, w in enumerate(weights)]
    return sum(share * (lse - each) for share, each in zip(shares, z)) + case.z_loss * lse**2


@pytest.mark.parametrize("variants", VARIANTS, ids=str)
@pytest.mark.parametrize("distribution", ["randn:3", "peaked:40"])
def test_loss_and_gradient_have_all_their_digits(distribution, variants):
    case = generate(2, 4, distribution, dtype="float64", **variants)
    exact = lp.reference(case)
    with mpmath.workdps(50):
        for row, target in enumerate(case.targets):
            x = tuple(map(mpmath.mpf, case.logits[row]))
            assert exact.loss[row] == pytest.approx(float(definition(case, target, *x)), rel=1e-12, abs=0)
            grad = [
                float(mpmath.diff(partial(definition, case, target), x, order))
                for order in np.eye(4, dtype=int).tolist()
            ]
            np.testing.assert_allclose(exact.grad[row], grad, rtol=1e-11, atol=1e-15 * bool(case.softcap))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("variants", VARIANTS, ids=str)
@pytest.mark.parametrize("ignore_index", [-100, 2])
def test_torch_matches_in_float64(ignore_index, variants, reduction):
    case = generate(40, 3000, "randn:3", ignored=0.3, ignore_index=ignore_index, dtype="float64", **variants)
    assert verdict(case, "torch-cpu", options={"reduction": reduction}) == "match"


def test_masks_and_ignored_rows():
    logits = [[0, -math.inf, 0], [math.nan, math.inf, 0], [-math.inf, 0, 0], [math.nan, 0, 0]]
    exact = lp.reference(Case(logits, [0, -100, 0, 1]))
    np.testing.assert_array_equal(exact.loss, [math.log(2), 0, math.inf, math.nan])
    np.testing.assert_array_equal(exact.grad[:2], [[-0.5, 0, 0.5], [0, 0, 0]])
    assert lp.reference(Case(logits[:1], [0], label_smoothing=0.1)).loss[0] == math.inf
    assert lp.reference(Case(logits[:1], [0], label_smoothing=0.1, weight=[1, 0, 1])).loss[0] < 1
    assert lp.reference(Case(logits[:1], [0], label_smoothing=0.1, softcap=30)).loss[0] < 2


@pytest.mark.parametrize("entry", zoo.HONEST, ids=lambda entry: entry.name)
def test_honest_kernels_stay_inside_the_budget(entry):
    dtypes = ["float32"] if "accumulator" in entry.name else ["float32", "float16", "bfloat16"]
    kinds = "randn", "randn:30", "uniform", "confident:0.999"
    cases = [generate(2, size, kind, dtype=dtype) for dtype in dtypes for size in (2, 50257) for kind in kinds]
    assert set(lp.compare(cases, entry.kernel, isolate=False).verdict) <= {"match", "convention"}


@pytest.mark.parametrize("classes", [10, 32000, 262144])
@pytest.mark.parametrize("confidence", [0.99, 0.999])
def test_a_bfloat16_gradient_that_is_20_percent_off_on_a_confident_target_is_wrong(classes, confidence):
    def planted(logits, targets, ignore_index):
        loss = zoo.tiled(logits, targets, ignore_index)
        (grad,) = torch.autograd.grad(loss.sum(), logits)
        return loss.detach(), grad.scatter(1, targets[:, None], 1.2 * grad.gather(1, targets[:, None]))

    assert verdict(generate(4, classes, f"confident:{confidence}", dtype="bfloat16"), planted) == "wrong"


def test_logsumexp_minus_the_target_is_honest_on_ordinary_logits_only():
    near, far = (Case([[offset, offset]], [0], dtype="float32") for offset in (1e3, 1e8))
    assert verdict(near, zoo.logsumexp_minus_target) == verdict(far, "torch-cpu") == "match"
    assert verdict(far, zoo.logsumexp_minus_target) == "wrong"


@pytest.mark.parametrize(("classes", "error"), [(10, 1e-4), (128256, 1e-2)])
def test_an_ordinary_element_of_the_gradient_is_held_to_its_own_size(classes, error):
    def planted(logits, targets, ignore_index):
        grad = logits.detach().softmax(1)
        grad[:, 3] *= 1 + error
        return zoo.tiled(logits, targets, ignore_index).detach(), grad.scatter_add(
            1, targets[:, None], -torch.ones(2, 1)
        )

    assert verdict(generate(2, classes), planted) == "wrong"
