"""Scripts for the kinds of finding that the zoo has none of."""

import re
import sys

import bench
import kernels
import pytest
import torch

import lossprobe as lp
from benchmarks.zoo import HONEST
from lossprobe.report.reproducer import script

INFEASIBLE = lp.ctc.Case(lp.ctc.generate(2, 6, 5, 3).log_probs, [[1, 2, 3], [1, 2, 3]], [6, 2], [3, 3])


def zeroing(*arguments):
    return kernels.ctc(*arguments, zero_infinity=True)


def fails_and_then_passes(report, faulty, *mended):
    finding = report.findings[0]
    for kernel in mended:
        bench.run_script(report, finding, kernel)
    with pytest.raises((AssertionError, SystemExit, IndexError, TypeError, ValueError)):
        bench.run_script(report, finding, faulty)


def test_an_infeasible_sample_may_be_mended_to_inf_or_to_zero():
    def planted(*arguments):
        loss = zeroing(*arguments)
        return loss + (loss == 0)

    fails_and_then_passes(lp.check("ctc", planted, cases=[INFEASIBLE], isolate=False), planted, kernels.ctc, zeroing)


@pytest.mark.parametrize(
    ("op", "spoil"),
    [
        ("ctc", lambda loss: loss[None, None]),
        ("ctc", lambda loss: 2 * loss[:, None]),
        ("ctc", lambda loss: (loss.detach(), torch.zeros(3, 1, 1))),
        ("ctc", lambda loss: sys.exit(1) if len(loss) == 1 else loss),
        ("ctc", lambda loss: (loss * 2).tolist()),
        ("ctc", lambda loss: kernels.scale_gradient(loss, 0)),
        ("ctc", lambda loss: loss.sum()),
        ("topk", lambda out: out[0]),
        ("topk", lambda out: (out[0][:, :0], out[1])),
        ("topk", lambda out: (out[0], out[1] + 100)),
        ("topk", lambda out: (out[0].flip(1), out[1])),
    ],
)
def test_a_script_fails_on_the_fault_and_passes_on_a_plain_kernel(op, spoil):
    def planted(*arguments):
        return spoil(getattr(kernels, op)(*arguments))

    fails_and_then_passes(bench.quick(op, planted, cases=[]), planted, getattr(kernels, op))


def test_a_kernel_that_is_mended_with_a_softmax_inside_passes():
    planted = kernels.no_gradient_above(200)
    report = lp.check("ctc", planted, cases=[lp.ctc.generate(1, 400, 3, 201, "peaked:9", repeats=0)], isolate=False)
    fails_and_then_passes(report, planted, kernels.ctc, lambda x, *rest: kernels.ctc(x.log_softmax(2), *rest))


def test_any_order_of_ids_and_any_tie_break_passes_a_routers_script():
    planted = kernels.spoilt(lambda x, k, flag: k > 2 and x[0].unique().numel() < x.shape[1])
    report = bench.quick("topk", planted)
    fails_and_then_passes(report, planted, *(entry.kernel for entry in HONEST if entry.op == "topk"))


def test_a_case_too_large_to_spell_out_is_read_from_its_file(tmp_path):
    planted = kernels.spoilt(lambda x, *_: x.numel() > 2000 and x.min() < 0)
    report = lp.check("topk", planted, cases=[lp.topk.generate(40, 64)], isolate=False)
    assert "np.load" in script(report._record, report.findings[0], "case.npz").text
    bench.run_script(report, report.findings[0], kernels.topk, tmp_path)
    with pytest.raises(AssertionError):
        bench.run_script(report, report.findings[0], planted, tmp_path)


@pytest.mark.whole
def test_a_built_in_backends_script_holds_its_function_and_reproduces_a_planted_beam(needs, tmp_path):
    needs("ctc", "k2")
    case = lp.ctc.generate(1, 40, 12, 8, "softmax:2")
    report = lp.check("ctc", "k2", cases=[case], options={"output_beam": 3})
    text = next(report.save(tmp_path).glob("repro_1_*")).read_text()
    assert text.startswith("# This is a reproducer") and "k2.ctc_loss" in text and "output_beam=3)" in text
    assert not re.search("lossprobe|Tensor", text)
