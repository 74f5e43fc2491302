"""Whole checks. `make bench` runs the zoo; here are a few of its kernels, and the ways that a kernel can misbehave."""

import os
import time
from functools import partial

import kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from benchmarks.zoo import HONEST, PLANTED
from lossprobe.operation import Call
from lossprobe.sequence.features import FEATURES

SAMPLE = {(e.op == "topk", e.cause): e for e in PLANTED[::-1] if e.op != "rnnt"}
SAMPLE = [e for (quick, cause), e in SAMPLE.items() if quick or (True, cause) not in SAMPLE]


def failures(report):
    return [finding for finding in report.findings if finding.verdict != "convention" and not finding.hazard]


def test_the_zoo_is_large_and_covers_every_cause():
    assert len(PLANTED) >= 40 and len(HONEST) >= 12
    conventions = {"hidden-softmax", "reduction", "zero-infinity", "sentinel"}
    assert {entry.cause for entry in PLANTED} == set(lp.Cause) - conventions - {"unexplained"}


@pytest.mark.parametrize("entry", SAMPLE, ids=lambda entry: entry.name)
def test_a_planted_fault_gives_one_finding_with_its_cause(entry):
    report = lp.check(entry.op, entry.kernel, strict=entry.hazard)
    assert not report.ok
    assert [f.cause for f in report.findings if f.verdict != "convention" and f.hazard == entry.hazard] == [entry.cause]


def test_a_size_threshold_is_named_to_the_label():
    def planted(x, targets, frames, labels, blank):
        loss = kernels.ctc(x, targets, frames, labels, blank)
        return torch.where(labels > 300, loss.detach(), loss)

    report = lp.check("ctc", planted)
    (finding,) = failures(report)
    assert finding.summary == "The gradient is right at 300 labels and wrong at 301; the loss is right at both."
    assert finding.case.sizes == {"batch": 1, "classes": 3, "labels": 301, "frames": 318}
    assert set(report.probes.kernel) - {""} == {"native"}


def test_shrinking_reaches_the_exact_minimum():
    def planted(gating, k, renormalize):
        weights, ids = kernels.topk(gating, k, renormalize)
        return weights[[0] * len(ids)], ids[[0] * len(ids)]

    (finding,) = failures(lp.check("topk", planted))
    assert (finding.cause, finding.case.sizes) == ("row-duplication", {"rows": 2, "k": 1, "experts": 2})


def test_a_fault_with_no_name_is_unexplained():
    def planted(gating, k, renormalize):
        return kernels.topk(gating * 1.003, k, renormalize)

    (finding,) = failures(lp.check("topk", planted))
    assert finding.cause == "unexplained" and "low-precision" in " ".join(finding.evidence)


def test_two_faults_give_two_findings():
    def planted(gating, k, renormalize):
        return kernels.topk(gating[:, :100], min(k, 100), False)

    assert [finding.cause for finding in failures(lp.check("topk", planted))] == ["renormalization", "size-threshold"]


def test_hazards_count_only_under_strict():
    def masking(gating, k, renormalize):
        return kernels.topk(gating + 0 * gating, k, renormalize)

    relaxed, strict = lp.assert_correct("topk", masking), lp.check("topk", masking, strict=True)
    assert relaxed.ok and not strict.ok and "non-finite-input" in relaxed.headline
    assert [(finding.cause, finding.hazard) for finding in strict.findings] == [("non-finite-input", True)]


def test_a_segfault_above_a_size_is_located():
    (finding,) = failures(lp.check("topk", lambda x, *rest: os.abort() if len(x) > 32 else kernels.topk(x, *rest)))
    assert (finding.verdict, finding.cause, len(finding.case.gating)) == ("crash", "size-threshold", 33)
    assert "SIGABRT" in finding.evidence[0]


def test_running_out_of_time_on_a_large_probe_accuses_nobody():
    report = lp.check("topk", lambda x, *rest: time.sleep(60 * (len(x) > 40_000)) or kernels.topk(x, *rest), timeout=1)
    assert report.ok and "1 inconclusive" in report.headline and "hung" in " ".join(report.not_covered)


@pytest.mark.parametrize(
    ("kernel", "checked", "words"),
    [
        (lambda gating: gating, False, "must take the arguments (gating, k, renormalize)"),
        (lambda *_: int("no"), False, "refused"),
        ("os:nothing_here", False, "os has no nothing_here"),
        (lambda gating, *_: print("noise" * 10**5) or gating, True, "expected (weights, ids)"),
        (lambda *_: "text", True, "did not return tensors"),
    ],
)
def test_a_misbehaving_kernel_gets_a_clear_report(kernel, checked, words):
    report = lp.check("topk", kernel)
    assert not report.ok and report.checked == checked and words in str(report)
    assert len(report.findings) == checked


def test_assert_correct_raises_with_the_report():
    with pytest.raises(AssertionError, match="renormalization"):
        lp.assert_correct("topk", lambda gating, k, _: kernels.topk(gating, k, True))


def test_the_route_is_seen_through_a_wrapper_that_hides_its_graph():
    report = lp.check("ctc", lambda x, *rest: kernels.ctc(x.detach(), *rest).numpy(), cases=[])
    assert report.ok and "Forward only" in report.headline and "native" in report.covered["basic"]


@pytest.mark.parametrize(
    ("spoil", "frames", "words"),
    [
        (lambda x: x + 3, [9, 9], "look like logits"),
        (np.exp, [9, 9], "are probabilities"),
        (lambda x: x, [9, 2], "Sample 1 has too few frames"),
        (lambda x: np.where(np.arange(9)[:, None, None] == 4, np.nan, x), [9, 9], "already holds nan in frame 4"),
    ],
)
def test_it_says_when_the_call_is_at_fault(spoil, frames, words):
    case = lp.ctc.generate(2, 9, 5, 3)
    own = lp.ctc.Case(spoil(case.log_probs), case.targets, frames, case.target_lengths)
    report = lp.check("ctc", "torch-cpu", cases=[own], isolate=False)
    assert report.ok and "Your call is at fault" in report.headline and words in report.advice[0]


@pytest.mark.parametrize(("op", "backend"), [("ctc", "torch-cpu"), ("rnnt", "torchaudio-cpu")])
def test_the_libraries_are_ok_and_each_of_their_hazards_reproduces(op, backend, needs, tmp_path):
    needs(op, backend)
    report = lp.check(op, backend)
    assert report.ok and all(finding.hazard for finding in report.findings if finding.verdict != "convention")
    scripts = [path.read_text() for path in report.save(tmp_path).glob("repro_*.py")]
    assert len(scripts) == len(report.findings)
    assert not any("lossprobe" in text for text in scripts)
    # On zero frames torchaudio returns stray memory, which need not be wrong again in another process.
    assert all(text.startswith("# This is a reproducer") for text in scripts if "zero frames" not in text)


def test_state_kept_between_calls_is_not_blamed_on_a_feature():
    seen = {}
    report = lp.check("topk", lambda x, k, flag: seen.setdefault((x.shape, k, flag), kernels.topk(x, k, flag)))
    assert [finding.cause for finding in failures(report)] == ["non-deterministic"]


def test_a_fault_at_some_sizes_says_that_it_is_no_threshold():
    (finding,) = failures(lp.check("topk", lambda x, *rest: kernels.topk(x * (1 + (x.shape[1] == 24)), *rest)))
    assert "right at 23 experts and wrong at 24. It is right again at 25" in finding.summary


def test_a_mean_is_told_from_a_sum_and_a_fault_behind_it_is_saved(tmp_path):
    def planted(x, targets, frames, labels, blank):
        return kernels.ctc(x, targets, frames.sort().values, labels, blank).mean()

    report = lp.check("ctc", planted)
    assert failures(report) and "divided by the batch size" in report.findings[-1].summary
    assert (report.save(tmp_path) / "report.zip").exists()


def test_crashes_that_a_fresh_process_does_not_repeat_are_no_all_clear():
    calls = []

    def planted(*arguments):
        calls.append(None)
        return os.abort() if len(calls) > 50 else kernels.topk(*arguments)

    (finding,) = failures(lp.check("topk", planted))
    assert (finding.verdict, finding.cause) == ("crash", "non-deterministic")


def test_size_faults_of_another_axis_and_kind_are_two_findings():
    def planted(gating, k, renormalize):
        if len(gating) > 1000:
            raise IndexError("planted")
        return kernels.topk(gating[:, :100], k, renormalize)

    found = [(finding.verdict, finding.cause) for finding in failures(lp.check("topk", planted, isolate=False))]
    assert sorted(found) == [("crash", "size-threshold"), ("wrong", "size-threshold")]


def test_no_experiment_builds_a_case_far_larger_than_the_failure():
    call = Call(lp.rnnt.generate(1, 8, 5, 1000))
    grown = [feature.without(call) for feature in FEATURES if feature.shows_in(call)]
    assert None in grown and all(each.case.values.size <= 2**23 for each in grown if each)
    again = [feature.without(each) for each in grown if each for feature in FEATURES]
    assert all(each.case.values.size <= 2**24 for each in again if each)


@pytest.mark.parametrize(
    ("misbehave", "words"), [(lambda: time.sleep(60), "hung"), (lambda: int("declined"), "declined")]
)
def test_a_batch_that_gets_no_answer_is_no_all_clear(misbehave, words):
    def kernel(gating, *rest):
        return misbehave() if len(gating) == 300 else kernels.topk(gating, *rest)

    report = lp.check("topk", kernel, cases=[lp.topk.generate(300)], timeout=1)
    assert not report.ok and not report.checked and not report.findings
    assert report.headline.startswith("NOT CHECKED") and "your case 0" in report.headline and words in report.headline


def test_refusing_a_faulty_call_is_right():
    def kernel(x, targets, frames, labels, blank):
        assert (frames >= labels).all()
        return kernels.ctc(x, targets, frames, labels, blank)

    report = lp.check("ctc", kernel, cases=[lp.ctc.generate(1, 2, 5, 4)], isolate=False)
    assert report.ok and "Your call is at fault" in report.headline


def test_the_headline_says_that_a_half_batch_was_widened():
    check = partial(lp.check, "topk", "torch-cpu", cases=[lp.topk.generate(dtype="float16")], isolate=False)
    assert "float16, and was not checked in that dtype" in check().headline
    assert "not checked" not in check(dtype="float16").headline


def test_a_kernel_that_never_works_has_its_error_in_the_headline():
    report = lp.check("topk", lambda *_: {}["typo"], isolate=False)
    assert "even on the plainest input: KeyError: 'typo'" in report.headline and "Ruled out" not in str(report)


def test_upstream_weights_are_probed_beyond_a_first_block():
    def planted(x, *rest):
        loss = kernels.ctc(x, *rest)
        loss.register_hook(lambda upstream: upstream[torch.arange(len(upstream)) % 8])
        return loss

    assert [finding.cause for finding in failures(lp.check("ctc", planted))] == ["upstream-gradient"]


def test_feasibility_is_probed_with_several_repeats():
    def planted(x, targets, frames, labels, blank):
        loss = kernels.ctc(x, targets, frames, labels, blank)
        return torch.where(loss.isinf() & (frames > labels), 7.0, loss)

    assert [finding.cause for finding in failures(lp.check("ctc", planted))] == ["infeasible"]


def test_ids_chosen_on_rounded_scores_are_low_precision():
    def planted(gating, k, renormalize):
        ids = gating.half().topk(k).indices
        weights = gating.softmax(1).gather(1, ids)
        return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

    (finding,) = failures(lp.check("topk", planted, isolate=False))
    assert finding.cause == "low-precision" and "rounded to float16" in finding.summary


def test_a_lost_winner_is_not_called_rounding():
    def planted(gating, k, renormalize):  # each of 32 lanes keeps only its four best
        lanes = torch.arange(gating.shape[1]) % 32
        kept = gating.clone()
        for lane in range(32 * (gating.shape[1] > 128)):
            own = gating[:, lanes == lane]
            kept[:, lanes == lane] = own.where(own >= own.topk(4).values[:, -1:], -torch.inf)
        ids = kept.topk(k).indices
        weights = gating.softmax(1).gather(1, ids)
        return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

    causes = {finding.cause for finding in failures(lp.check("topk", planted, isolate=False))}
    assert causes and causes <= {"unexplained", "size-threshold"}


def test_a_kernel_that_never_works_is_not_accused_of_accepting_labels():
    assert [finding.cause for finding in lp.check("ctc", lambda *_: None).findings] == ["unexplained"]


def test_slight_pruning_is_one_finding():
    def planted(
        x, targets, frames, labels, blank
    ):  # paths through an unlikely class are dropped, where it costs little
        whole = kernels.ctc(x.detach(), targets, frames, labels, blank)
        kept = x.detach().masked_fill(x < x.amax(-1, keepdim=True) - 9, -torch.inf)
        pruned = kernels.ctc(kept, targets, frames, labels, blank)
        return torch.where(pruned - whole < 2e-5 * frames + 1e-2 * (whole < 3), pruned, whole)

    assert [finding.cause for finding in failures(lp.check("ctc", planted))] == ["pruning"]
