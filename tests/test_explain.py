"""From failures to causes."""

import re

import bench
import kernels
import numpy as np
import pytest
import torch
from bench import causes, faults

import lossprobe as lp
from benchmarks.zoo.ctc_honest import alpha_beta
from lossprobe.checking.diagnose import diagnose
from lossprobe.core.call import Call
from lossprobe.core.checks import Answer

NEGATIVE = Call(lp.topk.Case([[-3, -1, -2, -4]], 2, dtype="float32"))


def diagnosis(kernel, call, calls=1000, **settings):
    ledger = bench.ledger("topk", kernel, **settings)
    return diagnose(ledger.experiments("float32", calls), ledger.caller.run(call))


def test_a_feature_is_the_cause_if_the_failure_goes_with_it():
    assert diagnosis(kernels.spoilt(lambda x, *_: x.max() < 0), NEGATIVE).cause == "negative-scores"


@pytest.mark.parametrize(
    "silence",
    [
        {"seconds": lambda x: np.inf if x.min() > 0 else 0.001},  # it hangs
        {"seconds": lambda x: 61 if x.min() > 0 else 30},  # it is too slow
        {"refuses": True},
        {"calls": 16},
    ],
)
def test_an_experiment_that_gets_no_answer_neither_explains_nor_rules_out(silence):
    kernel, settings = kernels.spoilt(lambda x, *_: x.max() < 0), dict(silence)
    if settings.pop("refuses", False):
        kernel = kernels.refusing(lambda x, *_: x.min() > 0, kernel)
    found = diagnosis(kernel, NEGATIVE, **settings)
    assert found.cause == "unexplained" and "negative-scores" in found.undecided
    assert "negative-scores" not in found.ruled_out and "ties" in found.ruled_out


def test_a_setting_that_cannot_be_changed_is_not_ruled_out():
    kernel = kernels.refusing(lambda x, k, renormalize: not renormalize, kernels.spoilt(lambda *_: True))
    (finding,) = faults(bench.check("topk", kernel, bench.probes_of("topk")))
    assert any(line.startswith("Left open") and "renormalization" in line for line in finding.evidence)


def test_samples_of_a_large_batch_are_tried_alone_too():
    planted = kernels.spoilt(lambda x, *_: (x[:, 0] == 1).sum() >= 20)
    case = lp.topk.Case(np.tile([1, 2, 3], (24, 1)), 1, dtype="float32")
    assert diagnosis(planted, Call(case)).cause == "batch-dependence"


def test_the_three_answers():
    ledger = bench.ledger("topk", kernels.refusing(lambda x, k, flag: flag, kernels.spoilt(lambda x, k, flag: k > 1)))
    experiments, failed = ledger.experiments("float32", 3), ledger.caller.run(NEGATIVE)
    changes = {"k": 1}, {"k": 3}, {"renormalize": True}, {"k": 1, "gating": NEGATIVE.case.gating - 1}
    answers = [experiments.answer(failed, experiments.run(Call(NEGATIVE.case.changed(**each)))) for each in changes]
    assert answers == [Answer.CURED, Answer.PERSISTS, Answer.UNKNOWN, Answer.UNKNOWN]  # the last had no call left


def test_the_backstop_is_reported_and_leaves_the_failure(monkeypatch):
    monkeypatch.setattr("lossprobe.checking.experiments.BACKSTOP", -1)
    report = bench.check("topk", kernels.spoilt(lambda x, k, flag: flag), bench.probes_of("topk", "renormalization"))
    assert causes(report) == ["unexplained"] and "The clock cut some experiments short" in str(report)


def test_a_size_threshold_is_named_to_the_label():
    probes = bench.probes_of("ctc") + [each for each in bench.all_probes("ctc") if each.name == "labels = 513"]
    report = bench.check("ctc", kernels.no_gradient_above(300), probes)
    (finding,) = faults(report)
    assert finding.summary == "The gradient is right at 300 labels and wrong at 301; the loss is right at both."
    assert finding.case.sizes == {"batch": 1, "classes": 3, "labels": 301, "frames": 318}
    assert set(report.probes.kernel) == {"native"} and report.headline.startswith(f"FAILED: {finding.summary}")


@pytest.mark.parametrize(("refused", "bad"), [(lambda size: size % 4, 68), (lambda size: size.bit_count() > 1, 128)])
def test_a_threshold_is_found_between_sizes_that_are_refused(refused, bad):
    kernel = kernels.refusing(lambda x, *_: refused(x.shape[1]), kernels.spoilt(lambda x, *_: x.shape[1] > 64))
    (finding,) = faults(bench.check("topk", kernel, bench.probes_of("topk", "sizes: experts")))
    assert finding.summary.startswith(f"The weights are right at 64 experts and wrong at {bad}. It refuses")


@pytest.mark.parametrize(("dtype", "factor"), [("bfloat16", 1.2), ("float16", 1.05)])
def test_a_threshold_is_named_in_half_precision_too(dtype, factor):
    def planted(x, *rest):
        return kernels.scale_gradient(kernels.ctc(x.float(), *rest), factor if len(x) > 60 else 1)

    report = lp.check("ctc", planted, cases=[lp.ctc.generate(2, 100, 20, 10, dtype=dtype)], isolate=False)
    assert causes(report) == ["size-threshold"] and "right at 60 frames and wrong at 61" in report.headline


@pytest.mark.parametrize("form", [0, 1])
def test_a_gradient_that_is_scaled_everywhere_is_held_to_its_own_form(form):
    def planted(x, targets, frames, labels, blank):
        loss, grad = alpha_beta(x, targets, frames, labels, blank)
        return loss, 1.5 * (grad + form * x.detach().exp())

    report = lp.check("ctc", planted, cases=[lp.ctc.generate()], isolate=False)
    pairs = re.findall(r"\] is (\S+), expected (\S+)", str(report))
    assert len(pairs) == 2 and [float(a) / float(b) for a, b in pairs] == pytest.approx([1.5, 1.5], rel=1e-3)


def test_a_fault_at_some_sizes_says_that_it_is_no_threshold():
    kernel = kernels.spoilt(lambda x, *_: x.shape[1] == 24)
    (finding,) = faults(bench.check("topk", kernel, bench.probes_of("topk", "sizes: experts")))
    assert "right at 23 experts and wrong at 24. It is right again at 25" in finding.summary


def test_a_fault_with_no_name_is_unexplained():
    (finding,) = faults(bench.check("topk", lambda x, *rest: kernels.topk(x * 1.003, *rest)))
    assert finding.cause == "unexplained" and "low-precision" in " ".join(finding.evidence)


def test_two_faults_give_two_findings():
    report = bench.check("topk", lambda x, k, flag: kernels.topk(x[:, :100], min(k, 100), False))
    assert causes(report) == ["renormalization", "size-threshold"]
    assert all(finding.summary in report.headline for finding in report.findings)


def test_size_faults_of_another_axis_and_kind_are_two_findings():
    def planted(gating, k, renormalize):
        if len(gating) > 1000:
            raise RuntimeError("planted: CUDA error: invalid configuration argument")
        return kernels.topk(gating[:, :100], k, renormalize)

    report = bench.check("topk", planted, bench.probes_of("topk", "sizes: rows", "sizes: experts"))
    assert [(each.verdict, each.cause) for each in faults(report)] == [
        ("wrong", "size-threshold"),
        ("crash", "size-threshold"),
    ]


def test_state_kept_between_calls_is_not_blamed_on_a_feature():
    seen = {}
    subject = bench.subject(
        "topk", lambda x, *rest: seen.setdefault((x.shape, rest), kernels.topk(x, *rest)), lambda x: 0
    )
    subject.runner.on_restart = seen.clear
    assert causes(bench.report(subject)) == ["non-deterministic"]


def test_a_kernel_that_never_works_has_its_error_in_the_headline():
    report = bench.check("topk", lambda *_: {}["typo"])
    assert report.headline.startswith("NOT CHECKED") and "KeyError: 'typo'" in report.headline and not report.findings


def test_a_kernel_that_never_works_is_not_accused_of_accepting_labels():
    report = bench.check("ctc", lambda *_: None, seconds=lambda x: 0)
    assert [finding.cause for finding in report.findings] == ["unexplained"]
    assert report.covered["hazard: invalid labels"] == "3 wrong"


def test_upstream_weights_are_probed_beyond_a_first_block():
    def planted(x, *rest):
        loss = kernels.ctc(x, *rest)
        loss.register_hook(lambda upstream: upstream[torch.arange(len(upstream)) % 8])
        return loss

    assert causes(bench.check("ctc", planted)) == ["upstream-gradient"]


def test_feasibility_is_probed_with_several_repeats():
    def planted(x, targets, frames, labels, blank):
        loss = kernels.ctc(x, targets, frames, labels, blank)
        return torch.where(loss.isinf() & (frames > labels), 7.0, loss)

    assert causes(bench.check("ctc", planted)) == ["infeasible"]


def with_ids(choose):
    def planted(gating, k, renormalize):
        ids = choose(gating, k)
        weights = gating.softmax(1).gather(1, ids)
        return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

    return planted


def test_ids_chosen_on_rounded_scores_are_low_precision():
    (finding,) = faults(bench.check("topk", with_ids(lambda gating, k: gating.half().topk(k).indices)))
    assert finding.cause == "low-precision" and "rounded to float16" in finding.summary


def test_a_lost_winner_is_not_called_rounding():
    def four_of_each_lane(gating, k):
        lanes, kept = torch.arange(gating.shape[1]) % 32, gating.clone()
        for lane in range(32 if gating.shape[1] > 128 else 0):
            own = gating[:, lanes == lane]
            kept[:, lanes == lane] = own.where(own >= own.topk(4).values[:, -1:], -torch.inf)
        return kept.topk(k).indices

    found = set(causes(bench.check("topk", with_ids(four_of_each_lane))))
    assert found and found <= {"unexplained", "size-threshold"}


def test_slight_pruning_is_one_finding():
    def planted(x, targets, frames, labels, blank):
        """Paths through an unlikely class are dropped, where that costs little."""
        whole = kernels.ctc(x.detach(), targets, frames, labels, blank)
        kept = x.detach().masked_fill(x < x.amax(-1, keepdim=True) - 9, -torch.inf)
        pruned = kernels.ctc(kept, targets, frames, labels, blank)
        return torch.where(pruned - whole < 2e-5 * frames + 1e-2 * (whole < 3), pruned, whole)

    assert causes(lp.check("ctc", planted, isolate=False)) == ["pruning"]


def test_a_mean_is_told_from_a_sum_and_a_fault_behind_it_is_saved(tmp_path):
    def planted(x, targets, frames, labels, blank):
        return kernels.ctc(x, targets, frames.sort().values, labels, blank).mean()

    report = bench.check("ctc", planted, bench.probes_of("ctc", "padding"))
    assert faults(report) and "divided by the batch size" in report.findings[-1].summary
    assert (report.save(tmp_path) / "report.zip").exists()


def test_k_equal_to_the_experts_is_no_upper_bound_on_a_fault():
    def planted(gating, k, renormalize):  # the flag is ignored, which cannot show where every expert is chosen
        return gating.detach().softmax(1).topk(k)

    report = bench.check("topk", planted, bench.all_probes("topk"))
    assert bench.causes(report) == ["renormalization"] and "k at most" not in report.headline
