"""`lossprobe report`, and the pages that it writes. CI runs the shipped notebooks themselves."""

import json
import re
import sys
import types
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest
import torch

import lossprobe as lp
from lossprobe import cli, page, plots, shipped
from lossprobe.report import render as rendering
from lossprobe.report.tables import gaps
from scripts import carry

WORK = """
import pathlib, lossprobe as lp
from lossprobe import page
page.start("mine")
"""
ANSWER = """
table = lp.compare(lp.topk.generate(seed=seed), {"=cmd()": "torch-cpu", "<i>b</i>": "torch-cpu"})
page.show(figure := lp.plots.heatmap(table, "weight_ratio", x="backend", y="k", title="Is it $right?"))
page.show(table.sample(30, replace=True))
print(pathlib.Path.home() / "data")
page.answer(f"Seed {seed} <b>ran</b>.", page.roll_call(table), table, figure=figure)
"""


def write(path, *code):
    parameters = nbformat.v4.new_code_cell("# @title Parameters\nseed = 0  # @param", metadata={"tags": ["parameters"]})
    cells = [
        nbformat.v4.new_markdown_cell("# A question?\n\nProse."),
        parameters,
        *map(nbformat.v4.new_code_cell, code),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return str(path)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (out := folder / "out").mkdir()
    assert cli.main(["report", write(folder / "broken.ipynb", "x = 1"), "--out", str(out)]) == 0
    (out / "mine.csv").write_text("the user's own")
    (folder / "garbled.ipynb").write_text("{")
    (folder / "neighbour.py").write_text("")
    paths = write(folder / "broken.ipynb", "x = 1", "1 / 0"), write(folder / "dies.ipynb", "import os; os._exit(1)")
    paths += write(folder / "quits.ipynb", "raise SystemExit(0)", "1"), str(folder / "garbled.ipynb")
    paths += (write(folder / "mine.ipynb", "import neighbour" + WORK, ANSWER),)
    assert cli.main(["report", *paths, "-p", "seed", "7", "--out", str(out)]) == 1
    return out


@pytest.mark.whole
def test_a_failure_names_its_cell_and_stops_nothing(out):
    index = (out / "index.html").read_text()
    assert "(1 / 0) raised ZeroDivisionError" in index and "it stopped in code cell 3" in index
    assert "raised SystemExit" in index and "garbled.ipynb is not a readable notebook" in index
    assert "Seed 7 &lt;b&gt;ran" in index
    assert [path.name for path in out.glob("dies*")] == ["dies.failed.ipynb"]
    assert "This page is stale" in (out / "broken.html").read_text()


@pytest.mark.whole
def test_a_file_that_no_report_wrote_is_kept(out, tmp_path):
    assert (out / "mine.csv.1.bak").read_text() == "the user's own" and len(list(out.glob("*.bak"))) == 1
    (tmp_path / "index.html").write_text("a site")
    for _ in range(2):
        assert cli.main(["report", "--render", str(out / "mine.ipynb"), "--out", str(tmp_path)]) == 0
    assert [path.read_text() for path in tmp_path.glob("*.bak")] == ["a site"]


def test_pictures_in_markdown_go_into_the_page(tmp_path):
    (tmp_path / "a b.png").write_bytes(b"one")
    cell = nbformat.v4.new_markdown_cell("# T\n![](a%20b.png) ![](attachment:c.png) ![](attachment:lost.png)")
    cell["attachments"] = {"c.png": {"image/png": "dHdv"}}
    text = rendering.render(rendering.cleaned({"cells": [cell]}, tmp_path), "mine")
    assert re.findall('<img[^>]* src="data:image/png;base64,(.*?)"', text) == ["b25l", "dHdv", ""]


@pytest.mark.whole
def test_the_page_puts_the_answer_first_and_is_self_contained(out):
    text = (out / "mine.html").read_text()
    assert (
        text.index("A question?</h1>") < text.index("Seed 7 &lt;b&gt;ran") < text.index("<img") < text.index("Prose.")
    )
    assert "<details><summary>A table (30 rows)" in text
    assert text.count("Seed 7") == 1 and "lossprobe report mine.ipynb -p seed 7" in text
    assert "<script" not in text and "<i>b" not in text and "<details><summary>code" in text
    assert re.findall(r'(?:src|href)="(\w+)', text) == ["data", "index", "data", "data", "data"]
    assert '<a download="mine.csv"' in text


@pytest.mark.whole
def test_the_outputs_name_nobody_and_hold_no_formula(out):
    assert all(f"{Path.home()}/" not in path.read_text() for path in out.iterdir())
    assert pd.read_csv(out / "mine.csv").backend.tolist() == ["'=cmd()", "<i>b</i>"]
    nbformat.validate(nbformat.read(out / "mine.ipynb", 4))


@pytest.mark.whole
def test_a_notebook_as_colab_saves_it_renders(out, tmp_path):
    saved = json.loads((out / "mine.ipynb").read_text())
    saved["metadata"]["widgets"] = {"application/vnd.jupyter.widget-state+json": {"id": {}}}
    saved["cells"][-1]["metadata"]["executionInfo"] = {"user": {"displayName": "Some One"}}
    bar = {"application/vnd.jupyter.widget-view+json": {}, "text/plain": ["cases:  0%|"]}
    saved["cells"][-1]["outputs"].append({"output_type": "display_data", "data": bar, "metadata": {}})
    (tmp_path / "colab.ipynb").write_text(json.dumps(saved))
    assert cli.main(["report", "--render", str(tmp_path / "colab.ipynb"), "--out", str(tmp_path / "out")]) == 0
    written = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert "Seed 7" in written and "Some One" not in written and "0%|" not in written


@pytest.mark.parametrize("replies", [True, False])
@pytest.mark.whole
def test_the_export_in_colab(replies, out, tmp_path, monkeypatch, capsys):
    """Against a stand-in for Colab's two calls."""
    reply, downloads = {"ipynb": json.loads((out / "mine.ipynb").read_text())} if replies else None, []
    colab = types.SimpleNamespace(
        _message=types.SimpleNamespace(blocking_request=lambda *_, **__: reply),
        files=types.SimpleNamespace(download=downloads.append),
    )
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.chdir(tmp_path)
    page.download("mine")
    assert downloads == ["mine.html"] * replies
    assert "Seed 7" in Path("mine.html").read_text() if replies else "--render mine.ipynb" in capsys.readouterr().out


def test_a_page_in_a_script_says_what_to_use_instead():
    table = lp.compare(lp.topk.generate(), "torch-cpu", isolate=False)
    with pytest.raises(RuntimeError, match="lossprobe compare"):
        page.answer("A headline.", [], table)


def test_progress_stays_out_of_a_page():
    text = "lossprobe: wrong on your batch: loss[0] is 12.5\n\rprobes: 5%\r  \rlossprobe: checking\nthe user's own"
    cell = {"cell_type": "code", "source": "", "outputs": [{"output_type": "stream", "text": text}]}
    assert rendering.cleaned({"cells": [cell]})["cells"][0]["outputs"][0]["text"].strip() == "the user's own"


def test_a_misspelt_parameter_is_an_error(tmp_path, capsys):
    assert cli.main(["report", "01_ctc_backends", "-p", "sed", "1", "--out", str(tmp_path)]) == 2
    assert "unknown parameter 'sed'" in capsys.readouterr().err and not list(tmp_path.iterdir())
    with pytest.raises(papermill.PapermillExecutionError, match="unknown parameter sed"):
        path = write(tmp_path / "mine.ipynb", WORK)
        papermill.execute_notebook(path, None, {"sed": 1}, kernel_name="python3", language="python", progress_bar=False)


def test_a_notebook_is_never_run_over_itself(tmp_path):
    before = Path(path := write(tmp_path / "mine.ipynb", "1")).read_text()
    assert cli.main(["report", path, "--out", str(tmp_path)]) == 2 and Path(path).read_text() == before


def test_a_value_that_does_not_suit_its_parameter_runs_nothing(tmp_path, capsys):
    assert cli.main(["report", "-p", "strict", "maybe", "--out", str(tmp_path)]) == 2
    assert "strict cannot be 'maybe'" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_backends_that_did_not_run_take_one_line_and_every_refusal_has_its_reason():
    def picky(gating, k, renormalize):
        if k > 1:
            raise ValueError(f"k = {k} is too large")
        return gating.softmax(1).topk(k)

    kernels = {"picky": picky, "a": "torch-cpu@/absent/bin/python", "b": "torch-cpu@/absent/bin/python"}
    table = lp.compare([lp.topk.generate(k=k) for k in (1, 2, 3)], kernels, isolate=False)
    assert page.roll_call(table)[1:] == ["Did not run: `a` and `b` (there is no Python at …)."]
    assert gaps(table) == ["`picky` refused 2 inputs in float32, for example: ValueError: k = 2 is too large."]
    figure = plots.heatmap(table, "weight_ratio", x="k", y="experts", col="backend")
    assert [axes.get_title() for axes in figure.axes[:-1]] == ["picky"]
    assert "not run: a, b" in [text.get_text() for text in figure.legends[0].texts]


def test_a_bare_assertion_gives_its_line_as_the_reason(tmp_path):
    (tmp_path / "mine.py").write_text("def route(gating, k, renormalize):\n    assert k <= 2, k")
    trial = lp.run(lp.topk.generate(k=3), f"{tmp_path}/mine.py:route")
    assert (trial.verdict, trial.detail) == ("refused", "AssertionError: `assert k <= 2, k` failed with the value 3")


def test_a_finding_leads_with_who_is_wrong_and_sets_the_colour():
    def planted(gating, k, renormalize):
        return gating.softmax(1).topk(k)

    cases = [lp.topk.generate(renormalize=flag) for flag in (False, True)]
    table = lp.compare(cases, {"torch": "torch-cpu", "planted": planted}, isolate=False)
    assert page.finding(table).startswith("`planted` is wrong on 1 of 2 inputs; at worst, weight[")
    with_refusals = pd.concat([table, table.assign(verdict="refused")])
    assert page.finding(with_refusals).startswith("`planted` is wrong on 1 of 2 inputs")
    parts = table, table.assign(hazard=True), table[:2], table.assign(verdict="refused")
    assert list(map(page.outcome, parts)) == ["wrong", "caution", "right", "unknown"]


@pytest.mark.whole
def test_an_oversized_page_is_shrunk(out, monkeypatch):
    notebook = rendering.cleaned(json.loads((out / "mine.ipynb").read_text()))
    monkeypatch.setattr(rendering, "PAGE_LIMIT", limit := len(rendering.render(notebook, "mine")) - 5000)
    assert len(rendering.render(notebook, "mine")) < limit


def test_a_gpu_that_torch_cannot_see_is_announced(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: a stand-in'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert page.gpu_notice().startswith("WARNING")


def test_nothing_judged_is_never_an_all_clear():
    table = lp.compare(lp.ctc.generate(1, 2, 5, 4), ["torch-cpu", "torch-cpu@/absent/bin/python"])
    assert page.summary(table).startswith("Nothing was learnt")
    partly = lp.compare(lp.ctc.generate(), {"ran": "torch-cpu", "absent": "torch-cpu@/absent/bin/python"})
    assert "Not judged: `absent`" in page.summary(partly)
    assert page.summary(partly, "absent").startswith("NOT CHECKED: `absent`")
    assert page.summary(partly, "ran") == page.summary(partly)
    labels = [text.get_text() for text in plots.heatmap(table, "loss_ratio", "backend", "frames").axes[0].texts]
    assert labels == ["?", "not run"]


def test_one_bad_element_survives_in_a_large_picture():
    case = lp.rnnt.generate(1, 700, 3, 90, "peaked:12")
    exact = lp.reference(case)
    grad = exact.grad.copy()
    grad[0, 333, 47, 1] += 1
    image = plots.error_map(lp.run(case, lambda *_: (exact.loss, grad), isolate=False)).axes[1].images[0].get_array()
    assert np.count_nonzero(image[..., 0] > image[..., 2]) == 1


def test_the_shipped_notebooks_are_clean_and_open_alike():
    notebooks = [nbformat.read(path, 4) for path in shipped.notebooks().values()]
    assert len(notebooks) == 10 and len({notebook.cells[1].source for notebook in notebooks}) == 1
    for notebook in notebooks:
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") for cell in notebook.cells)
        assert all("# @param" in line for line in notebook.cells[2].source.splitlines()[1:])


@pytest.mark.parametrize(
    "remote", ["git@github.com:o/r.git", "https://token@github.com/o/r", "ssh://git@github.com/o/r.git"]
)
def test_colab_links_need_a_github_remote(remote):
    assert carry.colab_links(remote, "main", ["a.ipynb"])[1].endswith("/github/o/r/blob/main/notebooks/a.ipynb")
    assert not carry.colab_links(remote.replace("github.com", "example.org"), "main", ["a.ipynb"])
