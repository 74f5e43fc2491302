"""The CTC reference, against things that share no code with it."""

import itertools
import json
import math
import os
from pathlib import Path

import mpmath
import numpy as np
import pytest
from differences import central_differences
from hypothesis import given, settings
from hypothesis import strategies as st

import lossprobe as lp
from lossprobe.core import compiled
from lossprobe.core.arrays import log_softmax
from lossprobe.ctc.reference import reference

both_recursions = pytest.mark.parametrize("plain", [False, True], ids=["wide-range", "log-domain"])


def enumerate_paths(x, target, blank):
    """Loss and gradient of one sample, from the definition, in 50 digits."""
    with mpmath.workdps(50):
        total, through = mpmath.mpf(0), np.full(x.shape, mpmath.mpf(0))
        for path in itertools.product(range(x.shape[1]), repeat=len(x)):
            if [label for label, _ in itertools.groupby(path) if label != blank] == list(target):
                probability = mpmath.exp(mpmath.fsum(float(x[t, c]) for t, c in enumerate(path)))
                total += probability
                through[np.arange(len(x)), list(path)] += probability
        return (float(-mpmath.log(total)), -(through / total).astype(float)) if total else (math.inf, np.zeros(x.shape))


@both_recursions
@pytest.mark.parametrize("scale", [1, 30, 5000])
@pytest.mark.parametrize("seed", range(8))
def test_it_equals_the_sum_over_all_paths(seed, scale, plain):
    rng = np.random.default_rng(seed)
    x, blank = rng.standard_normal((5, 4, 3)) * scale, seed % 3
    x = np.where(rng.random(x.shape) < 0.1 * (seed > 3), -np.inf, log_softmax(x) if seed % 2 else x)
    frames, labels = rng.integers(1, 6, 4), rng.integers(0, 4, 4)
    targets = (blank + rng.integers(1, 3, (4, 3))) % 3
    exact = reference(lp.ctc.Case(x, targets, frames, labels, blank), plain)
    for n in range(4):
        loss, grad = enumerate_paths(x[: frames[n], n], targets[n, : labels[n]], blank)
        assert exact.loss[n] == pytest.approx(loss, rel=1e-14, abs=1e-14)
        np.testing.assert_allclose(exact.grad[: frames[n], n], grad, atol=1e-14 * (scale if plain else 1))
        assert not exact.grad[frames[n] :, n].any()


@both_recursions
@pytest.mark.parametrize(("frames", "labels"), [(1, 1), (7, 0), (9, 4), (3000, 700)])
def test_uniform_frames_count_the_paths(frames, labels, plain):
    case = lp.ctc.generate(1, frames, 6, labels, "uniform", repeats=0, dtype="float64")
    paths = math.comb(frames + labels, 2 * labels)
    assert reference(case, plain).loss[0] == pytest.approx(frames * math.log(6) - math.log(paths), rel=1e-12)


def test_closed_forms_at_the_edges():
    x = np.full((3, 5, 2), math.log(0.5))
    exact = lp.reference(lp.ctc.Case(x, [[1, 1], [1, 1], [], [1], []], [3, 2, 0, 0, 3], [2, 2, 0, 1, 0]))
    np.testing.assert_allclose(exact.loss, [3 * math.log(2), math.inf, 0, math.inf, 3 * math.log(2)])
    np.testing.assert_array_equal(exact.grad[:, 0], [[0, -1], [-1, 0], [0, -1]])
    assert not exact.grad[:, 1:4].any()


def test_a_masked_class_has_no_gradient():
    exact = lp.reference(lp.ctc.Case([[[math.log(0.5), math.log(0.5), -math.inf]]] * 2, [[1]], [2], [1]))
    assert exact.loss[0] == pytest.approx(-math.log(0.75), rel=1e-15)
    np.testing.assert_allclose(exact.grad[0, 0] + [0.5, 0.5, 0], [1 / 6, -1 / 6, 0], atol=1e-15)


def test_nan_spoils_its_own_sample_only():
    case = lp.ctc.generate(3, 6, 4, 2)
    x = case.log_probs.copy()
    x[2, 0], x[5, 1] = np.nan, np.nan
    exact = lp.reference(lp.ctc.Case(x, case.targets, [6, 5, 6], case.target_lengths))
    assert np.isnan(exact.loss).tolist() == exact.void.tolist() == [True, False, False]
    assert exact.loss[2] == lp.reference(case).loss[2]


def test_the_gradient_is_the_finite_difference():
    case = lp.ctc.generate(2, 12, 5, 4, "randn", ragged=True, dtype="float64")
    assert central_differences(case) == pytest.approx(lp.reference(case).grad, abs=1e-8)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    st.sampled_from([1, 2, 9, 70, 400]),
    st.sampled_from([0, 1, 5, 60, 190]),
    st.sampled_from([2, 3, 40]),
    st.sampled_from(["randn", "randn:3000", "softmax:300", "dirichlet:0.01", "uniform", "peaked:50", "misaligned:900"]),
    st.integers(0, 1000),
)
def test_the_fast_recursion_equals_the_plain_one(frames, labels, classes, distribution, seed):
    case = lp.ctc.generate(2, frames, classes, labels, distribution, seed, ragged=True, blank=seed % classes)
    fast, plain = reference(case), reference(case, plain=True)
    slack = 1e-15 * (frames + 10) * (1 + np.abs(case.log_probs).max() * math.sqrt(frames))
    np.testing.assert_allclose(fast.loss, plain.loss, rtol=1e-13, atol=slack)
    np.testing.assert_allclose(fast.grad, plain.grad, atol=slack)
    np.testing.assert_allclose(fast.loss_budget, plain.loss_budget, rtol=0.05)


def test_a_huge_finite_mask_takes_the_plain_recursion():
    x = np.array([[[0.0, -1e30, -1.0]], [[-2.0, -3.0, -1e30]]])
    assert lp.reference(lp.ctc.Case(x, [[1]], [2], [1])).loss[0] == 3
    assert lp.reference(lp.ctc.Case(x, [[1, 2]], [2], [2])).loss[0] == 2e30


def test_the_compiled_exp_is_good_to_its_last_place():
    with mpmath.workdps(40):
        for x in np.random.default_rng(0).uniform(-1, 1, 300) * np.logspace(-3, 5.8, 300):
            mantissa, exponent = compiled.split_exp(x)
            assert abs(mantissa * mpmath.mpf(2) ** exponent / mpmath.exp(x) - 1) < 2.0**-52


def test_real_emissions_spell_their_transcripts():
    cases = lp.ctc.real_emissions()
    assert len(cases) >= 5 and "wav2vec2-base-960h" in cases[0].params["origin"]
    for case in cases:
        backwards = lp.ctc.Case(case.log_probs, case.targets[:, ::-1], case.input_lengths, case.target_lengths)
        assert lp.reference(case).loss[0] < lp.reference(backwards).loss[0] / 10


@pytest.mark.parametrize("op", ["ctc", "rnnt"])
def test_published_answers(op):
    """They are not part of the project. LOSSPROBE_KNOWN_ANSWERS names a folder of them."""
    folder = os.environ.get("LOSSPROBE_KNOWN_ANSWERS")
    if not folder:
        pytest.skip("LOSSPROBE_KNOWN_ANSWERS is not set")
    answers = [json.loads(path.read_text()) for path in Path(folder).glob(f"{op}_*.json")]
    assert answers
    for answer in answers:
        x = log_softmax(np.array(answer["values"]))
        lengths = answer["input_lengths"], answer["target_lengths"]
        exact = lp.reference(getattr(lp, op).Case(x, answer["targets"], *lengths, answer["blank"]))
        np.testing.assert_allclose(exact.loss, answer["loss"], atol=answer["atol"], rtol=0)
        if "grad" in answer:
            grad, ours = np.array(answer["grad"]), exact.grad
            through_softmax = [g - np.exp(x) * g.sum(-1, keepdims=True) for g in (ours, grad)]
            np.testing.assert_allclose(*through_softmax, atol=2 * answer["atol"], rtol=0)
