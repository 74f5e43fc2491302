"""The user's batch runs as they gave it, and its answer comes first."""

import re
from functools import partial

import bench
import kernels
import numpy as np
import pytest
import torch
from bench import causes, first_sentence

import lossprobe as lp

check = partial(lp.check, isolate=False)
REALISTIC = lp.ctc.generate(2, 1500, 500, 150, "softmax")


@pytest.mark.parametrize("row", [[-1e4, 100, 3, 2], [2e4, 1, 3, 2], [-9000, -200, -300, -400]])
def test_a_failure_on_large_scores_counts_and_is_named(row):
    report = check("topk", kernels.no_maximum, cases=[lp.topk.Case([row], 1)])
    assert not report.ok and report.checked and causes(report) in (["range"], ["negative-scores"])
    assert causes(report) == ["range"] or max(row) < 0


def test_an_id_out_of_range_on_a_padding_row_is_the_kernels_fault():
    def planted(gating, k, renormalize):
        """An id is found by equality with the winning score, and nothing equals NaN."""
        weights, ids = kernels.topk(gating, k, renormalize)
        return weights, ids.where(gating.gather(1, ids) == gating.gather(1, ids), gating.shape[1])

    padded = lp.topk.Case([[1, 2], [np.nan, np.nan]], 1)
    report = check("topk", planted, cases=[padded])
    assert not report.ok and causes(report) == ["non-finite-input"]
    assert first_sentence(report).startswith("FAILED") and "row 1 has id 2 of 2 experts" in report.headline
    assert check("topk", kernels.topk, cases=[padded]).headline.startswith("CHECK YOUR CALL")


def test_a_hazard_in_the_users_batch_counts_for_a_loss_too():
    masked = lp.ctc.Case([[[np.log(0.5), np.log(0.5), -np.inf]]] * 2, [[1]], [2], [1])

    def planted(x, *rest):
        return kernels.ctc(x.detach(), *rest) + 0 * x.detach().sum()

    assert causes(check("ctc", planted, cases=[masked])) == ["non-finite-input"]


def one_percent_above_128(x, targets, frames, labels, blank):
    return kernels.scale_gradient(kernels.ctc(x, targets, frames, labels, blank), 1 + 0.01 * (labels > 128))


@pytest.mark.whole
@pytest.mark.parametrize(
    ("planted", "own"), [(kernels.no_gradient_above(128), "wrong"), (one_percent_above_128, "match")]
)
def test_the_twin_shows_what_a_realistic_batch_may_hide(planted, own):
    report = check("ctc", planted, cases=[REALISTIC])
    assert report.headline.startswith("FAILED: The gradient is right at 128 labels and wrong at 129")
    verdicts = report.probes.set_index("group").verdict
    assert verdicts["your cases"] in (own, "inconclusive") and verdicts["your cases with low-loss scores"] == "wrong"


def test_a_gradient_of_zeros_is_never_put_down_to_rounding():
    def planted(*arguments):
        loss = kernels.ctc(*arguments)
        return torch.where(loss > 1000, loss.detach(), loss)

    assert lp.run(REALISTIC, planted, isolate=False).verdict == "wrong"


def test_the_twin_shows_a_backward_pass_that_ignores_its_incoming_gradient():
    def planted(*arguments):
        loss = kernels.ctc(*arguments) * 1
        loss.register_hook(torch.ones_like)
        return loss

    assert causes(check("ctc", planted, cases=[lp.ctc.generate()])) == ["upstream-gradient"]


def test_a_loss_beyond_float32s_range_is_rightly_infinite_and_the_mask_is_named():
    scores = torch.zeros(6, 2, 4).index_fill(2, torch.tensor([3]), torch.finfo().min).log_softmax(2)
    case = lp.ctc.Case(scores, [[3, 1, 3], [1, 2, 1]], [6, 6], [3, 3])
    report = check("ctc", kernels.ctc, cases=[case])
    assert not report.findings and report.advice[0].startswith(
        "The target of sample 0 uses class 3, which is masked out."
    )
    assert not check("ctc", kernels.ctc, cases=[case.take([0])]).checked


@pytest.mark.parametrize("op", ["ctc", "rnnt"])
def test_a_twin_keeps_all_but_the_scores_and_has_a_low_loss(op):
    case = getattr(lp, op).generate(5, 80, 30, 20, "softmax:3", ragged=True, blank=29, repeats=3, dtype="float16")
    seen = []
    check(op, lambda *given: seen.append(given) or getattr(kernels, op)(given[0].float(), *given[1:]), cases=case)
    twin = getattr(lp, op).Case(*[given for given in seen if given[0].shape == case.values.shape][1])
    assert (twin.values.shape, twin.dtype) == (case.values.shape, "float16")
    for mine, theirs in list(zip(twin.arguments.values(), case.arguments.values()))[1:]:
        np.testing.assert_array_equal(mine, theirs)
    assert lp.reference(twin).loss.max() < 12 < 80 < lp.reference(case).loss.min()


def test_the_smallest_error_that_the_report_names_is_the_smallest_that_is_caught():
    case = lp.ctc.generate(2, 200, 30, 40)
    report = check("ctc", kernels.ctc, cases=[case])
    (error,) = [error for output, error in report._record.own[0].outcome.resolution.items() if output.gradient]
    assert f"or {100 * error:g}% of the gradient" in str(report) and "changed to give a low loss" in str(report)
    for factor, verdict in ((1 + error, "wrong"), (1 + error / 3, "match")):
        assert (
            lp.run(case, lambda *given, f=factor: kernels.scale_gradient(kernels.ctc(*given), f), isolate=False).verdict
            == verdict
        )
    assert "the size of the gradient itself" in str(check("ctc", kernels.ctc, cases=[REALISTIC]))


def test_float32_running_out_is_the_first_sentence_and_float64_is_the_remedy():
    long = lp.ctc.Case(torch.zeros(20_000, 1, 5).log_softmax(2), [[1, 2, 3, 4, 1]], [20_000], [5])
    report = check("ctc", kernels.ctc, cases=[long])
    error = lp.run(long, kernels.ctc, isolate=False).parts["grad"].error
    assert not report.ok and not report.checked and not report.findings
    assert all(
        words in first_sentence(report) for words in ("float32 has run out", f"off by {error:.2g}", "use float64")
    )
    assert check("ctc", kernels.ctc, cases=[long], dtype="float64").ok


@pytest.mark.parametrize(
    ("op", "case"),
    [("ctc", lp.ctc.generate(2, 2, 5, 4)), ("topk", lp.topk.Case([[np.nan, 1]], 1)), ("topk", lp.topk.generate(300))],
)
def test_a_batch_from_which_nothing_is_learnt_is_no_all_clear_even_beside_a_good_one(op, case):
    kernel = kernels.refusing(lambda x, *_: len(x) == 300, getattr(kernels, op))
    report = check(op, kernel, cases=[getattr(lp, op).generate(), case])
    assert not report.ok and not report.findings and "your case 1" in first_sentence(report)
    assert report.headline.startswith("LIMITED" if case.batch_size == 300 else "NOT CHECKED")


def test_a_wrong_batch_fails_a_kernel_that_refuses_every_basic_probe():
    kernel = kernels.refusing(lambda x, *_: x.shape[1] != 64, kernels.spoilt(lambda *_: True))
    assert check("topk", kernel, cases=[lp.topk.generate()]).headline.startswith("FAILED")


def test_refusing_a_faulty_call_is_right_unless_it_would_be_refused_anyway():
    careful = kernels.refusing(lambda x, targets, frames, labels, blank: (frames < labels).any(), kernels.ctc)
    report = check("ctc", careful, cases=[lp.ctc.generate(1, 2, 5, 4)])
    assert not report.ok and report.headline.startswith("CHECK YOUR CALL: Sample 0 has too few frames")
    limited = kernels.refusing(lambda x, targets, frames, labels, blank: labels.max() > 20, kernels.ctc)
    report = check("ctc", limited, cases=[lp.ctc.generate(1, 60, 5, 30, "randn")])
    assert not report.ok and "refuses more than 20 labels" in str(report)


@pytest.mark.parametrize(
    ("spoil", "frames", "words"),
    [
        (lambda x: x + 3, [9, 9], "look like logits"),
        (np.exp, [9, 9], "are probabilities"),
        (lambda x: x, [9, 2], "Sample 1 has too few frames"),
        (lambda x: np.where(np.arange(9)[:, None, None] == 4, [[np.nan], [0]], 0) + x, [9, 9], "holds nan in frame 4"),
    ],
)
def test_it_says_when_the_call_is_at_fault(spoil, frames, words):
    case = lp.ctc.generate(2, 9, 5, 3)
    own = lp.ctc.Case(spoil(case.log_probs), case.targets, frames, case.target_lengths, dtype="float32")
    report = check("ctc", "torch-cpu", cases=[own])
    assert not report.ok and words in report.advice[0]
    assert " ".join(str(report).split()).startswith(f"CHECK YOUR CALL: {report.advice[0]}")


def test_logits_are_no_mistake_for_a_kernel_that_takes_logits():
    report = check(
        "ctc", lambda x, *rest: kernels.ctc(x.log_softmax(2), *rest), cases=[lp.ctc.generate(distribution="randn")]
    )
    assert report.headline.startswith("OK") and not report.advice


def test_a_batch_that_had_to_be_trimmed_gets_both_results():
    kernel = kernels.refusing(lambda x, targets, frames, *_: frames.max() != x.shape[1], kernels.rnnt)
    report = check("rnnt", kernel, cases=[lp.rnnt.Case(torch.zeros(1, 3, 2, 3), [[1]], [2], [1])])
    assert (
        report.ok
        and "refuses your batch as given" in report.headline
        and "padding cut off, it is right" in report.headline
    )


def recording(takes, seen):
    def kernel(gating, k, renormalize):
        if str(gating.dtype).removeprefix("torch.") not in takes:
            raise TypeError("not that dtype")
        seen.add((len(gating), str(gating.dtype).removeprefix("torch.")))
        weights, ids = gating.double().softmax(1).topk(k)
        return weights, ids

    return kernel


EVERY = ["float64", "float32", "float16", "bfloat16"]


@pytest.mark.parametrize(
    ("own", "requested", "takes", "ran", "said"),
    [
        *((dtype, None, [dtype], dtype, "") for dtype in EVERY),
        ("bfloat16", None, ["float32"], "float32", "in float32, it is right"),
        ("float64", None, ["float32"], "float32", "in float32, it is right"),
        ("float16", "float32", EVERY, "float32", "as you asked"),
        ("float32", "bfloat16", EVERY, "bfloat16", "as you asked"),
        ("", None, EVERY, "float32", "plain numbers"),
        ("", "float64", EVERY, "float64", ""),
    ],
)
def test_the_dtype_that_a_batch_runs_in_is_stated(own, requested, takes, ran, said):
    seen, case = set(), lp.topk.Case(lp.topk.generate(37).gating.tolist(), 2, dtype=own)
    report = check("topk", recording(takes, seen), dtype=requested, cases=[case])
    assert report.dtype == ran and {dtype for rows, dtype in seen if rows == 37} == {ran}
    assert said in str(report) and report.ok == (own in ("", *takes))
    assert (f"Your {own} batch ran as {ran}" in report.headline) == bool(own and requested)


def test_float64_that_is_answered_in_float32_gets_that_budget_unless_float64_was_requested():
    case = lp.topk.Case(np.random.default_rng(0).standard_normal((40, 8)), 2)
    report = check("topk", kernels.topk, cases=[case])
    assert report.ok and report.dtype == "float64" and "allowed float32's rounding" in report.headline
    assert causes(check("topk", kernels.topk, cases=[case], dtype="float64")) == ["low-precision"]
    planted = kernels.spoilt(lambda x, *_: x.dtype == torch.float64 and len(x) > 20)
    assert causes(check("topk", planted, cases=[case])) == ["size-threshold"]
    widening = check("topk", lambda *given: [each.double() for each in kernels.topk(*given)], cases=[case])
    assert causes(widening) == ["low-precision"] and 'dtype="float32"' in str(widening)


@pytest.mark.parametrize(
    ("row", "refused"),
    [([1, 2, -np.inf], lambda x, *_: x.isinf().any()), ([np.nan] * 3, lambda x, *_: (x == -7).any())],
)
def test_a_refusal_is_not_excused_by_a_mask_or_by_a_mistake_that_is_not_its_reason(row, refused):
    report = check("topk", kernels.refusing(refused), cases=[lp.topk.Case([row, [1, -7, 2]], 1)])
    assert not report.ok and re.search(r"The kernel refuses [^.]*your batch", str(report))


def test_a_requested_dtype_that_is_refused_is_not_replaced():
    seen = set()
    report = check("topk", recording(["float32"], seen), dtype="float16", cases=[lp.topk.generate()])
    assert not report.checked and not seen


def test_a_fault_in_half_precision_alone_is_found_on_a_half_batch():
    planted = kernels.spoilt(lambda x, *_: x.dtype == torch.float16)
    report = check("topk", planted, cases=[lp.topk.generate(), lp.topk.generate(dtype="float16")])
    assert not report.ok and report.findings[0].case.dtype == "float16"


def test_a_dtype_that_is_refused_only_at_the_batchs_size_is_widened_too():
    kernel = kernels.refusing(lambda x, *_: x.dtype == torch.float16 and len(x) > 30)
    report = check("topk", kernel, cases=[lp.topk.generate(33, dtype="float16")])
    assert report.headline.startswith("LIMITED") and not report.findings


def test_plain_numbers_stay_plain_through_a_file(tmp_path):
    lp.save(lp.topk.Case([[-1e4, 100, 3, 2]], 1), tmp_path / "case.npz")
    torch.save({"gating": [[-1e4, 100, 3, 2]], "k": 1}, tmp_path / "batch.pt")
    for path in tmp_path.iterdir():
        assert causes(check("topk", kernels.no_maximum, cases=[lp.load(path, "topk")])) == ["range"]


def test_the_report_shows_the_lengths_that_it_used():
    report = bench.quick("ctc", kernels.ctc, cases=[case := lp.ctc.generate(ragged=True)])
    assert f"input_lengths = {case.input_lengths.tolist()}, target_lengths = {case.target_lengths.tolist()}" in str(
        report
    )
