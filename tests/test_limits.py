"""A refusal is located like a failure, and stated beside the verdict."""

import bench
import kernels
import pytest
import torch


@pytest.mark.parametrize(
    ("condition", "what"),
    [
        (lambda x, k, flag: x.shape[1] > 64, "more than 64 experts"),
        (lambda x, k, flag: len(x) > 200, "more than 200 rows"),
        (lambda x, k, flag: k > 10, "k above 10"),
        (lambda x, k, flag: x.shape[1] < 8, "fewer than 8 experts"),
        (
            lambda x, k, flag: x.shape[1].bit_count() > 1,
            "5 experts, while it takes 1, 2, 4, 8, 16, …",
        ),
        (lambda x, k, flag: flag, "renormalize=True"),
        (lambda x, k, flag: not flag, "renormalize=False"),
        (lambda x, k, flag: x.min() < 0, "scores at or below zero"),
    ],
)
def test_the_first_sentence_says_what_is_refused(condition, what):
    report = bench.quick("topk", kernels.refusing(condition))
    assert not report.ok and not report.findings and report.headline.count("kernel refuses") == 1
    assert bench.first_sentence(report) == f"LIMITED: The kernel refuses {what}"
    assert "It raises RuntimeError: not built for that." in report.headline


def test_a_limit_on_a_loss_names_its_own_axis():
    kernel = kernels.refusing(lambda x, targets, frames, labels, blank: labels.max() > 20, kernels.ctc)
    assert "refuses more than 20 labels" in bench.first_sentence(bench.quick("ctc", kernel))


def test_what_a_caller_can_do_without_leaves_the_verdict_ok_and_is_stated():
    kernel = kernels.refusing(lambda x, *_: not x.is_contiguous())
    report = bench.quick("topk", kernel)
    assert report.headline.startswith("OK") and "It refuses input that is not contiguous," in report.headline
    refused = report.probes.verdict.eq("refused").sum()
    assert (report.covered["strides"], report.covered["second tries"]) == ("1 right, 5 refused", f"{refused} right")


def test_a_fault_is_found_and_named_behind_a_setting_that_is_always_refused():
    def planted(x, targets, frames, labels, blank):
        assert blank == x.shape[2] - 1
        return kernels.ctc(x, targets, frames, labels, blank) + (labels == 0)

    report = bench.quick("ctc", planted)
    assert bench.causes(report) == ["empty-target"] and "refuses a blank other than the last class" in str(report)


@pytest.mark.parametrize(
    ("condition", "sentence"),
    [
        (
            lambda x, targets, *_: (targets < 0).any(),
            "It refuses targets that are padded with a number that is no class.",
        ),
        (lambda x, targets, frames, labels, blank: not labels.any(), "refuses an empty target."),
    ],
)
def test_a_limit_claims_no_more_than_was_refused(condition, sentence):
    report = bench.quick("ctc", kernels.refusing(condition, kernels.ctc))
    assert sentence.removesuffix(".") in report.headline and report.headline.count("refuses") == 1


def test_a_refusal_that_nothing_explains_is_still_stated():
    kernel = kernels.refusing(lambda x, k, flag: x.shape == (5, 16) and k == 3 and x.max() < 4)
    report = bench.quick("topk", kernel, cases=[])
    assert report.headline.startswith("LIMITED: The kernel refuses") and not report.ok


@pytest.mark.parametrize(
    ("action", "words"),
    [(lambda: torch.empty(2**50), "ran out of memory on"), (lambda: __import__("absent"), "refuses")],
)
def test_other_ways_to_give_no_answer_are_limits_too(action, words):
    def kernel(x, *rest):
        return action() if x.shape[1] > 64 else kernels.topk(x, *rest)

    report = bench.quick("topk", kernel)
    assert report.headline.startswith(f"LIMITED: The kernel {words} more than 64 experts")
