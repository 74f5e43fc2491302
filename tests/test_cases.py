import copy
import dataclasses
import pickle

import numpy as np
import pytest
import torch

import lossprobe as lp
from lossprobe.core.arrays import rounded

X = np.zeros((4, 2, 3), "float32")


@pytest.mark.parametrize(
    "targets", [[1, 2, 2], [[1, 2], [2]], torch.tensor([[1, 2], [2, -100]]), np.array([1.0, 2, 2])]
)
def test_targets_may_be_padded_ragged_or_concatenated(targets):
    case = lp.ctc.Case(X, targets, [4, 3], torch.tensor([2, 1]))
    assert case.targets[0].tolist() == [1, 2] and case.targets[1, 0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0], [[1]], [4], [1]), r"shape \[frames, batch, classes\]"),
        ((X, [[1, 3], [1, 1]], [4, 4], [2, 2]), "label 3 of sample 0, position 1, is out of range"),
        ((X, [[1, 1], [0, 1]], [4, 4], [2, 2]), "sample 1, position 0, equals the blank"),
        ((X, [[1], [1]], [4, 5], [1, 1]), "input_lengths of sample 1 is 5"),
        ((X, [[1], [1]], [4, -1], [1, 1]), "sample 1 is negative"),
        ((X, [[1], [1]], [4], [1, 1]), "the batch has 2 samples"),
        ((X, [[1], [1]], [4, 4], [1, 2]), "target_lengths of sample 1 is 2"),
        ((X, [1, 1, 1], [4, 4], [1, 1]), "hold 3 labels"),
        ((X, [[1.5], [1]], [4, 4], [1, 1]), "whole numbers"),
        ((X, [[1], [1]], [4, 4], [1, 1], 3), "blank is 3"),
        ((X, [[1], [1]], [4, 4], [1, 1], -1), "blank is -1"),
        ((X, [[1], [1]], [1.0, 1.0], [1, 1]), "input_lengths .* look like fractions"),
        ((X, [[1], [1]], [0.5, 1.0], [1, 1]), "input_lengths .* look like fractions"),
        ((X, [[1, 2], [1, 1]], [4, 4], torch.ones(2)), "target_lengths .* look like fractions"),
        (("text", [[1]], [1], [1]), "real numbers"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lp.ctc.Case(*arguments)


def test_a_length_of_one_may_be_a_float_where_that_cannot_mean_more():
    assert lp.ctc.Case(X[:1], [[1, 0], [2, -1]], [1.0, 1.0], [1.0, 1.0]).target_lengths.tolist() == [1, 1]
    assert lp.ctc.Case(X, [1, 2], [4.0, 1.0], [1.0, 1.0]).input_lengths.tolist() == [4, 1]


def test_the_other_operations_validate_too():
    assert lp.rnnt.Case(np.zeros((1, 2, 2, 5)), [[1]], [2], [1], blank=-1).blank == 4
    with pytest.raises(ValueError, match="2 columns, for 1 labels"):
        lp.rnnt.Case(np.zeros((1, 2, 2, 5)), [[1, 2]], [2], [2])
    with pytest.raises(ValueError, match="only 3 experts"):
        lp.topk.Case(X[0], 4)


def test_a_case_is_a_frozen_copy():
    source = torch.zeros(4, 2, 3, requires_grad=True)
    case = lp.ctc.Case(source, [[1], [1]], [4, 4], [1, 1])
    source.data += 1
    assert not case.log_probs.any()
    with pytest.raises(ValueError, match="read-only"):
        case.targets[0, 0] = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        case.blank = 1


def test_bfloat16_is_kept_and_rounded_as_torch_does():
    values = torch.cat(
        [torch.randn(5000, generator=torch.Generator().manual_seed(0)), torch.tensor([1.00390625, np.inf])]
    )
    np.testing.assert_array_equal(rounded(values.numpy(), "bfloat16"), values.bfloat16().float())
    assert lp.topk.Case(values[None].bfloat16(), 1).dtype == "bfloat16"


@pytest.mark.parametrize("op", ["ctc", "rnnt", "topk"])
def test_a_generated_case_depends_only_on_its_parameters(op):
    generate = getattr(lp, op).generate
    first = generate(seed=3)
    np.random.seed(1), generate(seed=4)
    np.testing.assert_array_equal(first.values, generate(seed=3).values)
    np.testing.assert_array_equal(first.values, pickle.loads(pickle.dumps(first.recipe))().values)
    assert not np.array_equal(first.values, generate(seed=4).values)
    with pytest.raises(ValueError, match="unknown distribution 'rand'"):
        generate(distribution="rand")


@pytest.mark.parametrize("distribution", ["softmax:50", "dirichlet:0.001", "uniform", "peaked", "misaligned"])
def test_distributions_are_finite_and_normalised(distribution):
    x = lp.ctc.generate(distribution=distribution, dtype="float64").log_probs
    assert np.isfinite(x).all()
    np.testing.assert_allclose(np.exp(x).sum(-1), 1)


@pytest.mark.parametrize("op", ["ctc", "rnnt"])
def test_peaks_repeats_and_ragged_lengths(op):
    generate = getattr(lp, op).generate
    right, wrong = (
        generate(6, 40, 9, 12, kind, ragged=True, repeats=2, blank=4) for kind in ("peaked:20", "misaligned:20")
    )
    assert lp.reference(right).loss.max() < 0.01 < 20 < lp.reference(wrong).loss.min()
    assert (right.repeats == 2).all() and len(set(right.target_lengths)) > 1


@pytest.mark.parametrize("op", [lp.ctc, lp.rnnt, lp.topk])
def test_a_copy_cannot_be_changed_either(op):
    for case in (pickle.loads(pickle.dumps(op.generate())), copy.deepcopy(op.generate())):
        np.testing.assert_array_equal(case.values, case.recipe().values)
        with pytest.raises(ValueError, match="read-only"):
            case.values[0] = 0


def test_a_generator_takes_any_whole_number():
    plain = lp.ctc.generate(frames=40, target_length=3)
    for case in (lp.ctc.generate(frames=torch.tensor(40), target_length=3.0), lp.ctc.generate(4, 40.0, 10, np.int8(3))):
        assert repr(case.params) == repr(plain.params) and np.array_equal(case.values, plain.values)
    with pytest.raises(ValueError, match="seed must hold real numbers, not text"):
        lp.ctc.generate(seed="abc")
