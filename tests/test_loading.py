"""Batches as training code holds them. Every hint in a message is followed, and must work."""

import pickle
import re
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import lossprobe as lp
from lossprobe import cli

LOGITS = torch.randn(2, 12, 5, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([[1, 2, 3], [3, 1, -100]])
MASK = (torch.arange(12) < torch.tensor([[12], [8]])).long()
SAMPLES = (torch.arange(4000) < torch.tensor([[4000], [2700]])).long()
BATCH = {"logits": LOGITS, "labels": LABELS}


def lengths(case):
    return case.input_lengths.tolist(), case.target_lengths.tolist()


@pytest.mark.parametrize(
    "more",
    [
        {"attention_mask": MASK},
        {"attention_mask": MASK.float(), "input_values": torch.randn(2, 4000), "loss": torch.tensor(3.0), "past": None},
        {"padding_mask": MASK == 0},
        {"attention_mask": SAMPLES * 0 + 1, "padding_mask": MASK == 0},
        {"logits": LOGITS.transpose(0, 1), "mask": MASK.T, "blank": -1},
        {"mask": MASK[:, None].bool().numpy()},
        {"attention_mask": SAMPLES, "input_lens": [12, 8]},
        {"attention_mask": MASK, "labels": LABELS.abs() % 4, "labels_attention_mask": LABELS > 0},
        {"logits": [LOGITS[0], LOGITS[1, :8]], "labels": [[1, 2, 3], [3, 1]]},
        {"input_length": torch.tensor([[12], [8]]), "label_length": torch.tensor([[3], [2]])},
    ],
)
def test_lengths_come_from_masks_lists_and_columns(more):
    case = lp.load(BATCH | more, "ctc")
    assert lengths(case) == ([12, 8], [3, 2])
    np.testing.assert_array_equal(case.scores[1, :8], LOGITS[1, :8])


def test_a_live_batch_is_copied_and_keeps_its_graph():
    logits = LOGITS.clone().requires_grad_()
    case = lp.load((logits * 1, LABELS), "ctc")
    logits.data.zero_()
    assert case.scores.any() and logits.requires_grad


def test_a_mask_over_audio_samples_points_to_watch_unless_nothing_is_padded():
    with pytest.raises(ValueError, match="over audio samples.*cannot give the lengths.*lp.watch"):
        lp.load(BATCH | {"attention_mask": SAMPLES}, "ctc")
    assert lengths(lp.load(BATCH | {"attention_mask": SAMPLES * 0 + 1}, "ctc")) == ([12, 12], [3, 2])
    with pytest.raises(ValueError, match="padding on the left"):
        lp.load(BATCH | {"attention_mask": MASK.flip(1)}, "ctc")


@pytest.mark.parametrize(
    "batch",
    [
        BATCH | {"attention_mask": SAMPLES},
        BATCH | {"keep": MASK},
        BATCH | {"n": [12, 8]},
        BATCH | {"lengths": [3, 2]},
        BATCH | {"audio_lengths": [4000, 2700]},
        BATCH | {"emissions": LOGITS},
        BATCH | {"pad_idx": 4},
        BATCH | {"ctc_blank": 4},
        BATCH | {"logits": LOGITS.transpose(1, 2)},
        BATCH | {"logits": LOGITS.transpose(1, 2).log_softmax(1)},
        BATCH | {"logits": LOGITS.transpose(1, 2), "input_lengths": [12, 8]},
    ],
)
def test_every_hint_works_when_followed_in_python_and_in_the_command(batch, tmp_path, monkeypatch):
    torch.save(batch, path := tmp_path / "batch.pt")
    with pytest.raises(ValueError) as raised:
        lp.load(path, "ctc")
    message = str(raised.value)
    hints = re.findall(r"keys={.*?}|(?<!set )(?<!, )\b\w+=None(?:, \w+=None)*|layout=\"[\w-]+\"", message)
    assert hints
    for hint in hints:
        assert eval(f"lp.load(path, 'ctc', {hint})").batch_size == 2

    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("lossprobe.verify.check", stop)
    for flags in re.findall(r"--key \w+=\w+|--set \w+=None(?: --set \w+=None)*", message):
        assert cli.main(["check", "ctc", "torch-cpu", "--case", str(path), *flags.split()]) == 130


def test_classes_before_frames():
    case = lp.load(BATCH | {"logits": LOGITS.transpose(1, 2)}, "ctc", layout="time-last")
    np.testing.assert_array_equal(case.scores, LOGITS)


def test_the_padding_token_is_the_blank_of_transformers_and_only_padding_in_fairseq():
    padded = BATCH | {"labels": torch.tensor([[0, 2, 3], [3, 0, 4]])}
    case = lp.load(padded | {"pad_token_id": 4}, "ctc")
    assert (case.blank, case.target_lengths.tolist()) == (4, [3, 2])
    case = lp.load(BATCH | {"labels": torch.tensor([[4, 2, 3], [3, 2, 1]]), "pad_idx": 1, "blank_idx": 0}, "ctc")
    assert (case.blank, case.target_lengths.tolist()) == (0, [3, 2])
    assert lp.load(BATCH | {"pad_idx": 0, "ignore_index": -100}, "ctc").blank == 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_list_of_tensors_keeps_its_dtype(dtype):
    half = LOGITS.to(getattr(torch, dtype))
    for logits in (list(half), [half[0], half[1, :8]], [list(sample) for sample in half]):
        assert lp.load(BATCH | {"logits": logits}, "ctc").dtype == dtype
    assert lp.load({"router_logits": tuple(half), "k": 2}, "topk").dtype == dtype


@pytest.mark.parametrize(
    ("op", "batch"), [("topk", {"gating": [[1.0, 2], [1]], "k": 1}), ("ctc", BATCH | {"logits": [[[1.0, 2], [1]]]})]
)
def test_a_ragged_list_is_named_in_our_own_words(op, batch):
    with pytest.raises(ValueError, match="^the batch: .* its rows differ in length$"):
        lp.load(batch, op)


def test_safetensors_with_settings_in_its_metadata(tmp_path):
    tensors = {"logits": LOGITS.bfloat16(), "labels": LABELS, "attention_mask": MASK}
    save_file(tensors, path := tmp_path / "batch.safetensors", {"format": "pt", "blank": "4"})
    case = lp.load(path, "ctc")
    assert (case.dtype, case.blank, lengths(case)) == ("bfloat16", 4, ([12, 8], [3, 2]))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="damaged or cut short"):
        lp.load(path, "ctc")


def test_arrays_that_numpy_1_pickled(tmp_path):
    torch.save({"logits": LOGITS.numpy(), "labels": LABELS.numpy(), "blank": np.int64(4)}, tmp_path / "new.pt")
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "old.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    assert lp.load(tmp_path / "old.pt", "ctc").blank == 4


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_plain_pickle_is_not_called_damaged_and_its_hint_works(protocol, tmp_path):
    (path := tmp_path / "batch.pkl").write_bytes(pickle.dumps(BATCH, protocol))
    with pytest.raises(ValueError, match="a plain pickle.*pickle.load gives to lp.load"):
        lp.load(path, "ctc")
    assert lp.load(pickle.loads(path.read_bytes()), "ctc").batch_size == 2
