"""The user's batch reaches the kernel as it was, and the report answers what people ask about it."""

from functools import partial

import bench
import kernels
import numpy as np
import pytest
import torch
from bench import causes, first_sentence

import lossprobe as lp

check = partial(lp.check, isolate=False)
LOGITS = torch.randn(2, 11, 5, generator=torch.Generator().manual_seed(0))
REST = {"labels": torch.tensor([[1, 2, 0, 0], [3, 3, 4, 0]]), "input_lengths": torch.tensor([9, 10], dtype=torch.int16)}
HEALTHY = {"log_probs": LOGITS.log_softmax(2), **REST, "target_lengths": torch.tensor([2, 3], dtype=torch.int32)}


def batch(**changes):
    return lp.load(HEALTHY | changes, "ctc")


def watching(seen):
    def kernel(x, targets, frames, labels, blank):
        if x.shape == (11, 2, 5):
            seen.append((targets.tolist(), *(str(each.dtype)[6:] for each in (targets, frames, labels))))
        return kernels.ctc(x, targets, frames.long(), labels, blank)

    return kernel


@pytest.mark.parametrize("save", [lambda case, path: torch.save(HEALTHY, path), lp.save])
def test_integer_types_and_spare_padding_reach_the_kernel_also_through_a_file(save, tmp_path):
    save(batch(), tmp_path / "batch")
    seen, case = [], lp.load(tmp_path / "batch", "ctc")
    report = check("ctc", watching(seen), cases=[case])
    lp.run(case, watching(seen), isolate=False)
    assert seen == [(REST["labels"].tolist(), "int64", "int16", "int32")] * 3  # the batch, its twin, and `run`
    assert "int64 targets, int16 input_lengths and int32 target_lengths, the types that it had" in str(report)


def test_concatenated_targets_stay_so_for_a_kernel_that_takes_both_forms():
    seen, case = [], batch(labels=torch.tensor([1, 2, 3, 3, 4]))
    assert check("ctc", watching(seen), cases=[case]).ok and seen[0][0] == [1, 2, 3, 3, 4]
    padded_only = kernels.refusing(lambda x, targets, *_: targets.dim() != 2, watching(seen))
    assert check("ctc", padded_only, cases=[case]).ok and seen[-1][0] == [[1, 2, 0], [3, 3, 4]]


def test_a_second_try_in_other_integers_is_named_with_both_results():
    kernel = kernels.refusing(lambda x, *integers: any(each.dtype != torch.int32 for each in integers[:3]), kernels.ctc)
    report = check("ctc", kernel, cases=[batch()])
    assert report.ok and "refuses your batch as given" in report.headline
    assert "with int32 integers, it is right" in report.headline
    row = lp.compare(batch(), kernel, isolate=False).iloc[0]
    assert row.verdict == "match" and "run with int32 integers" in row.detail
    assert lp.run(batch(), kernel, invalid_label=0).verdict == "wrong"  # torch accepts the blank as a label


def test_a_kernel_that_misreads_the_batchs_integers_fails_and_its_script_passes_those():
    def planted(x, targets, frames, labels, blank):
        misread = targets.flatten().view(torch.int32)[: targets.numel()].reshape(targets.shape).clamp(min=1)
        return kernels.ctc(x, misread, frames.long(), labels, blank)

    report = check("ctc", planted, cases=[batch()])
    assert causes(report) == ["integer-type"]
    trial = lp.run(batch(), planted, isolate=False)
    assert trial.verdict == "wrong" and "with int32 integers, the verdict is match" in trial.detail
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, bench.faults(report)[0], planted)


def test_a_healthy_step_and_a_bad_one_never_share_a_headline():
    healthy = {"logits": LOGITS, "labels": REST["labels"]}
    steps = healthy, healthy | {"input_lengths": [9, 3]}, healthy | {"logits": LOGITS.where(LOGITS < 1.5, torch.nan)}
    reports = [
        check("ctc", kernels.ctc, cases=[lp.load(step, "ctc")])
        for step in (*steps, {"log_probs": LOGITS} | REST | {"input_lengths": [9, 9]})
    ]
    assert len(set(map(first_sentence, reports))) == 4 and [bool(each.advice) for each in reports] == [0, 1, 1, 1]
    assert reports[0].headline.startswith("OK") and "got their log-softmax" in reports[0].headline
    assert lp.diagnose(lp.load(healthy, "ctc")) == lp.diagnose(batch()) == []


@pytest.mark.whole
def test_logits_reach_a_kernel_that_takes_logits_as_they_are(needs):
    needs("ctc", "optax")
    cases = [lp.load({key: LOGITS, "labels": REST["labels"]}, "ctc") for key in ("logits", "log_probs")]
    report = lp.check("ctc", "optax", cases=cases)
    assert report.headline.startswith("OK") and not report.advice and "log-softmax" not in str(report)


LEARNT = torch.nn.functional.one_hot(torch.tensor([[1, 2] + [0] * 9, [3, 0, 3, 4] + [0] * 7]), 5).float()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"input_lengths": [9, 3]}, ["Sample 1 has too few frames: 3", "gradient is NaN", "zero_infinity=True"]),
        ({"log_probs": HEALTHY["log_probs"].index_fill(1, torch.tensor(4), torch.nan)}, ["frame 4", "earlier step"]),
        ({"log_probs": LOGITS}, ["look like logits", "negative"]),
        ({"log_probs": LOGITS.softmax(2)}, ["are probabilities"]),
        ({"log_probs": LOGITS.log_softmax(1)}, ["sum to 1 over the frames"]),
        ({"log_probs": LOGITS.log_softmax(0)}, ["sum to 1 over the batch"]),
        ({"log_probs": (200 * LEARNT).softmax(2).log()}, ["holds -inf", "gradient is NaN"]),
        ({"log_probs": (200 * LEARNT.flip(1).roll(-2, 1)).softmax(2).log()}, ["Every alignment of sample 0 crosses"]),
        ({"log_probs": ((30 * LEARNT).softmax(2) + 1e-4).log()}, ["It is negative since its frames sum"]),
        ({"log_probs": (9e3 * LEARNT.roll(1, 2)).log_softmax(2).half()}, ["is inf in float16"]),
    ],
)
def test_diagnose_says_what_is_amiss_and_what_to_change(changes, words):
    assert all(each in " ".join(lp.diagnose(batch(**changes))) for each in words)


def test_the_advice_on_an_infeasible_sample_follows_what_the_kernel_does_with_it():
    case, loss = batch(input_lengths=[9, 3]), partial(kernels.ctc, zero_infinity=True)
    assert "gradient is NaN" in check("ctc", kernels.ctc, cases=[case]).advice[0]
    assert "zero_infinity only hides" in check("ctc", loss, cases=[case]).advice[0]
    assert (
        "large finite loss"
        in check("ctc", lambda *given: loss(*given) + 1e5 * (loss(*given) == 0), cases=[case]).advice[0]
    )


def test_a_loss_of_zero_is_explained_and_is_no_mistake():
    report = check("ctc", kernels.ctc, cases=[batch(log_probs=(40 * LEARNT).log_softmax(2), input_lengths=[9, 9])])
    assert report.headline.startswith("OK") and "0 or slightly negative, which is harmless" in str(report)


def test_why_gradcheck_fails_is_shown_on_the_users_own_numbers():
    case = lp.ctc.Case(np.full((1, 1, 3), -np.log(3)), [[1]], [1], [1])
    said = str(check("ctc", "torch-cpu", cases=[case]))
    assert "gradient [0.333, -0.667, 0.333], where the derivative is [0, -1, 0]" in said and "gradcheck" in said
    assert "gradcheck" not in str(check("ctc", lambda x, *rest: kernels.ctc(x.log_softmax(2), *rest), cases=[case]))


def test_one_renormalised_winner_gets_no_gradient():
    report = check("topk", kernels.topk, cases=[lp.topk.generate(k=1, renormalize=True)])
    assert not report.ok and "every weight is 1, so the router gets no gradient" in first_sentence(report)
    assert not lp.diagnose(lp.topk.generate(k=1))


@pytest.mark.parametrize(
    ("divisor", "words"),
    [
        (lambda frames, labels: frames, "number of frames"),
        (lambda frames, labels: labels + 1, "target length plus one"),
    ],
)
def test_a_loss_that_is_divided_while_its_gradient_is_not(divisor, words):
    def planted(x, targets, frames, labels, blank):
        loss, grad = kernels.rnnt(x, targets, frames, labels, blank)
        return loss / divisor(frames, labels), grad

    report = check("rnnt", planted, cases=[lp.rnnt.Case(torch.zeros(1, 2, 2, 2), [[1]], [2], [1])])
    assert first_sentence(report).startswith(f"FAILED: The loss is divided by the {words} (")
    assert "and the gradient is not." in report.headline
    assert "On your batch, the loss is 0.6931 instead of 1.386" in str(report)


def rounding(where, dtype):
    def planted(gating, k, renormalize):
        at = {"input": gating.to(dtype).float() if where == "input" else gating.float()}
        terms = (at["input"] - at["input"].amax(1, keepdim=True)).exp()
        total = terms.to(dtype).float().cumsum(1)[:, -1:] if where == "sum" else terms.sum(1, keepdim=True)
        weights, ids = (terms / total).topk(k)
        return weights.to(dtype).float() if where == "output" else weights, ids

    return planted


@pytest.mark.parametrize(
    ("where", "dtype", "words"),
    [
        ("input", torch.bfloat16, "right for its input rounded to bfloat16"),
        ("input", torch.float16, "right for its input rounded to float16"),
        ("output", torch.bfloat16, "is a bfloat16 number"),
        ("output", torch.float16, "is a float16 number"),
        ("sum", torch.bfloat16, "intermediate seems to be rounded to"),
    ],
)
def test_low_precision_says_what_is_rounded_and_to_what(where, dtype, words):
    assert words in check("topk", rounding(where, dtype), cases=[]).headline


def test_two_functions_on_one_input_get_a_sentence():
    def said(**kernels):
        return lp.page.summary(lp.compare(batch(input_lengths=[9, 10], blank=0), kernels, isolate=False))

    right, in_float64 = kernels.ctc, lambda x, *rest: kernels.ctc(x.double(), *rest)
    assert said(a=right, b=in_float64) == "`a` and `b` are right: they differ only by rounding."
    assert said(a=lambda *given: right(*given) + 1, b=right).startswith("`b` is right; `a` is wrong: loss[")
    assert "only by a deliberate choice. For `b`: the loss is" in said(a=right, b=torch.nn.functional.ctc_loss)
    assert "Not judged: `b` (not-run" in said(a=right, b=lambda a, b, c, d, e, config: None)
    assert "its signature was worked out" in said(a=right, b=torch.nn.CTCLoss())
