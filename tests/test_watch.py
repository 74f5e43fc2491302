"""`watch` around unchanged training code."""

import gc
import re
import shlex
import subprocess
import sys
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import ctc_loss  # before any watch begins
from torch.utils.checkpoint import checkpoint

import lossprobe as lp
from lossprobe import cli
from lossprobe.watching import taps
from lossprobe.watching.watcher import KEPT

LOGITS = torch.randn(6, 2, 5, generator=torch.Generator().manual_seed(0))
TARGETS = torch.tensor([[1, 2, 0, 0], [3, 3, 4, 0]])
IN_PADDING = LOGITS.clone()
IN_PADDING[5, 0] = -torch.inf


def step(log_probs=None, frames=(6, 6), targets=TARGETS, scale=1.0, **options):
    x = (LOGITS.log_softmax(2) if log_probs is None else log_probs).clone().requires_grad_()
    loss = ctc_loss(x, targets, torch.tensor(frames), torch.tensor([2, 3]), **options)
    (scale * loss.sum()).backward()
    return loss.detach(), x.grad


def masked(*classes):
    return LOGITS.index_fill(2, torch.tensor(classes), -torch.inf).log_softmax(2)


BAD = {
    "the loss is inf.*too few frames": {"frames": (6, 3)},
    "the loss is nan.*earlier step": {"log_probs": LOGITS * torch.nan, "reduction": "none"},
    "the loss is negative.*look like logits": {"log_probs": LOGITS + 2, "reduction": "sum"},
    "its gradient is not.*holds -inf": {"log_probs": masked(4), "targets": TARGETS % 4 + (TARGETS == 4)},
    "its scores hold NaN.*padding of sample 0": {"log_probs": IN_PADDING.log_softmax(2), "frames": (5, 6)},
    "zero_infinity hides.*too few frames.*never learnt": {"frames": (6, 3), "zero_infinity": True},
    "zero_infinity hides.*masked out": {"log_probs": masked(4), "zero_infinity": True},
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_call_is_saved_exactly_explained_and_not_changed(words, tmp_path, capsys):
    unwatched, state, original = step(**BAD[words]), torch.get_rng_state(), torch.ctc_loss
    with lp.watch(tmp_path / "new" / "folder") as watcher:
        step()
        watched = step(**BAD[words])
        step()
    torch.testing.assert_close(watched, unwatched, rtol=0, atol=0, equal_nan=True)
    assert torch.ctc_loss is original and state.equal(torch.get_rng_state())
    printed, case = capsys.readouterr().out, lp.load(watcher.saved[0])
    assert re.search(f"(?s)call 2 of torch's ctc loss: .*{words}", printed) and "call 1" not in printed
    assert lp.diagnose(case) and all(sentence in printed for sentence in lp.diagnose(case))
    np.testing.assert_array_equal(case.log_probs, BAD[words].get("log_probs", LOGITS.log_softmax(2)))
    assert case.targets.shape == (2, 4) and case.given.integers["targets"] == "int64"
    assert case.params["reduction"] == BAD[words].get("reduction", "mean")


def test_healthy_calls_and_a_loss_scale_that_overflows_leave_nothing(tmp_path, capsys):
    with lp.watch(tmp_path / "folder") as watcher:
        step(frames=(2, 4), zero_infinity=True)
        step(scale=torch.inf)
        with torch.no_grad():
            ctc_loss(LOGITS[:, 0].log_softmax(1), TARGETS[0, :2], (6,), (2,), zero_infinity=True)
    assert (watcher.calls, watcher.saved, capsys.readouterr().out) == (3, [], "") and not list(tmp_path.iterdir())


def test_only_the_first_few_are_kept_but_another_trouble_still_is_and_nothing_is_overwritten(tmp_path, capsys):
    for _ in range(2):
        with lp.watch(tmp_path) as watcher:
            for _ in range(20):
                step(frames=(6, 3), zero_infinity=True)
            step(LOGITS * torch.nan)
    assert len(watcher.saved) == KEPT + 1 and lp.load(watcher.saved[-1]).params["call"] == 21
    assert len(list(tmp_path.iterdir())) == 2 * len(watcher.saved) and "21 of 21 calls" in capsys.readouterr().out


def test_nothing_is_raised_into_the_loop_and_the_loops_own_errors_pass(tmp_path, capsys, monkeypatch):
    (tmp_path / "file").touch()
    original = torch.ctc_loss
    with pytest.raises(RuntimeError, match="input_lengths"), lp.watch(tmp_path / "file") as watcher:
        step(frames=(6, 3))
        monkeypatch.setattr("lossprobe.watching.watcher.operation", lambda *_, **__: 1 / 0)
        step(frames=(6, 3))
        step(frames=(6, 99))
    printed = capsys.readouterr().out
    assert "too few frames" in printed and "could not be saved" in printed and "ZeroDivisionError" in printed
    assert torch.ctc_loss is original and not watcher.saved


def test_a_call_that_makes_no_case_is_kept_too(tmp_path, capsys):
    with lp.watch(tmp_path) as watcher:
        step(LOGITS + 2, blank=3)
    assert "equals the blank" in capsys.readouterr().out
    assert ctc_loss(**torch.load(watcher.saved[0])) == step(LOGITS + 2, blank=3)[0]


def test_a_loss_that_is_kept_does_not_keep_its_scores(tmp_path):
    with lp.watch(tmp_path):
        targets = TARGETS.clone()
        loss = ctc_loss(LOGITS.clone().requires_grad_().log_softmax(2), targets, (6, 6), (2, 3))
        loss.backward()
    storage = weakref.ref(targets.untyped_storage())
    del targets
    gc.collect()
    assert loss.grad_fn is not None and storage() is None


def test_inside_compiled_and_checkpointed_code(tmp_path):
    def loss(x):
        return ctc_loss(x.log_softmax(2), TARGETS, torch.tensor([6, 3]), torch.tensor([2, 3]), zero_infinity=True)

    for wrapped in (torch.compile(loss, backend="eager"), lambda x: checkpoint(loss, x, use_reentrant=False)):
        with lp.watch(tmp_path) as watcher:
            (value := wrapped(LOGITS.clone().requires_grad_())).backward()
        assert value == loss(LOGITS) and lp.load(watcher.saved[0]).input_lengths.tolist() == [6, 3]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_loss_can_still_be_scripted(tmp_path):
    with lp.watch(tmp_path):
        scripted = torch.jit.script(torch.nn.CTCLoss())
    assert scripted(LOGITS.log_softmax(2), TARGETS, torch.tensor([6, 6]), torch.tensor([2, 3])) == step()[0]


def test_torchaudios_loss_as_a_function_and_as_a_module(tmp_path, capsys, needs):
    needs("rnnt", "torchaudio-cpu")
    from torchaudio.functional import rnnt_loss
    from torchaudio.transforms import RNNTLoss

    rest = [torch.tensor(each, dtype=torch.int32) for each in ([[1], [2]], [2, 2], [1, 1])]
    logits = torch.zeros(2, 2, 2, 4, requires_grad=True)
    with lp.watch(tmp_path) as watcher:
        rnnt_loss(logits, *rest).backward()
        RNNTLoss()(logits + torch.tensor([0, torch.nan])[:, None, None, None], *rest).backward()
        rnnt_loss(logits + 5, *rest, fused_log_softmax=False)
    printed = capsys.readouterr().out
    assert re.search("(?s)call 2 of torchaudio.*Sample 1 already holds nan.*call 3.*negative.*not normalised", printed)
    assert [lp.load(path).blank for path in watcher.saved] == [3, 3]
    assert printed.count("lossprobe check rnnt torchaudio-cpu --case") == 2
    report = lp.check("rnnt", "torchaudio-cpu", cases=[lp.load(watcher.saved[1])])
    assert report.headline.startswith("CHECK YOUR CALL: log_probs are not normalised")


@pytest.mark.parametrize("autocast", [False, True])
def test_inside_a_tiny_wav2vec2_and_the_printed_command_works(autocast, tmp_path, capsys, transformers):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 4), "num_conv_pos_embeddings": 4}
    config = transformers.Wav2Vec2Config(
        vocab_size=8,
        pad_token_id=7,
        ctc_zero_infinity=True,
        mask_time_prob=0,
        num_conv_pos_embedding_groups=2,
        **sizes,
        **convolutions,
    )
    labels = torch.tensor([[1, 2, 3, -100, -100, -100], [0, 4, 4, 5, 6, 1]])

    def train():
        torch.manual_seed(0)
        model = transformers.Wav2Vec2ForCTC(config).train()
        optimiser = torch.optim.SGD(model.parameters(), 0.01)
        for samples in (400, 400, 110, 400):
            mask = (torch.arange(400) < torch.tensor([[400], [samples]])).long()
            with torch.autocast("cpu", enabled=autocast):
                loss = model(torch.randn(2, 400), attention_mask=mask, labels=labels).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return list(model.parameters())

    with lp.watch(tmp_path / "bad batches") as watcher:
        watched = train()
    assert all(map(torch.equal, watched, train()))
    (path,), printed = watcher.saved, capsys.readouterr().out
    case = lp.load(path)
    assert (case.blank, case.input_lengths.tolist(), case.target_lengths.tolist()) == (7, [19, 5], [3, 6])
    assert "call 3 " in printed and "Sample 1 has too few frames: 5, where its 6 labels need 7" in printed
    assert cli.main(shlex.split(re.search("lossprobe (check .*)", printed)[1])) == 1
    assert capsys.readouterr().out.startswith("CHECK YOUR CALL: Sample 1 has too few frames")


@pytest.mark.parametrize("label", [0, 5])
@pytest.mark.parametrize("concatenated", [False, True])
def test_an_invalid_label_is_caught_while_the_loss_is_finite(label, concatenated, tmp_path, capsys):
    """The scores are a view, so that the label 5 reads memory that is there, and finite."""
    log_probs = torch.zeros(6, 2, 8).log_softmax(2)[..., :5]
    targets = torch.tensor([1, 2, 3, label, 4] if concatenated else [[1, 2, 0], [3, label, 4]])
    with lp.watch(tmp_path) as watcher:
        try:
            assert ctc_loss(log_probs, targets, (6, 6), (2, 3)).isfinite()
        except RuntimeError:
            pytest.skip("this torch refuses that label itself")
    assert re.search("(?s)a label is invalid.*sample 1.*-100", capsys.readouterr().out, re.IGNORECASE)
    assert torch.load(watcher.saved[0])["targets"].equal(targets)


def test_it_says_when_it_saw_nothing(tmp_path, capsys):
    with lp.watch(tmp_path):
        torch.nn.functional.mse_loss(LOGITS, LOGITS)
    assert re.search("no call of a loss was seen.*ctc_loss.*rnnt_loss", capsys.readouterr().out)


def test_only_a_saved_batch_counts_towards_the_limit(tmp_path, capsys):
    (folder := tmp_path / "in the way").touch()
    with lp.watch(folder) as watcher:
        for _ in range(2 * KEPT):
            step(frames=(6, 3))
        folder.unlink()
        step(frames=(6, 3))
    assert len(watcher.saved) == 1 and capsys.readouterr().out.count("could not be saved") == KEPT


@pytest.mark.parametrize(
    ("device", "node", "kernel"),
    [
        ("cuda:1", "CtcLossBackward0", "torch-cuda --device cuda:1"),
        ("cuda:0", "CudnnCtcLossBackward1", "torch-cudnn --device cuda:0"),
        ("cuda:0", "MiopenCtcLossBackward0", "torch.nn.functional:ctc_loss --device cuda:0"),
        ("mps:0", "CtcLossBackward0", "torch.nn.functional:ctc_loss --device mps:0"),
    ],
)
def test_the_command_names_the_kernel_of_the_autograd_node(device, node, kernel, tmp_path, capsys, monkeypatch):
    """With stand-ins for the device and the node."""
    monkeypatch.setattr(taps.Seen, "device", torch.device(device))
    monkeypatch.setattr(taps, "ctc_node", lambda loss: types.SimpleNamespace(name=lambda: node))
    with lp.watch(tmp_path):
        step(frames=(6, 3))
    assert f"check ctc {kernel} --case" in capsys.readouterr().out


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_call_without_a_graph_is_named_too(mode, tmp_path, capsys):
    with lp.watch(tmp_path) as watcher, mode():
        ctc_loss(LOGITS.log_softmax(2), TARGETS.clone(), (6, 3), (2, 3))
    assert "check ctc torch-cpu --case" in capsys.readouterr().out and watcher.calls == 1


@pytest.mark.toy
@pytest.mark.whole
def test_on_a_device_a_healthy_call_is_waited_for_once(tmp_path):
    done = subprocess.run(
        [sys.executable, "watch_on_toy.py", tmp_path], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(
        "(?s)call 4 .*its gradient is not.*ctc_loss --device toy:0.*call 5 .*zero_infinity hides", done.stdout
    )
