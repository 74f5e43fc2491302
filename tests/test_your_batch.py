"""A user's batch keeps its strides and its meaning, is asked about where it is ambiguous, and is never shared unasked.

Every kernel here that is wrong has been planted so.
"""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
import torchaudio
from kernels import ctc, topk

import lossprobe as lp


def seeded(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def as_if_contiguous(x):
    """What a kernel reads if it takes the data pointer and ignores the strides."""
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def ignores_strides(gating, k, renormalize):
    return topk(as_if_contiguous(gating), k, renormalize)


# Strides

VIEW = torch.tensor([[0.0, 2, 9], [0, 2, 0]])[:, :2]


def from_torch_file(folder):
    torch.save({"router_logits": VIEW, "k": 1, "renormalize": False}, folder / "batch.pt")
    return lp.load(folder / "batch.pt", "topk")


def from_our_file(folder):
    lp.save(lp.topk.Case(VIEW, 1), folder / "case.npz")
    return lp.load(folder / "case.npz")


@pytest.mark.parametrize(
    "make", [lambda _: lp.topk.Case(VIEW, 1), lambda _: lp.topk.Case(VIEW.numpy(), 1), from_torch_file, from_our_file]
)
def test_a_view_reaches_the_kernel_however_it_was_given(make, tmp_path):
    table = lp.compare(make(tmp_path), [ignores_strides, topk], isolate=False)
    assert list(table.verdict) == ["wrong", "match"] and "on a contiguous copy, the verdict is match" in table.detail[0]


@pytest.mark.whole
def test_a_check_names_the_strides_of_a_batch_and_its_script_has_them(tmp_path):
    case = lp.topk.Case(VIEW, 1)
    assert lp.reference(case).ids.tolist() == [[1], [1]]
    report = lp.check("topk", ignores_strides, cases=case)
    assert report.headline.startswith("FAILED") and [each.cause for each in report.findings] == ["strides"]
    (finding,) = json.loads((report.save(tmp_path) / "findings.json").read_text())["findings"]
    assert finding["confirmed"]


LOG_PROBS = seeded(3, 9, 12).log_softmax(2)
LABELS = torch.tensor([[1, 2, 9], [3, 1, 9], [2, 2, 9]])


@pytest.mark.parametrize(
    "scores",
    [
        LOG_PROBS.transpose(0, 1),
        seeded(9, 3, 20).bfloat16()[..., 3:15],
        seeded(10, 3, 12)[1:],
        LOG_PROBS[0, :, None].expand(9, 3, 12),
    ],
    ids=["transposed", "sliced", "at an offset", "expanded"],
)
def test_every_tensor_keeps_its_strides_and_gets_its_gradient(scores):
    given, seen = [scores, LABELS[:, :2], torch.tensor(9).expand(3), torch.tensor([2, 2, 2])], []

    def kernel(x, *rest):
        seen.extend([x, *rest[:3]])
        return ctc(x.float(), *rest)

    assert lp.run(lp.ctc.Case(*given), kernel, isolate=False).verdict == "match"
    assert [(x.stride(), x.storage_offset()) for x in seen] == [(x.stride(), x.storage_offset()) for x in given]


@pytest.mark.parametrize("layout", ["batch-first", "time-first"])
@pytest.mark.parametrize("wider", [False, True])
def test_a_loaded_batch_is_a_view_only_if_it_was_one(layout, wider):
    scores, seen = LOG_PROBS.repeat(1, 1, 2)[..., :12] if wider else LOG_PROBS, []

    def kernel(x, *rest):
        seen.append(x.transpose(0, 1) if layout == "time-first" and wider else x)
        return ctc(x if layout == "time-first" else x.transpose(0, 1), *rest)

    case = lp.load({"log_probs": scores, "labels": LABELS, "blank": 0}, "ctc")
    assert lp.run(case, lp.adapt("ctc", kernel, layout=layout), isolate=False).verdict == "match"
    assert seen[0].stride() == scores.stride() if wider else seen[0].is_contiguous()


def test_a_kernel_may_refuse_the_strides_of_a_batch():
    case = lp.rnnt.Case(seeded(5, 2, 3, 6).transpose(0, 1), LABELS[:2, :2].int(), [5, 5], [2, 2])
    trial = lp.run(case, "torchaudio-cpu")
    assert trial.verdict == "match" and "contiguous copy" in trial.detail
    report = lp.check("rnnt", torchaudio.functional.rnnt_loss, cases=case)
    assert report.ok and "refuses your batch as given" in report.headline


def test_watch_saves_the_strides_that_the_loss_got(tmp_path):
    with lp.watch(tmp_path) as watcher:
        torch.nn.functional.ctc_loss(LOG_PROBS.transpose(0, 1), LABELS, [9, 9, 2], [3, 3, 3])
    seen = []
    lp.run(lp.load(watcher.saved[0]), lambda x, *_: seen.append(x.stride()), isolate=False)
    assert seen[0] == LOG_PROBS.transpose(0, 1).stride()


# Meaning


def test_a_batch_of_logits_means_the_same_everywhere(tmp_path):
    logits = (3 * seeded(3, 9, 12)).transpose(0, 1).requires_grad_()
    true = ctc(logits.log_softmax(2), LABELS, [9] * 3, [3] * 3, 0)
    lp.save(lp.load({"logits": logits.transpose(0, 1), "labels": LABELS, "blank": 0}, "ctc"), tmp_path / "case.npz")
    case = lp.load(tmp_path / "case.npz")

    exact = lp.reference(case)
    np.testing.assert_allclose(exact.loss, true.detach(), rtol=1e-5)
    np.testing.assert_allclose(exact.grad, torch.autograd.grad(true.sum(), logits)[0], atol=1e-4)
    assert exact.grad_budget.shape == exact.grad.shape and not lp.diagnose(case)
    kernels = {
        "torch": "torch-cpu",
        "on logits": lambda logits, *rest: ctc(logits.log_softmax(2), *rest),
        "forgets its softmax": lambda logits, *rest: ctc(logits, *rest),
    }
    table = lp.compare(case, kernels, isolate=False)
    assert list(table.verdict) == ["match", "match", "wrong"]
    assert list(table.loss_sum[:2]) == pytest.approx([true.sum().item()] * 2, rel=1e-5)
    assert lp.check("ctc", "torch-cpu", cases=case).ok


TRANSDUCER = {"logits": seeded(2, 5, 3, 6), "targets": [[1, 2], [3, 1]]}


def test_a_transducers_batch_is_asked_for_its_blank():
    with pytest.raises(ValueError, match="no blank.*torchaudio.*--set blank=-1"):
        lp.load(TRANSDUCER, "rnnt")
    assert lp.load(TRANSDUCER, "rnnt", blank=-1).blank == lp.load(TRANSDUCER, "rnnt", supports={"blank": -1}).blank == 5


@pytest.mark.parametrize(
    ("op", "batch", "said"),
    [
        ("ctc", {"log_probs": LOG_PROBS, "labels": LABELS}, "blank = 0 was assumed"),
        ("topk", {"gating": seeded(4, 8), "k": 2}, "renormalize = False was assumed"),
    ],
)
def test_a_default_that_was_assumed_and_an_entry_that_was_not_read_are_said(op, batch, said):
    case = lp.load(batch | {"step": 7}, op)
    assert said in lp.run(case, "torch-cpu").detail
    report = str(lp.check(op, "torch-cpu", cases=case, isolate=False))
    assert said in report and "were not read: step" in report


@pytest.mark.parametrize("kind", [np.float32, bool])
@pytest.mark.parametrize(("counts", "width"), [([2, 1, 3], 3), ([2, 0, 2], 2), ([1, 1, 0], 1)])
def test_optaxs_paddings_are_lengths(counts, width, kind):
    batch = {
        "logits": LOG_PROBS.numpy(),
        "logit_paddings": (np.arange(9) >= np.array([[9], [7], [8]])).astype(kind),
        "labels": LABELS.numpy()[:, :width],
        "label_paddings": (np.arange(width) >= np.array(counts)[:, None]).astype(kind),
    }
    case = lp.load(batch, "ctc")
    assert (case.input_lengths.tolist(), case.target_lengths.tolist()) == ([9, 7, 8], counts)


ROUTER = {"router_logits": seeded(4, 8), "top_k": 2}


def test_a_routers_norm_topk_is_read():
    assert lp.load(ROUTER | {"norm_topk": True}, "topk").renormalize


@pytest.mark.parametrize(
    ("op", "entry", "answer"),
    [
        ("topk", {"do_norm": 1}, {"keys": {"renormalize": "do_norm"}}),
        ("topk", {"sum_to_one": torch.tensor(True)}, {"renormalize": True}),
        ("topk", {"router_activation": "sigmoid"}, {"keys": {"scoring": "router_activation"}}),
        ("topk", {"use_sigmoid": True, "renormalize": True}, {"scoring": "sigmoid"}),
        ("topk", {"gate_bias": seeded(8)}, {"bias": None}),
        ("topk", {"moe_groups": 2}, {"groups": None}),
        ("topk", {"weight_scale": 2.5}, {"keys": {"scale": "weight_scale"}}),
        ("topk", {"scale": 65536.0}, {"scale": None}),
        ("topk", {"logit_cap": 30.0}, {"keys": {"softcap": "logit_cap"}}),
        ("rnnt", {"fast_emit_weight": 0.01}, {"keys": {"fastemit_lambda": "fast_emit_weight"}}),
        ("rnnt", {"clamp_value": 0.1}, {"clamp": None}),
        ("rnnt", {"is_padded": torch.tensor([[0.0] * 5, [0, 0, 0, 1, 1]])}, {"keys": {"logit_lengths": "is_padded"}}),
    ],
)
def test_an_entry_that_could_be_an_argument_is_asked_about(op, entry, answer):
    batch = (ROUTER if op == "topk" else TRANSDUCER | {"blank": 0}) | entry
    with pytest.raises(ValueError, match=next(iter(entry))):
        lp.load(batch, op)
    assert lp.load(batch, op, **answer).op == op


@pytest.mark.parametrize("switch", [{"topk_method": "greedy"}, {"use_grouped_topk": False}])
def test_groups_that_a_batch_switches_off_are_not_applied(switch):
    grouped = ROUTER | {"n_group": 4, "topk_group": 2, "renormalize": False}
    assert (lp.load(grouped, "topk").groups, lp.load(grouped | switch, "topk").groups) == (4, 1)


def test_a_batch_that_contradicts_its_reading_is_not_loaded():
    with pytest.raises(ValueError, match="transpose"):
        lp.load(ROUTER | {"num_experts": 4}, "topk")
    with pytest.raises(ValueError, match="boundary.*--set logit_lengths"):
        lp.load(TRANSDUCER | {"blank": 0, "boundary": torch.tensor([[0, 0, 2, 5], [0, 0, 1, 3]])}, "rnnt")


def test_entries_that_can_be_no_setting_are_not_asked_about():
    spare = {"step": 7, "lr": 0.1, "loss_scale": 1024.0, "scaler": {"scale": 65536.0}, "capacity_factor": 1.25}
    case = lp.load(ROUTER | spare | {"renormalize": True, "training": True, "grad_norm": 3.2}, "topk")
    assert (case.scale, case.softcap, case.renormalize) == (1, 0, True)


def test_a_bias_that_supports_needs_is_never_made_up():
    supports = {"scoring": "sigmoid", "bias": True}
    with pytest.raises(ValueError, match="needs a bias"):
        lp.load(ROUTER, "topk", supports=supports)
    report = lp.check("topk", "torch-cpu", cases=lp.load(ROUTER, "topk"), supports=supports)
    assert report.headline.startswith("NOT CHECKED") and "holds no bias" in report.headline and not report.ok


# What is shared

KERNELS = """
import torch

def on_a_rare_label(x, targets, frames, labels, blank):
    loss = torch.nn.functional.ctc_loss(x, targets, frames, labels, blank, reduction="none")
    return loss * (1 + (targets == 7171).any(1))

def quotes_its_input(x, targets, frames, labels, blank):
    assert not (targets == 7171).any(), f"cannot align {targets.tolist()}"
    return torch.nn.functional.ctc_loss(x, targets, frames, labels, blank, reduction="none")

def with_a_token(gating, k, renormalize, token, headers, scale_by=1):
    assert token.startswith("hf_") and list(headers.values()) == [b"hf_" + b"bytes_secret"] and scale_by == 1
    if len(gating) == 2:
        raise PermissionError(f"{token!r} has expired, as have all that end in {token[-9:]}")
    return gating.softmax(1).topk(k)
"""


def shared_text(folder):
    """All that is in the zip, and in the files beside it that are no case."""
    with zipfile.ZipFile(folder / "report.zip") as archive:
        inside = [archive.read(name).decode("latin-1") for name in archive.namelist()]
    return "\n".join(inside + [path.read_text() for path in folder.iterdir() if path.suffix not in (".npz", ".zip")])


@pytest.fixture
def private(tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    return lp.ctc.Case(seeded(37, 2, 7200).log_softmax(2), [[4242, 7171, 5353], [6464, 1, 0]], [37, 29], [3, 2])


@pytest.mark.whole
def test_a_fault_that_only_the_users_batch_shows_is_saved_beside_the_zip(private, tmp_path):
    report = lp.check("ctc", f"{tmp_path}/mine.py:on_a_rare_label", cases=private)
    folder = report.save(tmp_path / "report")
    (finding,) = json.loads((folder / "findings.json").read_text())["findings"]
    text, losses = shared_text(folder), [*lp.reference(private).loss, *lp.reference(report.findings[0].case).loss]

    assert f"{losses[0]:.4f}"[:-2] in str(report) and "[37, 29]" in str(report)
    assert not [each for each in ("7171", "4242", "[37, 29]", *(f"{loss:.4f}"[:-2] for loss in losses)) if each in text]
    assert "image/png" not in text and "attach it too" in (folder / "issue.md").read_text()
    with zipfile.ZipFile(folder / "report.zip") as archive:
        assert not [name for name in archive.namelist() if name.endswith(".npz")]
    assert finding["confirmed"] and 7171 in lp.load(folder / finding["case"]).targets
    assert not list(report.save(folder).glob("*.bak"))


def test_a_weight_that_an_epsilon_may_lower_is_not_spelt_out_either(tmp_path):
    def planted(gating, k, renormalize):
        weights, ids = gating.detach().sigmoid().topk(k)
        return weights / weights.sum(1, keepdim=True), ids

    case = lp.topk.Case(torch.tensor([[-120.0, -121.5, -125, -130]]), 2, True, scoring="sigmoid")
    script = next(lp.check("topk", planted, cases=case, isolate=False).save(tmp_path).glob("repro_1_*")).read_text()
    assert "<= saved['expected'][0]" in script and "<= 0." not in script and "<= 1.0" not in script


def test_an_error_that_quotes_the_batch_is_shared_without_its_numbers(private, tmp_path):
    report = lp.check("ctc", f"{tmp_path}/mine.py:quotes_its_input", cases=private)
    text = shared_text(report.save(tmp_path / "report"))
    assert "4242" in str(report) and "cannot align" in text and "4242" not in text
    assert "4242" not in report.for_sharing().probes.to_csv()


def test_a_generated_case_is_nobodys_data(tmp_path):
    def planted(gating, *rest):
        return topk(gating * (2 if gating.shape == (5, 77) else 1), *rest)

    report = lp.check("topk", planted, cases=lp.topk.generate(5, 77), isolate=False)
    with zipfile.ZipFile(report.save(tmp_path) / "report.zip") as archive:
        assert [name for name in archive.namelist() if name.endswith(".npz")]


def test_the_integer_types_of_the_probes_are_not_said_to_be_those_of_your_batch():
    case = lp.ctc.Case(
        torch.randn(6, 1, 4).log_softmax(2), torch.tensor([[1, 2]]), torch.tensor([6]), torch.tensor([2])
    )
    report = str(lp.check("ctc", torch.nn.CTCLoss(), cases=case, isolate=False))
    assert "int32 integers (in the generated inputs)" in report and "the kernel got int64 integers" in report


@pytest.mark.whole
def test_text_options_reach_no_file_and_the_script_reads_them_from_variables(tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    options = {"token": "hf_text_secret", "headers": {"key_secret": b"hf_bytes_secret"}, "scale_by": 1}
    report = lp.check("topk", f"{tmp_path}/mine.py:with_a_token", options=options, supports={"experts": 8, "k": 2})
    folder = report.save(tmp_path / "report")
    text = shared_text(folder)
    assert "_secret" not in text.replace("bytes_secret", "") and "hf_bytes" not in text
    assert "scale_by=1" in text and "has expired" in text

    (finding,) = json.loads((folder / "findings.json").read_text())["findings"]
    variables = {"KERNEL_TOKEN": "hf_", "KERNEL_HEADERS": "any", "KERNEL_HEADERS_TOO": "b'hf_bytes_secret'"}
    done = subprocess.run([sys.executable, folder / finding["script"]], env=os.environ | variables, capture_output=True)
    assert finding["confirmed"] and b"AssertionError: observed" in done.stderr
