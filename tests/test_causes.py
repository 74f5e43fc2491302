"""From failures to their conditions and causes. Every kernel here that is wrong has been planted so."""

import re
from functools import partial

import bench
import kernels
import numpy as np
import pytest
import torch
from bench import causes, faults, quick

import lossprobe as lp
from benchmarks.zoo.ctc_honest import alpha_beta
from benchmarks.zoo.entry import attach, ignore_strides, inside

whole = partial(lp.check, isolate=False)


def fails_until_mended(report, planted, mended):
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], planted)
    bench.run_script(report, report.findings[0], mended)


def routed_among(usable, x, k, renormalize):
    weights, ids = x.softmax(1)[:, : max(usable, k)].topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def with_gradient_changed(change, x, targets, frames, labels, blank):
    with torch.enable_grad():
        loss = kernels.ctc(leaf := x.detach().requires_grad_(), targets, frames, labels, blank)
        (grad,) = torch.autograd.grad(loss.sum(), leaf)
    grad = change(grad, targets, frames, labels)
    return attach(x, loss.detach(), lambda upstream: grad * upstream[:, None])


# Several faults


def padded_with_zeros(gating, k, renormalize):
    experts = gating.shape[1]
    return routed_among(
        experts, torch.nn.functional.pad(gating, (0, 2 ** (experts - 1).bit_length() - experts)), k, renormalize
    )


def without_column_stride(kernel):
    return lambda gating, *rest: kernel(gating if gating.stride(1) == 1 else ignore_strides(gating), *rest)


def scaled_above(rows, kernel):
    return lambda gating, *rest: kernel(gating * (2 if len(gating) > rows else 1), *rest)


def blind_past(experts):
    return lambda gating, *rest: routed_among(experts, gating, *rest)


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        (without_column_stride(padded_with_zeros), ["size-threshold", "strides"]),
        (lambda x, k, flag: blind_past(100)(x, k, False), ["renormalization", "size-threshold"]),
        (scaled_above(40, blind_past(100)), ["size-threshold", "size-threshold"]),
        (without_column_stride(kernels.spoilt(lambda x, k, flag: k == 1)), ["size-threshold", "strides"]),
        (scaled_above(40, kernels.no_maximum), ["range", "size-threshold"]),
    ],
)
def test_two_independent_faults_are_two_findings_and_neither_says_only(planted, expected):
    report = quick("topk", planted)
    assert sorted(set(causes(report)) - {"non-finite-input"}) == sorted(set(expected))
    assert len(faults(report)) >= 2 and "only" not in report.headline


def test_a_crash_and_a_wrong_answer_on_different_axes_are_two_findings():
    def planted(gating, *rest):
        if len(gating) > 100:
            raise RuntimeError("planted: CUDA error: invalid configuration argument")
        return blind_past(100)(gating, *rest)

    assert sorted((each.verdict, each.cause) for each in faults(quick("topk", planted))) == [
        ("crash", "size-threshold"),
        ("wrong", "size-threshold"),
    ]


# Settings, the dtype and the size of the loss


def test_a_fault_at_one_k_is_said_to_be():
    (finding,) = faults(quick("topk", lambda *given: [each.squeeze(1) for each in kernels.topk(*given)]))
    assert "only with k = 1" in finding.summary and finding.cause != "unexplained"


def test_a_fault_at_one_declared_setting_is_said_to_be():
    def planted(gating, k, renormalize, scoring="softmax"):
        weights, ids = lp.topk.kernels.torch_topk(gating, k, renormalize, scoring)
        return weights + 0.01 * (scoring == "sigmoid"), ids

    (finding,) = faults(quick("topk", planted, supports={"scoring": ["softmax", "sigmoid"]}))
    assert "with scoring=sigmoid, and right with scoring=softmax" in finding.summary


@pytest.mark.parametrize("given", [{"cases": lp.topk.generate(dtype="bfloat16")}, {"dtype": "bfloat16"}])
def test_a_fault_in_one_dtype_is_said_to_be(given):
    def reads_float32(gating, *rest):
        if gating.dtype == torch.bfloat16:
            gating = gating.detach().flatten().repeat(2).view(torch.float32).view(gating.shape)
        return kernels.topk(gating, *rest)

    finding = faults(quick("topk", reads_float32, **given))[0]
    assert finding.cause == "float-type" and finding.case.dtype == "bfloat16"
    assert re.search("bfloat16 input.*with the same values in float32", finding.summary)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float64, 745), (torch.float32, 104)])
def test_an_underflow_is_given_the_loss_at_which_it_starts(dtype, limit):
    def in_probabilities(x, *rest):
        loss = kernels.rnnt(x, *rest)[0]
        return torch.where((-loss).to(dtype).exp() == 0, torch.inf, loss)

    report = quick("rnnt", in_probabilities, cases=lp.rnnt.generate(1, 260, 29, 60), supports={"gradient": False})
    (finding,) = faults(report)
    assert finding.cause == "range" and "underflows" in finding.summary and f"about {limit}" in finding.summary


# Sizes


def test_a_size_threshold_is_named_to_the_label():
    report = quick("ctc", kernels.no_gradient_above(100))
    (finding,) = faults(report)
    assert finding.summary == "The gradient is right at 100 labels and wrong at 101; the loss is right at both."
    assert (finding.case.sizes["batch"], finding.case.sizes["labels"]) == (1, 101)
    assert set(report.probes.kernel) - {""} == {"native"} and report.headline.startswith(f"FAILED: {finding.summary}")


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda n: n > 32, "right at 32 experts and wrong at 33."),
        (lambda n: n > 32 and n % 32, "only with a number of experts that is over 32 and not a multiple of 32."),
        (lambda n: n % 2, "only with a number of experts that is odd."),
        (lambda n: n.bit_count() > 1, "only with a number of experts that is not a power of two."),
        (lambda n: 32 < n <= 64, "only with 33 to 64 experts."),
        (lambda n: n == 16, "only with 16 experts."),
    ],
)
def test_the_shortest_rule_for_the_sizes_is_found(fails, words):
    (finding,) = faults(quick("topk", kernels.spoilt(lambda x, *_: fails(x.shape[1]))))
    assert finding.summary.endswith(words)


@pytest.mark.parametrize(("refused", "bad"), [(lambda size: size % 4, 68), (lambda size: size.bit_count() > 1, 128)])
def test_a_threshold_is_found_between_sizes_that_are_refused(refused, bad):
    kernel = kernels.refusing(lambda x, *_: refused(x.shape[1]), kernels.spoilt(lambda x, *_: x.shape[1] > 64))
    (finding,) = faults(quick("topk", kernel))
    assert finding.summary.startswith(f"The weights are right at 64 experts and wrong at {bad}. It raises an error")


@pytest.mark.parametrize(("dtype", "factor"), [("bfloat16", 1.2), ("float16", 1.05)])
def test_a_threshold_is_named_in_half_precision_too(dtype, factor):
    def planted(x, *rest):
        return kernels.scale_gradient(kernels.ctc(x.float(), *rest), factor if len(x) > 60 else 1)

    report = whole("ctc", planted, cases=[lp.ctc.generate(2, 100, 20, 10, dtype=dtype)])
    assert causes(report) == ["size-threshold"] and "right at 60 frames and wrong at 61" in report.headline


def test_a_reduction_that_sets_in_at_some_size_is_wrong():
    (finding,) = quick("ctc", lambda x, *rest: kernels.ctc(x, *rest) / (x.shape[1] if x.shape[1] > 32 else 1)).findings
    assert finding.summary == "The loss is right at 32 samples and wrong at 33."


def test_k_equal_to_the_experts_is_no_upper_bound_on_a_fault():
    report = quick("topk", lambda gating, k, renormalize: gating.detach().softmax(1).topk(k))
    assert causes(report) == ["renormalization"] and "k at most" not in report.headline


def test_a_fault_that_only_grows_likelier_is_given_no_threshold():
    def planted(gating, *rest):  # about one row in twelve
        return kernels.topk(gating * (1 + ((gating[:, :1] * 1e4).long() % 12 == 0)), *rest)

    assert "size-threshold" not in causes(quick("topk", planted))


def test_a_fault_that_is_rare_just_past_its_threshold_still_gets_the_size():
    def planted(gating, k, renormalize):  # it never chooses an expert after the 128th, except for the last
        hidden = gating.index_fill(1, torch.arange(128, max(gating.shape[1] - 1, 128)), -torch.inf)
        return kernels.topk(hidden, k, renormalize)[0], hidden.topk(k).indices

    summary = faults(quick("topk", planted))[0].summary
    assert re.search(r"right at 12[89] experts|over 12[89] experts", summary), summary


# Two conditions


def late_labels_get_none(grad, targets, frames, labels):
    for sample in range(len(targets) if grad.shape[2] > 256 else 0):
        grad[:, sample, targets[sample, 256 : labels[sample]].long()] = 0
    return grad


def waves_keep_their_padding(grad, targets, frames, labels):
    for sample in range(32, len(frames)):
        grad[:, sample] = torch.where(inside(frames, len(grad))[sample, :, None], grad[:, sample], grad[:, sample - 32])
    return grad


@pytest.mark.whole
@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (late_labels_get_none, "size-threshold", "only with over 256 classes and over 256 labels"),
        (waves_keep_their_padding, "padding", "with over 32 samples and samples of unequal length"),
    ],
)
def test_a_losss_two_conditions(change, cause, words):
    report = whole("ctc", planted := partial(with_gradient_changed, change))
    assert causes(report) == [cause] and words in bench.first_sentence(report)
    fails_until_mended(report, planted, kernels.ctc)


@pytest.mark.whole
def test_the_users_own_batch_gets_both_conditions_too():
    batch = lp.ctc.generate(48, 30, 12, 5, "peaked:6", ragged=True)
    report = whole("ctc", partial(with_gradient_changed, waves_keep_their_padding), cases=batch)
    assert "only with over 32 samples and samples of unequal length" in report.headline


def first_power_of_two(x, *rest):
    rows, experts = x.shape
    return routed_among(2 ** (experts.bit_length() - 1) if rows > 1024 else experts, x, *rest)


def rounds_addresses_down(x, *rest):
    rows, experts = x.shape
    if experts % 4 == 0 and x.stride(1) == 1:
        starts = (x.storage_offset() + torch.arange(rows) * x.stride(0)) // 4 * 4
        memory = x.as_strided((x.untyped_storage().nbytes() // 4,), (1,), 0)
        x = memory[starts[:, None] + torch.arange(experts)]
    return kernels.topk(x, *rest)


def small_workspace(x, *rest):
    return routed_among(x.shape[1] - (x.numel() > 2**15), x, *rest)


def middle_path(x, k, renormalize):
    return kernels.topk(x, k, renormalize and not 32 < x.shape[1] <= 64)


def decoding_path(x, *rest):
    return routed_among(256 if len(x) <= 16 else x.shape[1], x, *rest)


@pytest.mark.whole
@pytest.mark.parametrize(
    ("kernel", "cause", "words"),
    [
        (
            first_power_of_two,
            "size-threshold",
            ["only with over 1,024 rows and a number of experts that is not a power"],
        ),
        (rounds_addresses_down, "strides", ["and a number of experts that is a multiple of 4.", "slice"]),
        (small_workspace, "size-threshold", ["these sizes together", "passes 2**15 elements"]),
        (middle_path, "renormalization", ["only with 33 to 64 experts and renormalize=True"]),
        (decoding_path, "size-threshold", ["only with at most 16 rows and over 256 experts"]),
    ],
)
def test_a_routers_two_conditions(kernel, cause, words):
    (finding,) = faults(whole("topk", kernel))
    assert finding.cause == cause and all(each in finding.summary for each in words), finding.summary


def test_conditions_are_found_inside_a_declared_domain():
    report = quick("topk", kernels.spoilt(lambda x, k, flag: flag and len(x) > 32), supports={"experts": 8})
    assert "only with over 32 rows and renormalize=True" in report.headline


# Traits


def shared_workspace():
    kept = {}

    def planted(x, *rest):
        loss = with_gradient_changed(lambda grad, *_: kept.update({x.shape: grad}) or grad, x, *rest)
        return attach(x, loss.detach(), lambda upstream: kept[x.shape] * upstream[:, None])

    return planted


def scales_its_stored_gradient(x, *rest):
    kept = []
    loss = with_gradient_changed(lambda grad, *_: kept.append(grad) or grad, x, *rest)
    return attach(x, loss.detach(), lambda upstream: kept[0].mul_(upstream[:, None]))


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        (shared_workspace(), "between the forward and the backward pass"),
        (scales_its_stored_gradient, "wrong with a second backward pass"),
        (
            lambda x, *rest: kernels.ctc(x, *rest) * (1 if x.requires_grad else 2),
            "with an input that needs no gradient",
        ),
    ],
)
def test_what_a_training_loop_does_around_a_call(planted, words):
    report = quick("ctc", planted)
    assert words in report.findings[0].summary
    fails_until_mended(report, planted, kernels.ctc)


def test_feasibility_is_probed_with_repeats():
    def planted(x, targets, frames, labels, blank):
        loss = kernels.ctc(x, targets, frames, labels, blank)
        return torch.where(loss.isinf() & (frames >= labels), 7.0, loss)

    assert causes(quick("ctc", planted)) == ["infeasible"]


def test_an_experiment_that_gets_no_answer_is_left_open():
    planted = kernels.refusing(
        lambda x, k, renormalize: not renormalize, lambda x, *rest: kernels.topk(x * 1.01, *rest)
    )
    (finding,) = faults(quick("topk", planted, cases=lp.topk.generate(renormalize=True)))
    assert finding.cause == "unexplained" and any(
        "It is not known whether" in line and "renormalize" in line for line in finding.evidence
    )


def test_the_smallest_case_brings_in_nothing_that_a_reader_would_blame():
    (finding,) = faults(quick("ctc", lambda *given: kernels.ctc(*given) + 1, cases=[]))
    assert (
        finding.case.values.size <= 6
        and finding.case.target_lengths.all()
        and np.isfinite(lp.reference(finding.case).loss).all()
    )


# Wrong models


@pytest.mark.parametrize("form", [0, 1])
def test_a_gradient_that_is_scaled_everywhere_is_held_to_its_own_form(form):
    def planted(x, targets, frames, labels, blank):
        loss, grad = alpha_beta(x, targets, frames, labels, blank)
        return loss, 1.5 * (grad + form * x.detach().exp() * inside(frames, len(x)).T[..., None])

    assert "The whole gradient is 1.5 times the true one" in whole("ctc", planted, cases=[lp.ctc.generate()]).headline


@pytest.mark.parametrize("averaged", [False, True])
def test_a_loss_that_is_divided_without_its_gradient_is_said_to_be(averaged):
    def planted(x, targets, frames, labels, blank):
        loss, grad = kernels.rnnt(x, targets, frames, labels, blank)
        loss = attach(x, loss / frames, lambda upstream: grad * upstream[:, None, None, None])
        return loss.mean() if averaged else loss

    assert quick("rnnt", planted).headline.startswith("FAILED: The loss is divided by the number of frames")


def test_a_fault_with_no_name_is_unexplained():
    assert causes(quick("topk", lambda x, *rest: kernels.topk(x * 1.003, *rest))) == ["unexplained"]


def with_ids(choose):
    def planted(gating, k, renormalize):
        ids = choose(gating, k)
        weights = gating.softmax(1).gather(1, ids)
        return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

    return planted


def test_ids_chosen_on_rounded_scores_are_low_precision():
    (finding,) = faults(quick("topk", with_ids(lambda gating, k: gating.half().topk(k).indices)))
    assert finding.cause == "low-precision" and "rounded to float16" in finding.summary


def test_a_lost_winner_is_not_called_rounding():
    def one_of_each_pair(gating, k):
        kept = gating.masked_fill((gating < gating.roll(1, 1)) & (gating > 2), -1e9)
        return kept.topk(k).indices

    report = quick("topk", with_ids(one_of_each_pair))
    assert not report.ok and "low-precision" not in causes(report)


def test_slight_pruning_is_one_finding():
    def planted(x, targets, frames, labels, blank):
        """Paths through an unlikely class are dropped, where that costs little."""
        whole = kernels.ctc(x.detach(), targets, frames, labels, blank)
        kept = x.detach().masked_fill(x < x.amax(-1, keepdim=True) - 9, -torch.inf)
        pruned = kernels.ctc(kept, targets, frames, labels, blank)
        return torch.where(pruned - whole < 2e-5 * frames + 1e-2 * (whole < 3), pruned, whole)

    assert causes(quick("ctc", planted, supports={"gradient": False})) == ["pruning"]


def test_a_mean_is_told_from_a_sum_and_a_fault_behind_it_is_found():
    report = quick(
        "ctc",
        lambda x, y, frames, *rest: kernels.ctc(x, y, frames.flip(0).clamp(min=8), *rest).mean(),
        supports={"frames": range(9, 20)},
    )
    assert faults(report) and "divided by the batch size" in report.findings[-1].summary


# The user's batch


def test_the_expected_loss_of_a_kernel_on_logits_has_their_softmax():
    def reads_int32(logits, targets, *rest):
        if targets.dtype == torch.int64:
            targets = targets.flatten().view(torch.int32)[: targets.numel()].view(targets.shape).clamp(min=1)
        return kernels.ctc(logits.log_softmax(2), targets, *rest)

    logits, targets = (
        3 * torch.randn(30, 1, 8, generator=torch.Generator().manual_seed(0)),
        torch.tensor([[3, 4, 5, 6]]),
    )
    report = whole("ctc", reads_int32, cases=lp.ctc.Case(logits, targets, [30], [4]))
    true = kernels.ctc(logits.log_softmax(2), targets, [30], [4], 0).item()
    assert causes(report) == ["integer-type"]
    assert float(re.search(r"your batch, loss\[0\] is \S+, expected (\S+)", report.headline)[1]) == pytest.approx(
        true, 1e-4
    )


def test_a_loss_just_below_zero_is_said_to_be_rounding_on_logits_too():
    case = lp.ctc.Case(torch.tensor([[[0.0, 17]], [[0, 17]]]), [[1]], [2], [1])
    report = whole("ctc", lambda logits, *rest: kernels.ctc(logits.log_softmax(2), *rest), cases=case)
    assert report.ok and "slightly negative, which is harmless" in str(report)
