"""A transducer's clamp, FastEmit and unfused input: the reference, and the libraries that have them."""

import functools
import itertools
import math

import bench
import numpy as np
import pytest
import torch
from differences import central_differences

import lossprobe as lp
from benchmarks.zoo.rnnt_options import every_option

SMALL = {"batch": range(1, 5), "frames": range(1, 11), "labels": range(5), "classes": range(2, 12)}


def one_frame(value=0.0, **options):
    return lp.reference(lp.rnnt.Case(np.full((1, 1, 2, 2), value), [[1]], [1], [1], **options))


def test_worked_examples():
    assert one_frame(fastemit_lambda=1).grad[0, 0].tolist() == [[1, -1], [-0.5, 0.5]]
    assert one_frame(clamp=0.25).grad[0, 0].tolist() == [[0.25, -0.25], [-0.25, 0.25]]
    assert one_frame(math.log(0.5), fused_log_softmax=False).grad[0, 0].tolist() == [[0, -1], [-1, 0]]
    assert one_frame(fastemit_lambda=1, clamp=0.25).loss[0] == pytest.approx(math.log(4))
    assert one_frame(1.5, fused_log_softmax=False).loss[0] == -3


def test_unfused_the_loss_sums_the_paths_and_the_gradient_is_its_derivative():
    case = lp.rnnt.generate(1, 4, 4, 2, "randn:3", dtype="float64", fused_log_softmax=False)
    x, target, total = case.logits[0], case.targets[0], 0
    for times in itertools.combinations_with_replacement(range(4), 2):
        arcs = [(t, u, target[u]) for u, t in enumerate(times)]
        total += math.exp(sum(x[arc] for arc in arcs + [(t, sum(each <= t for each in times), 0) for t in range(4)]))
    assert lp.reference(case).loss[0] == pytest.approx(-math.log(total), rel=1e-14)
    assert central_differences(case) == pytest.approx(lp.reference(case).grad, abs=1e-8)


def test_fastemit_is_the_unfused_gradient_with_its_labels_raised_and_taken_through_the_softmax():
    case = lp.rnnt.generate(3, 6, 5, 3, ragged=True, blank=2, dtype="float64", fastemit_lambda=0.3)
    x = torch.tensor(case.logits, requires_grad=True)
    log_probs = x.log_softmax(-1)
    plain = case.changed(logits=log_probs.detach(), fused_log_softmax=False, fastemit_lambda=0)
    log_probs.backward(torch.tensor(lp.reference(plain).grad * np.where(np.arange(5) == 2, 1, 1.3)))
    assert lp.reference(case).grad == pytest.approx(x.grad.numpy(), abs=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "options", [{"clamp": 0.1}, {"fused_log_softmax": False}, {"fused_log_softmax": False, "clamp": 0.5}]
)
def test_torchaudio_matches(options, dtype, needs):
    needs("rnnt", "torchaudio-cpu")
    kinds = "randn", "softmax:5", "peaked", "misaligned", "uniform"
    cases = [lp.rnnt.generate(3, 30, 9, 8, kind, ragged=True, dtype=dtype, **options) for kind in kinds]
    assert (lp.compare(cases, "torchaudio-cpu").verdict == "match").all()
    assert lp.run(cases[0], "torchaudio-cpu", weights=[2, -1, 0.25]).verdict == "match"


def test_a_library_that_lacks_an_option_is_not_run_and_an_option_changes_the_right_answer(needs):
    needs("rnnt", "torchaudio-cpu")
    trial = lp.run(lp.rnnt.generate(fastemit_lambda=0.01), "torchaudio-cpu")
    assert (trial.verdict, trial.detail) == ("not-run", "it has no fastemit_lambda")
    assert lp.compare(lp.rnnt.generate(), "torchaudio-cpu", options={"clamp": 0.01}).verdict[0] == "match"


@pytest.mark.whole
@pytest.mark.parametrize(
    ("options", "conventions"),
    [
        ({"fastemit_lambda": 0.01}, {"fastemit"}),
        ({"clamp": 0.2}, {"clamp"}),
        ({"fastemit_lambda": 0.5, "clamp": 0.2}, {"fastemit", "clamp"}),
    ],
)
def test_warprnnt_numba_is_right_as_it_was_set_up(options, conventions):
    """It scales its loss, and on the CPU it clamps last. Its one fault is on NaN in the padding."""
    module = pytest.importorskip("warprnnt_numba").RNNTLossNumba(0, "none", **options)
    report = bench.quick("rnnt", module, supports=SMALL)
    assert "as it was set up" in str(report)
    assert {finding.cause for finding in report.findings} == {*conventions, "non-finite-input"}


@pytest.mark.whole
def test_a_built_in_fastemit_is_named_with_the_line_that_checks_it():
    def kernel(*arguments):
        loss, grad = every_option(*arguments, fastemit_lambda=0.004)
        return 1.004 * loss, grad

    report = bench.quick("rnnt", kernel)
    meant, plain = bench.supports_lines(report)
    assert not report.checked and meant == {"fastemit_lambda": 0.004}
    assert bench.quick("rnnt", kernel, supports=meant).ok
    assert bench.causes(bench.quick("rnnt", kernel, supports=plain)) == ["other-variant"]


def test_a_built_in_clamp_is_a_wrong_gradient_until_it_is_declared():
    report = bench.quick("rnnt", lambda *arguments: every_option(*arguments, clamp=0.3))
    assert bench.causes(report) == ["other-variant"] and bench.supports_lines(report) == [{"clamp": 0.3}]
    assert bench.quick("rnnt", functools.partial(every_option, clamp=0.3)).ok


def test_unfused_input_is_not_normalised_again_for_a_kernel_that_takes_log_probs():
    kernel = lp.adapt("rnnt", lambda *arguments: every_option(*arguments, fused_log_softmax=False), scores="log-probs")
    for case in (lp.rnnt.generate(), lp.rnnt.generate(fused_log_softmax=False)):
        assert lp.run(case, kernel, isolate=False).verdict == "match"


def test_the_options_are_read_as_libraries_write_them_and_survive_a_file(tmp_path):
    assert not lp.rnnt.generate(clamp=0).variants
    with pytest.raises(ValueError, match="fastemit_lambda must be at least 0"):
        lp.rnnt.generate(fastemit_lambda=-0.1)
    lp.save(case := lp.rnnt.generate(clamp=0.5, fastemit_lambda=1e-3, fused_log_softmax=False), tmp_path / "case.npz")
    assert lp.load(tmp_path / "case.npz").variants == case.variants
