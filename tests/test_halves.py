"""With half input, intermediates may be half, and subnormals may be flushed. Faults must still show."""

import itertools

import kernels
import pytest
import torch

import lossprobe as lp
from benchmarks.halves import HALF, flushed

both_halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def verdicts(cases, kernel):
    return set(lp.compare(cases, kernel, isolate=False).verdict)


@pytest.mark.parametrize("entry", HALF, ids=lambda entry: f"{entry.name}-{entry.dtype}")
def test_honest_half_intermediates_match(entry):
    if entry.op == "topk":
        settings = itertools.product((8, 300), ("randn", "randn:10", "peaked", "ties"), (False, True))
        cases = [lp.topk.generate(64, n, 8, kind, renormalize=flag, dtype=entry.dtype) for n, kind, flag in settings]
    else:
        settings = itertools.product([(8, 6, 4, 2), (3, 60, 40, 12)], ("softmax", "softmax:10", "uniform", "peaked:9"))
        cases = [
            getattr(lp, entry.op).generate(*shape, kind, ragged=True, dtype=entry.dtype) for shape, kind in settings
        ]
    assert verdicts(cases, entry.kernel) == {"match"}


def test_a_float16_output_may_flush_subnormals_whatever_the_input_but_nothing_larger():
    def flushing(below):
        def kernel(*arguments):
            weights, ids = kernels.topk(*arguments)
            return flushed(weights * (weights >= below), torch.float16), ids

        return kernel

    for dtype in ("float32", "float16"):
        case = lp.topk.generate(64, 16, 8, "peaked", dtype=dtype)
        assert ((weights := lp.reference(case).weights) < 6e-5).any() and (weights > 1e-7).all()
        assert (verdicts(case, flushing(0)), verdicts(case, flushing(1e-4))) == ({"match"}, {"wrong"})


def test_float16_may_overflow_only_where_the_true_value_does():
    shifted = lp.ctc.generate(dtype="float16")
    shifted = shifted.with_values(shifted.values + 30)  # torch's form of the gradient holds exp(30)
    assert verdicts(shifted, lambda x, *rest: kernels.ctc(x.float(), *rest)) == {"match"}
    assert verdicts(shifted, lambda x, *rest: kernels.ctc(x.float(), *rest).half() * torch.inf) == {"wrong"}


@both_halves
@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [lambda x, w, i: (w * 1.06, i), lambda x, w, i: (w.flip(1), i), lambda x, w, i: (w, x.topk(9).indices[:, 1:])],
)
def test_a_routers_faults_still_show(spoil, renormalize, dtype):
    case = lp.topk.generate(renormalize=renormalize, dtype=dtype)
    assert verdicts(case, lambda x, *rest: spoil(x, *kernels.topk(x, *rest))) == {"wrong"}


@both_halves
@pytest.mark.parametrize("op", ["ctc", "rnnt"])
@pytest.mark.parametrize(("of_loss", "of_gradient"), [(1.04, 1), (1, 1.05)])
def test_a_losss_faults_still_show(op, of_loss, of_gradient, dtype):
    case = getattr(lp, op).generate(dtype=dtype)
    exact = lp.reference(case)
    assert verdicts(case, lambda *_: (exact.loss * of_loss, exact.grad * of_gradient)) == {"wrong"}


def test_float32_input_allows_no_half_intermediate():
    assert verdicts(lp.topk.generate(), lambda x, *rest: [each.float() for each in kernels.topk(x.half(), *rest)]) == {
        "wrong"
    }
