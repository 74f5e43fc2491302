"""The atlas accuses only where its rules allow. Its catalogue is swapped for kernels with planted faults."""

import json

import nbformat
import pandas as pd
import pytest

from lossprobe import cli, shipped

pytestmark = pytest.mark.whole
PLANTED = """
import torch

def right(gating, k, renormalize):
    weights, ids = gating.float().softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

def ignores_strides(gating, k, renormalize):
    as_if_dense = gating.as_strided(gating.shape, (gating.shape[1], 1)) if gating.stride(0) == 1 else gating
    return right(as_if_dense, k, renormalize)

def rounds(gating, k, renormalize):
    weights, ids = right(gating, k, renormalize)
    return weights.half().float(), ids

def out_of_date(gating, k, renormalize):
    return None

def refuses(gating, k, renormalize):
    if k == 4:
        raise ValueError("not built for that")
    return right(gating, k, renormalize)

calls = []

def needs_earlier_calls(gating, k, renormalize):
    calls.append(k)
    weights, ids = right(gating, k, renormalize)
    return weights * (1 + (len(set(calls)) > 3)), ids
"""
CATALOGUE = """
def planted(name, how=""):
    bounds = {"rows": "1..8", "experts": "1..32", "k": "1..4"}
    return Library("topk", f"planted <{name}>", f"FILE:{name}", "none", how, bounds)

catalogue = [planted("right"), planted("ignores_strides", "interpreted"), planted("rounds", "interpreted")]
catalogue += map(planted, ["out_of_date", "refuses", "needs_earlier_calls", "absent"])
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    (folder / "planted.py").write_text(PLANTED)
    notebook = nbformat.read(shipped.notebooks()["08_libraries"], 4)
    (cell,) = [cell for cell in notebook.cells if "\ncatalogue = [" in cell.source]
    cell.source += CATALOGUE.replace("FILE", str(folder / "planted.py"))
    nbformat.write(notebook, folder / "atlas.ipynb")
    assert (
        cli.main(["report", str(folder / "atlas.ipynb"), "-p", "dtypes", "float32", "--out", str(folder / "out")]) == 0
    )
    return folder / "out"


def test_only_a_confirmed_fault_is_an_accusation(out):
    headline = json.loads((out / "index.json").read_text())["atlas"]["headline"]
    assert headline.endswith("1 of 6 implementations: `planted <ignores_strides> (interpreted)`.")
    table = pd.read_csv(out / "atlas.csv")
    verdicts = table.groupby(table.backend.str.extract("<(.*)>")[0]).verdict.agg(set)
    assert verdicts["right"] == {"match"} and verdicts["absent"] == {"not-run"}
    for name in ("rounds", "out_of_date", "refuses", "needs_earlier_calls"):
        assert "inconclusive" in verdicts[name] and "wrong" not in verdicts[name], name
    assert set(table.kind[table.faults == "F1"]) == {"strides", "several at once"}


def test_the_page_clears_no_doubtful_library_and_links_what_was_run(out):
    text = (out / "atlas.html").read_text()
    cleared = text.partition("right on every ordinary input that it took:")[2].partition("</li>")[0]
    assert cleared.count("<code>") == 1 and "planted &lt;right&gt;" in cleared and "<right>" not in text
    links = [part.partition('"')[0] for part in text.split('<a href="')[2:-1]]  # not the index, or the top
    assert all((out / link).is_file() for link in links)
    assert (out / links[0]).read_text().startswith("# This is a reproducer")
