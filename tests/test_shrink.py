"""The smallest input that still fails."""

import bench
import kernels
import numpy as np

import lossprobe as lp
from lossprobe.checking.diagnose import Diagnosis
from lossprobe.checking.findings import minimise
from lossprobe.checking.shrink import complexity, shrink
from lossprobe.core.call import Call


def shrunk(op, kernel, case, calls=400):
    ledger = bench.ledger(op, kernel)
    return shrink(
        ledger.experiments("float32", calls), ledger.caller.run(Call(case)), lambda trial: trial.failed
    ).call.case


def test_it_reaches_the_exact_minimum():
    def planted(gating, k, renormalize):
        weights, ids = kernels.topk(gating, k, renormalize)
        return weights[[0] * len(ids)], ids[[0] * len(ids)]

    assert shrunk("topk", planted, lp.topk.generate()).sizes == {"rows": 2, "k": 1, "experts": 2}
    smallest = shrunk("ctc", kernels.no_gradient_above(2), lp.ctc.generate(3, 12, 6, 4, repeats=0))
    assert (smallest.batch_size, smallest.sizes["labels"], smallest.sizes["frames"]) == (1, 3, 3)


def test_effort_is_counted_in_calls_and_no_call_is_made_twice():
    seen = []

    def planted(gating, k, renormalize):
        if not gating.requires_grad:  # the other half of a call, which is for the gradient
            seen.append((gating.numpy().tobytes(), gating.shape, k))
        return kernels.spoilt(lambda x, *_: x.shape[1] > 20)(gating, k, renormalize)

    case = lp.topk.generate()
    early = shrunk("topk", planted, case, calls=5)
    assert len(seen) == 1 + 5
    seen.clear()
    assert complexity(shrunk("topk", planted, case)) < complexity(early) < complexity(case)
    assert len(seen) == len(set(seen))


def test_it_brings_in_nothing_that_a_reader_would_blame():
    ledger = bench.ledger("topk", kernels.spoilt(lambda *_: True))
    start = Diagnosis(lp.Cause.UNEXPLAINED, ledger.caller.run(Call(lp.topk.generate())), "It is wrong.")
    smallest = minimise(ledger.experiments("float32", 400), start, set()).trial.call.case
    assert smallest.gating.shape == (1, 2) and len(np.unique(smallest.gating)) == 2  # no tie
