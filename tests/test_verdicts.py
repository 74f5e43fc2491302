"""The budget from both sides, and the conventions."""

import itertools

import kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from benchmarks.styles import ctc_complement
from benchmarks.zoo import HONEST

CASE = lp.ctc.generate(3, 8, 6, 3, "peaked:3", ragged=True)
RAW = lp.ctc.generate(3, 8, 6, 3, "randn")
MIXED = lp.ctc.Case(CASE.log_probs, [[1, 2], [3, 3], [1, 4]], [8, 2, 5], [2, 2, 2])


def row(case, kernel, **options):
    return lp.compare(case, kernel, isolate=False, **options).iloc[0]


def changed(change):
    """torch's CTC, with change(loss, target_lengths) applied to it."""
    return lambda x, targets, frames, labels, blank: change(kernels.ctc(x, targets, frames, labels, blank), labels)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [pytest.param(e.op, e.kernel, id=e.name) for e in HONEST if e.op != "topk"] + [("ctc", ctc_complement)],
)
def test_honest_float32_never_exceeds_the_budget(op, kernel):
    kinds = "randn", "softmax", "softmax:30", "dirichlet:0.1", "uniform", "peaked:9", "misaligned"
    shapes = (32, 2, 3, 1), (8, 9, 30, 4), (2, 150, 6, 40)
    cases = [getattr(lp, op).generate(*shape, kind, ragged=True) for shape, kind in itertools.product(shapes, kinds)]
    table = lp.compare(cases, kernel, isolate=False)
    assert set(table.verdict) <= {"match", "convention"}
    assert 0.01 < table.loss_ratio.max() <= 1


@pytest.mark.parametrize(
    "change",
    [
        lambda loss, _: loss * 1.00002,
        lambda loss, _: loss + 3e-5,
        lambda loss, _: kernels.scale_gradient(loss, 1.0001),
        lambda loss, _: loss.half().float(),
        lambda loss, _: loss.flip(0),
        lambda loss, _: loss * np.nan,
        lambda loss, _: loss[None],
        lambda loss, _: None,
    ],
)
def test_small_planted_faults_exceed_it(change):
    assert row(CASE, changed(change)).verdict == "wrong"


def test_tiny_gradients_flushed_to_zero_are_wrong():
    def flushed(*arguments):
        (grad,) = torch.autograd.grad(loss := kernels.ctc(*arguments).sum(), arguments[0])
        return loss, grad * (grad.abs() > 1e-7)

    assert row(lp.ctc.generate(1, 8, 30, 2, "peaked:16"), flushed).verdict == "wrong"


def test_a_hidden_softmax_is_a_convention_on_raw_input_only():
    def normalising(x, *rest):
        return kernels.ctc(x.log_softmax(2), *rest)

    assert row(CASE, normalising).verdict == "match"
    assert row(RAW, normalising)[["verdict", "cause"]].tolist() == ["convention", "hidden-softmax"]
    assert row(RAW, "torch-cpu")[["verdict", "form", "kernel"]].tolist() == ["match", "plus exp(log_probs)", "native"]


@pytest.mark.parametrize(
    "change",
    [lambda loss, n: loss / n, lambda loss, n: loss.sum(), lambda loss, n: (loss / n).mean(), lambda loss, n: loss / 3],
)
def test_a_reduction_is_a_convention(change):
    assert row(CASE, changed(change))[["verdict", "cause"]].tolist() == ["convention", "reduction"]


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_options_reach_the_library(reduction, zero_infinity):
    trial = lp.run(MIXED, "torch-cpu", options={"reduction": reduction, "zero_infinity": zero_infinity})
    assert trial.verdict == "match"
    assert trial.outputs[0].ndim == (reduction == "none") and np.isfinite(trial.outputs[0]).all() == zero_infinity


def test_a_misspelt_option_is_an_error():
    with pytest.raises(ValueError, match="zero_infinty"):
        lp.compare(CASE, "torch-cpu", options={"zero_infinty": True})


@pytest.mark.parametrize(
    ("value", "push", "expected"),
    [
        (np.inf, np.nan, "match"),
        (0, 0, "zero-infinity"),
        (1e5, 1, "sentinel"),
        (0, 0.1, "wrong"),
        (7, 0, "wrong"),
        (np.nan, 0, "wrong"),
    ],
)
def test_what_an_infeasible_sample_may_get(value, push, expected):
    def kernel(*arguments):
        loss = kernels.ctc(*arguments, zero_infinity=True)
        (grad,) = torch.autograd.grad(loss.sum(), arguments[0])
        grad[:2, 1] = push
        return loss.where(loss > 0, value), grad

    assert expected in row(MIXED, kernel)[["verdict", "cause"]].tolist()


def test_an_empty_comparison_is_not_agreement():
    infeasible = lp.ctc.generate(3, 80, 15, 256, "randn")
    assert row(infeasible, "torch-cpu", options={"reduction": "mean", "zero_infinity": True}).verdict == "inconclusive"


def test_float32_running_out_is_not_a_match():
    long = lp.ctc.generate(1, 10_000, 10, 5, "uniform")
    assert "float32 has run out" in row(long, "torch-cpu").detail
    assert [row(long, "torch-cpu", dtype=dtype).verdict for dtype in ("float32", "float64")] == [
        "inconclusive",
        "match",
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_outputs_get_one_more_place(dtype):
    assert row(CASE, lambda x, *rest: kernels.ctc(x.float(), *rest).to(x.dtype), dtype=dtype).verdict == "match"


def test_a_loss_with_no_graph_is_judged_forward_only():
    result = row(CASE, lambda x, *rest: kernels.ctc(torch.from_numpy(x.numpy()), *rest).tolist())
    assert (result.verdict, result.grad_verdict) == ("match", "not-run") and "forward only" in result.detail


@pytest.mark.parametrize("op", ["ctc", "rnnt"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gradient_of_many_blocks_is_judged_as_its_whole_arrays_would_be(op, dtype):
    case = getattr(lp, op).generate(3, 40, 2000 if op == "ctc" else 300, 6, "peaked:12", ragged=True, dtype=dtype)
    exact, place = lp.reference(case), (2, 1, 77) if op == "ctc" else (2, 9, 1, 77)
    grad = exact.grad.astype(np.float32)
    grad[place] += 0.5  # planted
    trial = lp.run(case, lambda *_: (exact.loss, grad), isolate=False)
    part = trial.parts["grad"]
    assert trial.verdict == "wrong" and part.worst(4) == [place] and trial.samples == (place[case.batch_axis],)
    assert part.at(place) == (part.expected[place], part.budgets[place])
    assert (part.outside, part.ratio) == (1, pytest.approx(part.ratios.max()))
