import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import lossprobe as lp
from lossprobe import cli

CASE = lp.ctc.generate(3, 9, 5, 4, ragged=True, dtype="float16")
X, Y, FRAMES, LABELS = (torch.tensor(a) for a in list(CASE.arguments.values())[:4])
USED = torch.arange(4) < LABELS[:, None]
CLEAN = {"log_probs": X, "targets": Y, "input_lengths": FRAMES, "target_lengths": LABELS}


def same(a, b):
    pairs = zip(map(np.asarray, a.arguments.values()), map(np.asarray, b.arguments.values()))
    return (a.dtype, a.params) == (b.dtype, b.params) and all(
        (x.shape, x.tobytes()) == (y.shape, y.tobytes()) for x, y in pairs
    )


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("op", ["ctc", "rnnt", "topk"])
def test_a_saved_case_returns_bit_for_bit(op, dtype, tmp_path):
    case = getattr(lp, op).generate(dtype=dtype)
    values = case.values.copy()
    values.flat[:3] = np.nan, -np.inf, -0.0
    case = type(case)(values, *list(case.arguments.values())[1:], dtype=dtype, params=case.params)
    lp.save(case, tmp_path / "case")
    assert same(case, lp.load(tmp_path / "case")) and os.listdir(tmp_path) == ["case"]


def test_format_1_opens():
    """These files were written by the first release. They must never be regenerated."""
    ctc, rnnt, topk = (lp.load(Path(__file__).parent / "data" / f"format1_{op}.npz") for op in ("ctc", "rnnt", "topk"))
    assert (ctc.dtype, ctc.blank, ctc.targets.tolist(), ctc.params) == ("bfloat16", 2, [[1, -100]], {"note": "kept"})
    assert ctc.log_probs.tolist() == [[[-1.5, -0.25, -np.inf]]]
    assert (rnnt.dtype, rnnt.logits.shape, rnnt.logit_lengths.tolist()) == ("float16", (1, 2, 2, 3), [2])
    assert (topk.gating.tolist(), topk.k, topk.renormalize) == ([[1, 2, 3]], 2, True)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        (X, Y, FRAMES, LABELS),
        [X.transpose(0, 1), Y[USED], FRAMES.tolist(), LABELS.tolist(), 0],
        {
            "LogProbs": X.clone().requires_grad_(),
            "LABELS": Y.where(USED, -100),
            "Input_Lens": FRAMES,
            "tgt_len": LABELS,
        },
        {"logits": X.transpose(0, 1), "labels": Y.where(USED, -1), "hlens": FRAMES},
        {
            "step": 7,
            "batch": {"y": [row[used].tolist() for row, used in zip(Y, USED)], "ylens": LABELS},
            "lp": X,
            "il": FRAMES,
        },
        {name: value.numpy() for name, value in CLEAN.items()} | {"blank": np.int64(0)},
    ],
)
def test_what_people_save_gives_the_clean_result(saved, tmp_path):
    torch.save(saved, tmp_path / "batch.pt")
    case = lp.load(tmp_path / "batch.pt", op="ctc")
    assert case.dtype == "float16"
    as_log_probs = lp.ctc.Case(*case.arguments.values())  # under `logits`, it would get a softmax
    np.testing.assert_array_equal(lp.reference(as_log_probs).grad, lp.reference(CASE).grad)


def test_npz_by_name_or_position_and_the_old_torch_format(tmp_path):
    np.savez(tmp_path / "named.npz", **CLEAN)
    np.savez(tmp_path / "positional.npz", *CLEAN.values())
    torch.save(CLEAN, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(lp.reference(lp.load(path, "ctc")).loss, lp.reference(CASE).loss)


def test_a_file_from_a_gpu_opens_without_one(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(CLEAN, tmp_path / "gpu.pt")
    assert b"cuda:3" in (tmp_path / "gpu.pt").read_bytes()
    np.testing.assert_array_equal(lp.load(tmp_path / "gpu.pt", "ctc").log_probs, CASE.log_probs)


@pytest.mark.parametrize(
    ("saved", "option", "settled"),
    [
        ((X[:3], Y[:, :1], [3, 3, 3], [1, 1, 1]), "--layout", {"layout": "time-first"}),
        (
            {"logits": X, "inputs": X, "y": Y, "il": FRAMES, "tl": LABELS},
            "--key log_probs=",
            {"keys": {"log_probs": "logits"}},
        ),
        ({"lp": X, "y": Y, "n": FRAMES, "tl": LABELS}, "--key input_lengths=", {"keys": {"input_lengths": "n"}}),
        ((X, (Y + 4) % 5, FRAMES, LABELS), "`blank`", {"blank": 4}),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(saved, option, settled, tmp_path):
    torch.save(saved, tmp_path / "batch.pt")
    with pytest.raises(ValueError, match=option):
        lp.load(tmp_path / "batch.pt", "ctc")
    assert np.isfinite(lp.reference(lp.load(tmp_path / "batch.pt", "ctc", **settled)).loss).all()


def test_the_other_operations_load(tmp_path):
    case = lp.rnnt.generate(ragged=True)
    torch.save({"Logits": case.logits, "labels": case.targets, "logit_lens": case.logit_lengths}, tmp_path / "rnnt.pt")
    np.testing.assert_array_equal(lp.load(tmp_path / "rnnt.pt", "rnnt", blank=0).target_lengths, case.target_lengths)
    torch.save({"router_logits": torch.zeros(2, 3, 8).bfloat16(), "top_k": 2}, tmp_path / "topk.pt")
    case = lp.load(tmp_path / "topk.pt", "topk", renormalize=True)
    assert (case.sizes, case.dtype, case.renormalize) == ({"rows": 6, "k": 2, "experts": 8}, "bfloat16", True)


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(CLEAN | {"extra": Trap()}, tmp_path / "trap.pt")
    np.savez(tmp_path / "trap.npz", extra=np.array([Trap()]), **CLEAN)
    for name in ("trap.pt", "trap.npz"):
        with pytest.raises(ValueError, match="could run code"):
            lp.load(tmp_path / name, "ctc")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [torch.save, lambda _, path: lp.save(CASE, path)])
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:300] + b"\0" * 200 + b[500:]]
)
def test_a_damaged_file_is_refused(save, damage, tmp_path):
    save(CLEAN, path := tmp_path / "batch")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="^batch: .*(damaged|neither)"):
        lp.load(path, "ctc")


def test_the_size_limit_counts_what_a_file_expands_to(tmp_path):
    with zipfile.ZipFile(tmp_path / "zeros.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(10**6))
    torch.save({"x": torch.zeros(1).expand(10**6)}, tmp_path / "expanded.pt")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="over the limit of 100,000"):
            lp.load(path, "ctc", max_bytes=10**5)


def test_a_later_format_is_refused(tmp_path):
    np.savez(tmp_path / "later.npz", lossprobe='{"format": 2}')
    with pytest.raises(ValueError, match="upgrade lossprobe"):
        lp.load(tmp_path / "later.npz")


def test_the_command_takes_a_batch(tmp_path, capsys):
    torch.save((X + 1, Y, FRAMES, LABELS), tmp_path / "batch.pt")
    assert cli.main(["check", "ctc", "torch-cpu", "--case", str(tmp_path / "batch.pt")]) == 1
    assert "look like logits" in capsys.readouterr().out
    assert cli.main(["check", "ctc", "torch-cpu", "--case", str(tmp_path / "batch.pt"), "--set", "blank=1"]) == 2
    assert "the call is at fault" in capsys.readouterr().err


def test_extras_that_cannot_be_arguments_are_ignored(tmp_path):
    extras = {"shape": torch.Size([7] * 5), "step": 7, "ids": np.array(["a", "b", "c"]), "note": "text"}
    torch.save({"log_probs": X, "targets": Y.where(USED, -1)} | extras, tmp_path / "batch.pt")
    case = lp.load(tmp_path / "batch.pt", "ctc")
    assert case.input_lengths.tolist() == [9] * 3 and case.target_lengths.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("saved", "words", "settled"),
    [
        ({"lp": X, "y": Y, "lengths": LABELS}, "unless that is lengths", {"keys": {"target_lengths": "lengths"}}),
        ({"lp": X, "y": Y, "tl": LABELS, "keep": torch.ones(3, 9) > 0}, "input_lengths=None", {"input_lengths": None}),
        (CLEAN | {"targets": (Y - 1).clamp(min=0), "ctc_blank": 4}, "--key blank=", {"keys": {"blank": "ctc_blank"}}),
        ({"lp": X, "y": (Y - 1).where(USED, 0), "blank_token_id": 4}, "label or padding", {"target_lengths": LABELS}),
    ],
)
def test_it_asks_rather_than_guesses(saved, words, settled, tmp_path):
    torch.save(saved, tmp_path / "batch.pt")
    with pytest.raises(ValueError, match=words):
        lp.load(tmp_path / "batch.pt", "ctc")
    case = lp.load(tmp_path / "batch.pt", "ctc", **settled)
    assert case.target_lengths.tolist() == LABELS.tolist() and case.blank == saved.get(
        "blank_token_id", saved.get("ctc_blank", 0)
    )


@pytest.mark.parametrize("name", ["input_lengths", "target_lengths"])
def test_bare_lengths_are_the_ones_that_are_missing(name, tmp_path):
    torch.save({"lengths" if key == name else key: value for key, value in CLEAN.items()}, tmp_path / "batch.pt")
    np.testing.assert_array_equal(lp.reference(lp.load(tmp_path / "batch.pt", "ctc")).loss, lp.reference(CASE).loss)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("protocol", [4, 5])
def test_a_newer_pickle_protocol_is_not_called_damage(protocol, tmp_path):
    torch.save(CLEAN, tmp_path / "batch.pt", pickle_protocol=protocol)
    with pytest.raises(ValueError, match="protocol 4 or 5"):
        lp.load(tmp_path / "batch.pt", "ctc")


@pytest.mark.parametrize("op", ["ctc", "rnnt"])
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("keys", [("input_lengths", "target_lengths"), ("wav_lens", "tokens_lens")])
def test_speechbrains_relative_lengths_are_read_as_fractions(op, batch, keys, tmp_path):
    case = getattr(lp, op).generate(batch, 200, 6, 13, ragged=True)
    shares = dict(zip(keys, (torch.tensor(case.frames) / 200, torch.tensor(case.target_lengths) / 13)))
    torch.save({"logits": torch.tensor(case.scores), "tokens": case.targets, **shares}, tmp_path / "batch.pt")
    loaded = lp.load(tmp_path / "batch.pt", op, blank=0)
    assert (loaded.frames == case.frames).all() and (loaded.target_lengths == case.target_lengths).all()


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ((X, Y, FRAMES, torch.ones(3)), "target_lengths .* look like fractions"),
        ((X, Y[USED], FRAMES / 9, LABELS / 4), "fractions, which need padded targets"),
    ],
)
def test_lengths_that_may_or_may_not_be_fractions_are_refused(saved, words, tmp_path):
    torch.save(saved, tmp_path / "batch.pt")
    with pytest.raises(ValueError, match=words):
        lp.load(tmp_path / "batch.pt", "ctc")
    assert lp.load(tmp_path / "batch.pt", "ctc", target_lengths=LABELS).input_lengths.tolist() == FRAMES.tolist()


def test_a_misspelt_keyword_does_not_make_a_good_file_damaged(tmp_path):
    lp.save(CASE, tmp_path / "case.npz")
    with pytest.raises(ValueError, match="ctc has no argument 'blnk'"):
        lp.load(tmp_path / "case.npz", blnk=1)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    lp.save(CASE, "~/case.npz")
    assert same(CASE, lp.load(tmp_path / "case.npz"))


def test_a_fault_of_our_own_does_not_exit_as_an_accusation(monkeypatch, capsys):
    monkeypatch.setattr("lossprobe.storage.loading.load", lambda *_, **__: 1 / 0)
    assert cli.main(["check", "ctc", "torch-cpu", "--case", "batch.pt"]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err
