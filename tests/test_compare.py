"""`lossprobe compare` and its notebook: from two kernels to one page."""

import base64
import io
import json
import re
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
import torch

from lossprobe import cli, shipped

pytestmark = pytest.mark.whole
KERNELS = """
import torch
from torch.nn.functional import ctc_loss

def planted(logits, labels, frame_counts, label_counts):  # the labels are kept in one byte each
    return ctc_loss(logits.log_softmax(2).transpose(0, 1), labels.byte().int(), frame_counts, label_counts, 0, "none")

mean, total = torch.nn.CTCLoss(), torch.nn.CTCLoss(reduction="sum")

def route(gating, k, renormalize):
    weights, ids = gating.softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

def fills(topk_weights, topk_ids, token_expert_indices, gating_output):
    topk_weights[:], topk_ids[:] = route(gating_output, topk_ids.shape[1], False)

def small(gating, k, renormalize):
    assert gating.shape[1] <= 32
    return route(gating, k, renormalize)

def tires(gating, k, renormalize, calls=[]):  # planted: only a sweep brings it that often to one size
    if (*gating.shape, k) == (37, 60, 2):
        calls.append(None)
        assert len(calls) != 11
    return route(gating, k, renormalize)

def planted_at_77(gating, k, renormalize):
    return route(gating.flip(1) if gating.shape[1] == 77 else gating, k, renormalize)

def planted_on_views(gating, k, renormalize):
    return route(gating if gating.is_contiguous() else -gating, k, renormalize)

def planted_on_the_batch(gating, k, renormalize):
    return route(-gating if (gating == 1.2345).any() else gating, k, renormalize)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def compare(*words):
    return cli.main(["compare", *words, "--out", "out"])


def page_in(folder, name="00_compare"):
    return (folder / "out" / f"{name}.html").read_text()


def attachments(page):
    found = re.findall(r'download="([^"]+)"[^>]*href="data:[^,]+,([^"]+)"', page)
    return {name: base64.b64decode(data) for name, data in found}


def test_two_signatures_and_a_slip_give_a_page_that_stands_alone(folder, capfd, monkeypatch):
    monkeypatch.delenv("LOSSPROBE_PROGRESS")
    assert compare("ctc", "mine.py:planted", "torch-cpu") == 1
    printed, page = capfd.readouterr(), page_in(folder)
    assert printed.out.startswith(
        "FAILED: `torch-cpu` is right, and `mine.py:planted` is wrong. The loss is right at 256"
    )
    assert "lossprobe: checking mine.py:planted" in printed.err and "lossprobe: checking" not in page
    assert page.index("is wrong.") < page.index("of the exact answer?") < page.index("differ from each other")
    assert set(re.findall(r'(?:src|href)="(data:|#|[^"]*)', page)) == {"data:", "#"} and str(folder) not in page

    files = attachments(page)
    table = pd.read_csv(io.BytesIO(files["00_compare.csv"]))
    wrong = table[(table.against == "reference") & (table.verdict == "wrong")]
    assert (set(wrong.backend), set(wrong.classes)) == ({"mine.py:planted"}, {1000})
    assert table.distribution.nunique() > 2 < table.target_length.nunique() and "torch-cpu" in set(table.against)

    (elsewhere := folder / "maintainer").mkdir()
    (elsewhere / "repro.py").write_bytes(files["repro_1_size_threshold.py"])
    (folder / "mine.py").unlink()
    for source, status in ((KERNELS, 1), (KERNELS.replace(".byte()", ""), 0)):
        (elsewhere / "mine.py").write_text(source)
        done = subprocess.run([sys.executable, "-B", "repro.py"], cwd=elsewhere, capture_output=True, text=True)
        assert (done.returncode, "AssertionError" in done.stderr) == (status, bool(status))


def test_right_kernels_differ_by_rounding_or_by_a_named_convention(folder, capsys):
    assert compare("topk", "mine.py:fills", "mine.py:route", "torch-cpu", "--quick") == 0
    assert "are right in a quick check, and differ only by rounding." in capsys.readouterr().out
    assert compare("ctc", "mine.py:mean", "mine.py:total", "--quick", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["ok"] and list(printed["reports"]) == ["mine.py:mean", "mine.py:total"]
    assert "differ by convention. `mine.py:mean` gives one loss (divided by the target length" in printed["headline"]
    assert "`mine.py:total` gives one loss (summed over the batch)." in printed["headline"]
    assert pd.read_csv(folder / "out" / "00_compare.csv").query("against != 'reference'").loss_ratio.min() > 1


def test_two_versions_of_one_file_keep_their_folders(folder, capsys):
    for version, source in (("old", KERNELS), ("new", KERNELS.replace("softmax(1)", "softmax(0)"))):  # planted
        (folder / version).mkdir()
        (folder / version / "router.py").write_text(source)
    assert compare("topk", "old/router.py:route", "new/router.py:route", "--quick") == 1
    assert "`old/router.py:route` is right, and `new/router.py:route` is wrong" in capsys.readouterr().out


def test_a_limit_gives_status_2_until_it_is_declared(folder, capsys):
    assert compare("topk", "mine.py:small", "torch-cpu", "--quick") == 2
    printed = capsys.readouterr().out
    assert printed.startswith("LIMITED: `torch-cpu` is right, and `mine.py:small`") and "supports=" in printed
    assert compare("topk", "mine.py:small", "torch-cpu", "--quick", "--supports", "experts=2..32") == 0
    assert set(pd.read_csv(folder / "out" / "00_compare.csv").experts) == {8, 32}


def test_an_input_that_gets_no_answer_only_in_the_sweep_is_no_all_clear(capsys):
    assert compare("topk", "mine.py:tires", "torch-cpu", "--quick") == 2
    assert "It gave no answer once, but not when that input was repeated" in capsys.readouterr().out


def test_a_fault_counts_whether_only_the_sweep_or_only_the_check_finds_it(folder):
    notebook = nbformat.read(shipped.notebooks()["00_compare"], 4)
    (cell,) = [each for each in notebook.cells if each.source.startswith("# def mine(")]
    cell.source = KERNELS + "kernels = {'<b>77</b>': planted_at_77, 'views': planted_on_views, 'right': route}"
    nbformat.write(notebook, folder / "edited.ipynb")
    values = ["-p", "op", "topk", "-p", "quick", "true", "-p", "experts", "8,77"]
    assert cli.main(["report", "edited.ipynb", *values, "--out", "out"]) == 0
    headline = json.loads((folder / "out" / "index.json").read_text())["edited"]["headline"]
    assert headline.startswith("FAILED: `right` is right, and `<b>77</b>` and `views` are wrong.")
    page = page_in(folder, "edited")
    assert "below misses the fault of <code>views</code>" in page and "<code>strides</code>" in page
    assert "from the sweep" in page and "77 experts" in page and "<b>77" not in page


def test_your_batch_is_judged_and_stays_out_of_the_page(folder, capsys):
    torch.save({"router_logits": torch.tensor([[1.2345, 7.6543, 0.5, 2.5]]), "top_k": 2}, "batch.pt")
    assert compare("topk", "mine.py:planted_on_the_batch", "torch-cpu", "--quick", "--case", "batch.pt") == 1
    printed = capsys.readouterr().out
    assert (
        "`mine.py:planted_on_the_batch` is wrong on your batch" in printed
        and "`torch-cpu` is right on your batch" in printed
    )
    page = page_in(folder)
    text = re.sub(r"base64,[^\"]+", "", page) + "".join(map(str, attachments(page).values()))
    assert "7.654" not in text and not [name for name in attachments(page) if name.endswith(".npz")]
    table = pd.read_csv(folder / "out" / "00_compare.csv")
    assert table[table.distribution == "your batch"].verdict.tolist() == ["wrong", "match"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("topk torch-cpu absent.py:route", "there is no file 'absent.py'"),
        ("top torch-cpu mine.py:route", "unknown operation 'top'"),
        ("ctc torch-cpu mine.py:route", "mine.py:route cannot be compared as a ctc kernel"),
        ("topk mine.py:rout torch-cpu", "mine has no rout"),
        ("topk torch-cpu", "two or more"),
    ],
)
def test_a_mistake_is_named_before_the_sweep_and_an_earlier_page_is_kept(words, message, folder, capfd, monkeypatch):
    monkeypatch.delenv("LOSSPROBE_PROGRESS")
    (folder / "out").mkdir()
    (folder / "out" / "00_compare.html").write_text("earlier")
    assert compare(*words.split()) == 2
    printed = capfd.readouterr().err
    assert message in printed and "sweeping" not in printed and "code cell" not in printed
    assert [path.read_text() for path in (folder / "out").iterdir()] == ["earlier"]
