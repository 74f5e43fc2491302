"""The atlas accuses only where its rules allow. Its catalogue is swapped for kernels with planted faults."""

import json
import re
from urllib.parse import unquote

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

def doubles(gating, k, renormalize):
    weights, ids = right(gating, k, renormalize)
    return weights * (1 + (gating.shape[1] > 16)), ids

on_purpose = doubles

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
def planted(name, how="", kernel=""):
    limits = {"rows": "1..8", "experts": "1..32", "k": "1..4"}
    return "topk", f"planted <{name}>", name, f"FILE:{kernel or name}", limits, how

catalogue = [planted("doubles", "interpreted"), planted("rounds", "interpreted")]
catalogue += [planted("ignores_strides"), planted("promises_strides", kernel="ignores_strides")]
catalogue += map(planted, ["right", "on_purpose", "out_of_date", "refuses", "needs_earlier_calls", "absent"])
catalogue += [("cross_entropy", "optax", "optax", "torch-cpu", {"rows": "1..8", "classes": "2..32"})]
"""
NOTES = """
notes["topk", "planted <on_purpose>", "size-threshold"] = "convention", "It doubles its weights."
notes["topk", "planted <promises_strides>", "strides"] = "fault", "a transposed view"
notes["topk", "planted <right>", "ties"] = "fault", "a fault that was mended"
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    (folder / "planted.py").write_text(PLANTED)
    notebook = nbformat.read(shipped.notebooks()["08_libraries"], 4)
    for name, addition in {"catalogue": CATALOGUE, "notes": NOTES}.items():
        (cell,) = [cell for cell in notebook.cells if re.search(f"^{name} = ", cell.source, re.MULTILINE)]
        cell.source += addition.replace("FILE", str(folder / "planted.py"))
    nbformat.write(notebook, folder / "atlas.ipynb")
    out = folder / "the pages"
    assert cli.main(["report", str(folder / "atlas.ipynb"), "-p", "dtypes", "float32", "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="module")
def table(out):
    table = pd.read_csv(out / "atlas.csv")
    return table.assign(planted=table.backend.str.extract("<(.*)>")[0])


def test_only_a_confirmed_fault_is_an_accusation(out, table):
    headline = json.loads((out / "index.json").read_text())["atlas"]["headline"]
    assert "2 of 10 libraries" in headline
    assert "libraries: doubles (interpreted), promises_strides." in headline
    verdicts = table.groupby("planted").verdict.agg(set)
    assert verdicts["right"] == {"match"} and verdicts["absent"] == {"not-run"}
    assert table.detail[table.planted == "absent"].notna().all()
    for name in ("rounds", "out_of_date", "refuses", "needs_earlier_calls"):
        assert "inconclusive" in verdicts[name] and "wrong" not in verdicts[name], name


def test_the_same_wrong_answer_is_a_fault_only_if_the_library_did_not_mean_it(table):
    counts_as = table[table.verdict != "match"].groupby("planted").finding.agg(set)
    assert counts_as["doubles"] == counts_as["promises_strides"] == {"fault"}
    assert counts_as["on_purpose"] == {"convention"} and counts_as["ignores_strides"] == {"precondition"}
    assert set(table.kind[table.faults == "F2"]) == {"strides", "mixtures"}


def test_a_library_gets_no_credit_for_what_its_wrapper_did(table):
    """The notebook goes by the name, so torch stands in for optax here."""
    kinds = set(table.kind[table.backend == "optax"])
    assert "large scores" in kinds and not kinds & {"ignored rows", "settings", "strides", "backward pass"}


def test_the_page_clears_no_doubtful_library(out):
    text = (out / "atlas.html").read_text()

    def listed(words):
        return set(re.findall(r"planted &lt;(\w+)&gt;", text.partition(f"<li>{words}")[2].partition("</li>")[0]))

    assert listed("No fault was found in these") == {"right", "on_purpose"}
    assert listed("These lack a contiguity check") == {"ignores_strides"} and listed("These did not run") == {"absent"}
    assert "<right>" not in text


def test_the_page_links_and_holds_each_faults_script(out):
    text = (out / "atlas.html").read_text()
    links = re.findall(r'<a href="([^"]+\.py)"', text)
    assert len(links) == text.count("<pre># This is a reproducer") == 2
    assert all((out / unquote(link)).read_text().startswith("# This is a reproducer") for link in links)
