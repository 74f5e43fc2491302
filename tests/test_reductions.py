"""Every reduction that a loss offers is checked. Every kernel here that is wrong or limited has been planted so."""

import functools
import re

import pytest
import torch
import torchaudio
from torch.nn.functional import cross_entropy, ctc_loss

import lossprobe as lp
from lossprobe import cli

SEQUENCES = {"batch": range(1, 7), "classes": range(2, 9), "labels": range(5), "frames": range(1, 13)}
SMALL = {"ctc": SEQUENCES, "rnnt": SEQUENCES, "cross_entropy": {"rows": range(1, 9), "classes": range(2, 9)}}
LOSSES = {
    "ctc": ctc_loss,
    "rnnt": torchaudio.functional.rnnt_loss,
    "cross_entropy": lambda x, y, ignore_index, **more: cross_entropy(x, y, ignore_index=ignore_index, **more),
}


def kernel_of(op, change):
    """The standard loss, after which `change(loss, reduction, batch size)` has its say."""

    def kernel(*arguments, reduction="none"):
        return change(LOSSES[op](*arguments, reduction=reduction), reduction, len(arguments[1]))

    return kernel


def check(op, kernel, **supports):
    return lp.check(op, kernel, isolate=False, quick=True, supports=SMALL[op] | supports)


@pytest.mark.parametrize("op", LOSSES)
@pytest.mark.parametrize("faulty", ["mean", "sum"])
def test_a_fault_under_a_reduction_that_is_not_the_default_is_found(op, faulty):
    def doubled_gradient(loss, reduction, batch):
        return 2 * loss - loss.detach() if reduction == faulty else loss

    report = check(op, kernel_of(op, doubled_gradient))
    assert report.verdict == "FAILED" and f'reduction="{faulty}"' in report.headline
    assert check(op, kernel_of(op, doubled_gradient), reduction=sorted({"none", "mean", "sum"} - {faulty})).ok


@pytest.mark.parametrize("op", LOSSES)
@pytest.mark.parametrize("refuses", [lambda batch: True, lambda batch: batch > 1], ids=["always", "on a batch"])
def test_a_refused_reduction_is_a_limit_with_a_supports_line(op, refuses):
    def no_mean(loss, reduction, batch):
        assert not (reduction == "mean" and refuses(batch))
        return loss

    report = check(op, kernel_of(op, no_mean))
    assert report.verdict == "LIMITED" and 'refuses reduction="mean"' in report.headline
    (line,) = re.findall(r"supports=(\{.*?\})", str(report))
    assert eval(line)["reduction"] == ["none", "sum"] and check(op, kernel_of(op, no_mean), **eval(line)).ok


def test_a_kernel_whose_reductions_have_other_names_can_declare_none():
    def kernel(*arguments, reduction="batch"):
        return {"batch": ctc_loss(*arguments, reduction="none")}[reduction]

    assert '"reduction": []' in str(check("ctc", kernel)) and check("ctc", kernel, reduction=[]).ok


@pytest.mark.parametrize("switches", [lambda batch: batch == 1, lambda batch: batch > 5])
@pytest.mark.parametrize("asked", ["mean", None])
def test_what_a_loss_is_divided_by_may_not_depend_on_the_batch_size(switches, asked):
    def with_reduction(x, targets, frames, labels, blank, reduction="none"):
        losses = ctc_loss(x, targets, frames, labels, blank, reduction="none")
        if reduction == "mean":
            return (losses / (frames if switches(len(losses)) else labels.clamp(min=1))).mean()
        return losses.sum() if reduction == "sum" else losses

    def without(x, targets, frames, labels, blank):
        return ctc_loss(x, targets, frames, labels, blank, reduction="none") / (frames if switches(len(frames)) else 1)

    options = {"reduction": asked} if asked else {}
    report = lp.check("ctc", with_reduction if asked else without, isolate=False, quick=True, options=options)
    assert report.verdict == "FAILED"


def test_a_plain_mean_over_the_batch_is_a_convention_that_names_its_reduction():
    def kernel(*arguments, reduction="none"):
        losses = ctc_loss(*arguments, reduction="none")
        return {"none": torch.clone, "sum": torch.sum, "mean": torch.mean}[reduction](losses)

    report = check("ctc", kernel)
    assert report.ok and [each.summary for each in report.findings] == [
        'With reduction="mean", the loss is divided by the batch size.'
    ]


@pytest.mark.parametrize("typed", ["reduction=none,sum", "reduction=None", '{"reduction": ["none", "sum"]}'])
def test_the_command_reads_reductions(typed, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def loss(x, targets, frames, labels, blank, reduction='none'):\n"
        "    assert reduction != 'mean'\n"
        "    return torch.nn.functional.ctc_loss(x, targets, frames, labels, blank, reduction)\n"
    )
    assert cli.main(["check", "ctc", f"{tmp_path}/mine.py:loss", "--quick", "--supports", typed]) == 0


def test_an_unknown_reduction_is_an_error():
    with pytest.raises(ValueError, match="reduction must be one of mean, sum, none"):
        lp.check("ctc", "torch-cpu", supports={"reduction": "average"})
    with pytest.raises(ValueError, match="supports names 'reduction'"):
        lp.check("topk", "torch-cpu", supports={"reduction": "sum"})


@pytest.mark.whole
@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (lambda x, labels, blank: labels.max() > 255, "over 255 labels"),
        (lambda x, labels, blank: not x.is_contiguous(), "a contiguous copy"),
        (lambda x, labels, blank: blank != 0, "a blank other than class 0"),
    ],
)
def test_a_reduction_is_combined_with_sizes_views_and_settings(condition, words):
    def planted(x, targets, frames, labels, blank, reduction="mean"):
        loss = ctc_loss(x, targets, frames, labels, blank, reduction)
        return 2 * loss if reduction == "sum" and condition(x, labels, blank) else loss

    report = lp.check("ctc", planted, isolate=False)
    assert report.verdict == "FAILED" and 'reduction="sum"' in report.headline and words in report.findings[0].summary


def test_a_mean_may_not_divide_by_the_length_of_an_empty_target():
    def planted(x, targets, frames, labels, blank):
        return (ctc_loss(x, targets, frames, labels, blank, "none") / labels).mean()

    report = check("ctc", planted)
    assert report.verdict == "FAILED" and report.findings[0].cause == "empty-target"


@pytest.mark.whole
def test_the_gradient_of_a_reduced_loss_is_checked_on_a_batch_of_any_size():
    def planted(logits, targets, ignore_index):  # only inputs of four rows have this vocabulary
        loss = cross_entropy(logits, targets, ignore_index=ignore_index)
        return 2 * loss - loss.detach() if logits.shape[1] == 128256 else loss

    assert lp.check("cross_entropy", planted, isolate=False).verdict == "FAILED"


@pytest.mark.parametrize("total", [lambda labels: labels.sum().clamp(min=1), lambda labels: labels.clamp(min=1).sum()])
def test_a_mean_over_all_labels_is_right_with_empty_targets(total):
    def kernel(x, targets, frames, labels, blank):
        return ctc_loss(x, targets, frames, labels, blank, "sum") / total(labels)

    assert check("ctc", kernel).ok


def test_a_kernel_for_single_samples_may_not_start_dividing_at_some_size():
    def planted(x, targets, frames, labels, blank):
        return ctc_loss(x, targets, frames, labels, blank, "none") / (frames if x.shape[2] > 100 else 1)

    assert lp.check("ctc", planted, isolate=False, quick=True, supports={"batch": 1}).verdict == "FAILED"


def through_kwargs(kernel):
    return lambda *arguments, **options: kernel(*arguments, **options)


def none_by_default(kernel):
    return lambda *arguments, reduction=None: kernel(*arguments, reduction=reduction or "none")


def doubled_sum(loss, reduction, batch):
    return 2 * loss if reduction == "sum" else loss


@pytest.mark.parametrize("op", LOSSES)
@pytest.mark.parametrize("wrap", [through_kwargs, none_by_default])
@pytest.mark.parametrize("declared", [{}, {"reduction": "sum"}])
def test_a_reduction_is_checked_however_the_kernel_takes_it(op, wrap, declared):
    report = check(op, wrap(kernel_of(op, doubled_sum)), **declared)
    assert report.verdict == "FAILED" and 'reduction="sum"' in report.headline
    assert check(op, wrap(kernel_of(op, lambda loss, *_: loss)), **declared).ok


@pytest.mark.parametrize(
    "kernel",
    [
        lambda *arguments, **ignored: ctc_loss(*arguments),
        lambda *arguments, **options: ctc_loss(*arguments, reduction="none", **options),
    ],
    ids=["ignores it", "refuses it"],
)
def test_kwargs_promise_no_reduction_unless_supports_lists_it(kernel):
    assert check("ctc", kernel).ok
    assert check("ctc", kernel, reduction="sum").verdict == "FAILED"


def test_kwargs_that_act_on_one_reduction_may_not_ignore_another():
    def planted(*arguments, **options):
        return ctc_loss(*arguments, reduction="sum" if options.get("reduction") == "sum" else "none")

    assert 'reduction="mean"' in check("ctc", planted).findings[0].summary
    assert check("ctc", planted, reduction=["none", "sum"]).ok


@pytest.mark.parametrize("op", LOSSES)
def test_to_refuse_a_declared_reduction_is_a_failure(op):
    def no_mean(loss, reduction, batch):
        assert reduction != "mean"
        return loss

    report = check(op, kernel_of(op, no_mean), reduction=["mean", "sum", "none"])
    assert report.headline == 'FAILED: The kernel refuses reduction="mean", which `supports` includes.'


def test_a_limit_on_a_size_is_not_blamed_on_a_declared_reduction():
    def kernel(x, targets, frames, labels, blank, reduction="mean"):
        assert x.shape[2] <= 64
        return ctc_loss(x, targets, frames, labels, blank, reduction)

    report = lp.check("ctc", kernel, isolate=False, quick=True, supports={"reduction": ["sum", "none"]})
    assert report.verdict == "LIMITED" and "more than 64 classes" in report.headline


def test_a_kernel_without_the_argument_is_held_to_its_one_declared_reduction():
    assert check("ctc", torch.nn.CTCLoss(reduction="sum"), reduction="sum").ok
    assert check("ctc", torch.nn.CTCLoss(reduction="sum"), reduction="mean").verdict == "FAILED"
    with pytest.raises(ValueError, match="takes no such argument"):
        check("ctc", torch.nn.CTCLoss(reduction="sum"), reduction=["sum", "mean"])


def test_a_declared_reduction_is_checked_beside_the_one_that_is_set():
    kernel = functools.partial(kernel_of("ctc", doubled_sum), reduction="mean")
    report = check("ctc", kernel)
    assert report.ok and any("any reduction but" in each for each in report.not_covered)
    assert check("ctc", kernel, reduction="sum").verdict == "FAILED"


@pytest.mark.parametrize("op", LOSSES)
def test_your_batch_runs_under_each_declared_reduction(op):
    def on_batch(change, **supports):
        return lp.check(op, kernel_of(op, change), isolate=False, cases=getattr(lp, op).generate(), supports=supports)

    report = on_batch(doubled_sum, reduction=["mean", "sum"])
    assert report.verdict == "FAILED" and 'your batch with reduction="sum"' in str(report)
    assert on_batch(lambda loss, *_: loss, reduction=["mean", "sum", "none"]).ok
    report = on_batch(doubled_sum)
    assert report.ok and "ran only with the kernel's default reduction" in " ".join(report.notes)


def mean_for_a_sum(loss, reduction, batch):
    return loss / batch if reduction == "sum" else loss


@pytest.mark.parametrize("op", LOSSES)
@pytest.mark.parametrize("wrap", [lambda kernel: kernel, through_kwargs])
def test_a_partial_is_held_to_the_reduction_that_it_binds(op, wrap):
    planted = functools.partial(wrap(kernel_of(op, mean_for_a_sum)), reduction="sum")
    assert check(op, planted).verdict == "FAILED"
    assert lp.run(getattr(lp, op).generate(), planted, isolate=False).verdict == "wrong"
    assert check(op, functools.partial(wrap(kernel_of(op, lambda loss, *_: loss)), reduction="sum")).ok


@pytest.mark.parametrize("kept", ["sum", "none"])
def test_a_module_that_does_not_give_the_reduction_that_it_keeps_gets_a_question(kept):
    class Averaging(torch.nn.CTCLoss):
        def forward(self, log_probs, targets, input_lengths, target_lengths):
            return super().forward(log_probs, targets, input_lengths, target_lengths).sum() / len(targets)

    report = check("ctc", Averaging(reduction=kept))
    assert report.verdict == "NOT CHECKED" and f'has reduction="{kept}"' in report.headline
    meant, unmeant = map(eval, re.findall(r"supports=(\{.*?\})", str(report)))
    assert check("ctc", Averaging(reduction=kept), **meant).ok
    assert check("ctc", Averaging(reduction=kept), **unmeant).verdict == "FAILED"
    assert check("ctc", torch.nn.CTCLoss(reduction=kept)).ok
