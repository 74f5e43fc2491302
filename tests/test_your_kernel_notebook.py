"""Notebook 06, edited as it tells its reader to."""

import json
import re

import nbformat
import pandas as pd
import pytest

import lossprobe as lp
from lossprobe import cli, shipped

pytestmark = pytest.mark.whole
PLANTED = """
def kernel(gating, k, renormalize):  # planted: the flag is ignored
    return gating.softmax(1).topk(k)
"""
SMALL = "supports = {'rows': '1..4', 'experts': [8], 'k': [1, 2]}"


def page_after(folder, cell):
    notebook = nbformat.read(shipped.notebooks()["06_your_kernel"], 4)
    notebook.cells[2].source = notebook.cells[2].source.replace('"ctc" ', '"topk" ').replace("supports = {}", SMALL)
    (empty,) = [each for each in notebook.cells if each.source.startswith("# def kernel(")]
    empty.source = cell
    nbformat.write(notebook, folder / "mine.ipynb")
    assert cli.main(["report", str(folder / "mine.ipynb"), "--out", str(folder / "out")]) == 0
    entry = json.loads((folder / "out" / "index.json").read_text())["mine"]
    assert all((folder / "out" / file).is_file() for file in entry["links"].values())
    return entry, (folder / "out" / "mine.html").read_text().partition("<hr>")[0]


def test_a_kernel_in_the_cell_is_the_users_own(tmp_path):
    entry, answer = page_after(tmp_path, PLANTED)
    assert (
        entry["headline"].startswith("FAILED: The weights are wrong with renormalize") and entry["outcome"] == "wrong"
    )
    assert "planted" not in answer and "no command can give its <code>kernel" in answer and "<img" in answer
    assert set(pd.read_csv(tmp_path / "out" / "mine.csv").section) == {"probes"}
    assert cli.main(["report", "--render", str(tmp_path / "out" / "mine.ipynb"), "--out", str(tmp_path / "apart")]) == 0
    dead = 'href="06_bug_report'
    assert dead in answer and not [path for path in tmp_path.glob("apart/*.html") if dead in path.read_text()]


@pytest.mark.parametrize("with_batch", [False, True])
def test_edited_parameters_are_in_the_command(with_batch, tmp_path):
    (batch := tmp_path / "John Smith" / "batch.npz").parent.mkdir()
    lp.save(lp.topk.generate(4, 8, 2), batch)
    entry, answer = page_after(tmp_path, f"case_file = Path({str(batch)!r})" if with_batch else "strict = True")
    assert entry["headline"].startswith("(A demonstration on a planted fault.) FAILED")
    assert "-p op topk" in answer and "1..4" in answer
    assert ("…/batch.npz" if with_batch else "-p strict True") in answer
    assert not [path for path in (tmp_path / "out").rglob("*.*") if b"John Smith" in path.read_bytes()]


def test_the_verdicts_cell_checks_the_kernel_as_it_is_now_and_is_the_only_one_with_a_verdict(tmp_path):
    notebook = nbformat.read(shipped.notebooks()["06_your_kernel"], 4)
    notebook.cells[2].source += f"\nop, kernel = 'topk', 'torch-cpu'\n{SMALL}"
    (verdict,) = [each for each in notebook.cells if "page.answer(" in each.source]
    notebook.cells += map(nbformat.v4.new_code_cell, (PLANTED, verdict.source))
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    assert cli.main(["report", str(tmp_path / "mine.ipynb"), "--out", str(tmp_path / "out")]) == 0
    cells = json.loads((tmp_path / "out" / "mine.ipynb").read_text())["cells"]
    said = [set(re.findall(r"\b(OK|FAILED):", json.dumps(cell.get("outputs")))) for cell in cells]
    assert [each for each in said if each] == [{"OK"}, {"FAILED"}]
