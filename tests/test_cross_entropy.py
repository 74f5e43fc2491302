"""Cross-entropy kernels as people write them, their batches, and the faults that are planted in the zoo."""

import json
import math
import re
from functools import partial

import bench
import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import lossprobe as lp
from benchmarks.zoo import cross_entropy as zoo
from lossprobe import cli
from lossprobe.shipped import ROOT

Case, generate = lp.cross_entropy.Case, lp.cross_entropy.generate
quick = partial(bench.quick, "cross_entropy")
PLANTED = f"{ROOT}/examples/planted.py:planted_cross_entropy"


def log_probs(logits, index):
    return logits.log_softmax(-1).gather(-1, index[..., None])[..., 0]


def in_sequences(logits, labels, ignore_index=-100):
    return cross_entropy(logits.transpose(1, 2), labels, ignore_index=ignore_index, reduction="none")


def with_z_losses(logits, labels, precomputed_lse=None, lse_square_scale=0.0, ignore_index=-100):
    return zoo.every_variant(logits, labels, ignore_index, z_loss=lse_square_scale), logits.detach().logsumexp(1)


def smooths_the_others(logits, target, label_smoothing):
    _, _, classes = logits.shape
    smoothing = label_smoothing * classes / (classes - 1)
    return -(1 - smoothing) * log_probs(logits, target) - smoothing * logits.log_softmax(2).mean(2)


class Fused(torch.autograd.Function):
    """Its `apply` takes no keywords, a cap of 0 would divide by it, and the gradient overwrites the logits."""

    @staticmethod
    def forward(ctx, _input, target, weight, ignore_index=-100, label_smoothing=0.0, softcap=None):
        with torch.enable_grad():
            leaf = _input.detach().clone().requires_grad_()
            capped = leaf if softcap is None else softcap * (leaf / softcap).tanh()
            loss = zoo.every_variant(capped, target, ignore_index, label_smoothing, weight)
            ctx.grad = _input.data.copy_(torch.autograd.grad(loss.sum(), leaf)[0])
        return loss.detach(), None

    @staticmethod
    def backward(ctx, upstream, _):
        return ctx.grad * upstream[:, None], *[None] * 5


@pytest.mark.parametrize(
    ("kernel", "supports", "words"),
    [
        (torch.nn.CrossEntropyLoss(), None, "always uses ignore_index = -100"),
        (torch.nn.CrossEntropyLoss(ignore_index=0, label_smoothing=0.1), None, "judged with label_smoothing = 0.1"),
        (cross_entropy, {"weight": [False, True], "label_smoothing": [0, 0.1]}, "divided by the"),
        (lambda x, y: cross_entropy(x, y, ignore_index=-1), None, "always uses ignore_index = -1"),
        (log_probs, None, "but only as a log-probability, since it returns minus the loss"),
        (in_sequences, None, "logits of shape [batch, time, classes]"),
        (with_z_losses, {"z_loss": 1e-4}, "It returns (loss, something else)"),
        (smooths_the_others, {"label_smoothing": 0.1}, "over the other classes only"),
        (Fused.apply, {"softcap": [0, 30], "weight": [False, True]}, "The kernel writes over its logits"),
    ],
)
def test_a_usual_kernel_is_taken_as_it_is_and_the_report_says_how(kernel, supports, words, tmp_path):
    report = quick(kernel, supports=supports)
    assert report.ok and words in str(report)
    for line in re.findall(r"lp\.adapt\(.*\)", str(report)):
        assert quick(eval(line), supports=supports).ok


@pytest.mark.parametrize(
    ("disguise", "keywords"),
    [
        (lambda kernel: lambda x, y, ignore: -kernel(x, y, ignore), {"output": "log-prob"}),
        (
            lambda kernel: lambda x, y, i: kernel(x.flatten(0, 1), y.flatten(), i).view(y.shape),
            {"layout": "batch-first"},
        ),
    ],
)
def test_another_signature_hides_no_fault_and_its_script_passes_once_that_is_mended(disguise, keywords):
    report = quick(disguise(zoo.shortcut_for_ones))
    assert bench.causes(report) == ["upstream-gradient"]
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], disguise(zoo.shortcut_for_ones))
    bench.run_script(report, report.findings[0], disguise(zoo.tiled))
    adapted = lp.adapt("cross_entropy", disguise(zoo.tiled), **keywords)
    logits, targets = torch.randn(6, 5), torch.arange(6) % 5
    torch.testing.assert_close(adapted(logits, targets, -100), cross_entropy(logits, targets, reduction="none"))


@pytest.mark.parametrize(
    ("kernel", "meant"),
    [
        (lambda x, y: -log_probs(x, y % x.shape[1]), {"ignore_index": None}),
        (lambda x, y: cross_entropy(x, y, label_smoothing=0.15), {"label_smoothing": 0.15}),
        (lambda x, y: cross_entropy(x / 0.8, y), {"logit_scale": 1.25}),
        (partial(lambda cap, *rest: zoo.every_variant(*rest, softcap=cap), 50), {"softcap": 50}),
    ],
)
def test_a_setting_that_nobody_named_gets_a_line_for_either_reading(kernel, meant):
    report = quick(kernel)
    as_meant, as_a_fault = bench.supports_lines(report)
    assert report.verdict == "NOT CHECKED" and as_meant == meant
    assert quick(kernel, supports=as_meant).ok and quick(kernel, supports=as_a_fault).verdict == "FAILED"


def test_a_wrong_mean_is_not_excused_as_a_kernel_without_ignore_index():
    assert bench.causes(quick(lambda x, y: cross_entropy(x, y, reduction="none").mean())) == ["ignore-index"]


def test_a_sum_does_not_pass_for_a_mean():
    def planted(logits, targets, ignore_index, reduction="none"):
        return cross_entropy(logits, targets, ignore_index=ignore_index, reduction=reduction.replace("mean", "sum"))

    assert bench.causes(quick(planted)) == ["reduction"]
    assert quick(planted, options={"reduction": "sum"}).ok and quick(partial(planted, reduction="none")).ok


def test_to_overwrite_the_targets_is_still_a_fault():
    def planted(logits, targets, ignore_index):
        loss = zoo.tiled(logits, targets, ignore_index)
        targets.clamp_(min=0)
        return loss

    assert bench.causes(quick(planted)) == ["mutates-input"]


def test_the_scripts_of_an_autograd_function_fail_as_its_findings_did():
    class Planted(Fused):
        @staticmethod
        def forward(ctx, _input, target, weight, ignore_index=-100):
            return Fused.forward(ctx, _input, target, weight, ignore_index)[0], None, None

        @staticmethod
        def backward(ctx, *upstream):
            return ctx.grad, None, None, None

    report = quick(Planted.apply)
    assert [each.cause for each in report.findings] == ["upstream-gradient", "mutates-input"]
    for finding, words in zip(report.findings, ("observed", "overwritten")):
        with pytest.raises(AssertionError, match=words):
            bench.run_script(report, finding, Planted.apply)


def test_a_loss_that_is_checked_as_a_router_is_sent_to_its_own_operation():
    assert 'set `op` to "cross_entropy"' in bench.quick("topk", torch.nn.CrossEntropyLoss()).headline


@pytest.mark.whole
def test_a_script_is_confirmed_beside_a_process_group_and_the_interpreter_is_named(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "planted.py").write_text(
        "import os; os.environ['TRITON_INTERPRET'] = '1'\n"
        "import torch, triton\n"
        "torch.distributed.init_process_group('gloo', store=torch.distributed.HashStore(), rank=0, world_size=1)\n"
        "def loss(logits, targets, ignore_index):\n"
        "    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction='none').mean()\n"
    )
    report = lp.check("cross_entropy", f"{tmp_path}/planted.py:loss", dtype="bfloat16", cases=[])
    assert "Triton's interpreter is on" in report.headline
    assert json.loads((report.save(tmp_path / "out") / "findings.json").read_text())["findings"][0]["confirmed"]


def test_only_what_torch_gets_wrong_is_a_hazard():
    report = lp.check("cross_entropy", "torch-cpu", quick=True, strict=True, isolate=False)
    failed = report.probes.verdict == "wrong"
    assert failed.any() and failed.equals(report.probes.group.str.startswith("hazard"))


@pytest.mark.whole
@pytest.mark.parametrize("entry", [*zoo.HONEST, *zoo.PLANTED], ids=lambda entry: entry.name)
def test_the_zoo(entry):
    """Only a whole check reaches the size of a tile."""
    is_whole = any(word in entry.name for word in ("tile", "padding", "accumulator"))
    report = quick(entry.kernel, dtype=entry.dtype, supports=entry.supports, quick=not is_whole)
    assert report.ok == (entry.cause is None)
    if entry.cause:
        finding = next(each for each in report.findings if each.cause == entry.cause and each.verdict == "wrong")
        with pytest.raises(AssertionError, match="observed"):
            bench.run_script(report, finding, entry.kernel)
        if finding._trial.parts["loss"].observed.ndim:
            bench.run_script(report, finding, zoo.every_variant)


@pytest.mark.parametrize("target", [5, -1, 255])
def test_a_target_out_of_range_gets_a_clear_message(target):
    with pytest.raises(ValueError, match=f"the target {target} of row 1 is out of range for 5 classes.*ignore_index"):
        lp.load({"logits": torch.zeros(2, 5), "labels": torch.tensor([0, target])}, "cross_entropy")
    assert lp.reference(Case(torch.zeros(2, 5), [0, target], target)).loss[1] == 0


@pytest.mark.parametrize("bad", [{"label_smoothing": 2}, {"logit_scale": 0}, {"z_loss": -1}, {"weight": [1, -1]}])
def test_a_setting_out_of_range_is_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Case([[0.0, 1.0]], [0], **bad)


def test_a_batch_of_sequences_is_read_saved_and_checked(tmp_path):
    logits, labels = torch.randn(2, 3, 7).bfloat16(), torch.tensor([[0, 1, 2], [3, 4, 6]])
    batch = {"shift_logits": logits, "shift_labels": labels, "padding_idx": 0, "lse_square_scale": 1e-4}
    case = lp.load(batch | {"class_weights": torch.rand(7)}, "cross_entropy")
    assert (case.logits.shape, case.dtype, case.ignore_index, case.z_loss) == ((6, 7), "bfloat16", 0, 1e-4)
    classes_first = lp.load(batch | {"shift_logits": logits.transpose(1, 2)}, "cross_entropy", layout="time-last")
    np.testing.assert_array_equal(classes_first.logits, Case(logits.tolist(), labels.tolist()).logits)
    lp.save(case, tmp_path / "case.npz")
    np.testing.assert_array_equal(lp.reference(lp.load(tmp_path / "case.npz")).grad, lp.reference(case).grad)
    assert quick(zoo.every_variant, cases=case).ok
    with pytest.raises(ValueError, match=r"need targets of shape \[2, 3\], not \[2, 2\]"):
        Case(logits, labels[:, 1:])
    assert Case(logits.flatten(0, 1), labels).targets.tolist() == labels.flatten().tolist()
    with pytest.raises(ValueError, match="not one-hot"):
        Case(torch.zeros(3, 3), torch.eye(3))
    with pytest.raises(ValueError, match="time and classes cannot be told apart"):
        lp.load({"logits": torch.zeros(2, 3, 3), "labels": labels % 3}, "cross_entropy")
    with pytest.raises(ValueError, match="no ignore_index, unless that is pad_token_id"):
        lp.load({"logits": logits, "labels": labels, "pad_token_id": 0}, "cross_entropy")


def test_class_weights_without_a_dtype_suit_torch():
    def kernel(logits, targets, weight):
        return cross_entropy(logits, targets, weight, reduction="none")

    for dtype in ("float32", "float64"):
        case = Case([[0.0, 1.0]], [0], weight=[0.3, 2], dtype=dtype)
        assert lp.run(case, kernel, isolate=False).verdict == "match"


def test_the_twin_shows_what_an_untrained_batch_hides():
    report = quick(zoo.rounded_before_subtracting, cases=generate(4, 500, dtype="bfloat16"))
    assert report.verdict == "FAILED" and "only on a copy of your batch" in str(report).splitlines()[1]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case([[0, 1], [math.nan, 0]], [0, 1]), "Row 1 already holds NaN"),
        (Case([[0, 1], [math.nan, 0]], [0, -100]), "Row 1 is ignored, but holds NaN"),
        (Case([[-math.inf, 1]], [0]), "The target of row 0 is masked"),
        (Case([[-math.inf, 1]], [1], label_smoothing=0.1), "label smoothing gives that class a share"),
        (Case([[0, 2]], [-100]), "Every row is ignored"),
        (Case(9 * np.eye(100)[1:], range(99)), "seem unshifted"),
        (Case([[0.25, 0.75]], [0]), "are probabilities"),
    ],
)
def test_diagnose_names_what_is_amiss(case, words):
    (said,) = lp.diagnose(case)
    assert words in said and lp.diagnose(generate(ignored=0.5)) == lp.diagnose(Case([[-math.inf, 1]], [1])) == []


@pytest.mark.whole
@pytest.mark.parametrize("backend", ["optax", "liger-interpreted"])
def test_the_libraries_are_right_on_plain_input(backend, needs):
    needs("cross_entropy", backend)
    cases = [generate(5, 37, ignored=0.4), generate(5, 37, label_smoothing=0.1, weight=True, z_loss=1e-4)]
    table = lp.compare(cases, backend)
    assert table.verdict.tolist() == (["match", "not-run"] if backend == "optax" else ["convention"] * 2)
    assert re.match(r"\d", table.version[0])


@pytest.mark.whole
def test_the_command_compares_two_kernels_on_a_page(tmp_path, capsys):
    assert (
        cli.main(["compare", "cross_entropy", PLANTED, "torch-cpu", "--quick", "--json", "--out", str(tmp_path)]) == 1
    )
    headline = json.loads(capsys.readouterr().out)["headline"]
    assert "`torch-cpu` is right" in headline and "right at 1,024 classes and wrong at 1,025" in headline
    (findings,) = tmp_path.rglob("findings.json")
    assert json.loads(findings.read_text())["findings"][0]["confirmed"]


@pytest.mark.whole
def test_notebook_06_checks_one(tmp_path):
    assert cli.main(["report", "06_your_kernel", "-p", "op", "cross_entropy", "--out", str(tmp_path)]) == 0
    headline = json.loads((tmp_path / "index.json").read_text())["06_your_kernel"]["headline"]
    assert "planted fault" in headline and "right at 1,024 classes and wrong at 1,025" in headline


@pytest.mark.parametrize("rows", [range(1, 9), 2, 3])
def test_a_kernel_that_sums_is_not_read_as_a_mean_when_every_row_is_ignored(rows):
    def total(logits, targets, ignore_index):
        return cross_entropy(logits, targets, ignore_index=ignore_index, reduction="sum")

    def mean(logits, targets, ignore_index):
        return cross_entropy(logits, targets, ignore_index=ignore_index)

    def planted(logits, targets, ignore_index):
        return total(logits, targets, ignore_index) + (0 if (targets != ignore_index).any() else torch.nan)

    small = {"isolate": False, "supports": {"rows": rows, "classes": range(2, 9)}}
    verdicts = [lp.check("cross_entropy", kernel, **small).verdict for kernel in (total, mean, planted)]
    assert verdicts == ["OK", "OK", "FAILED"]
