"""What a reader meets first in a report, and in what order. conftest.py holds every headline to its length."""

import base64
import errno
import io
import json
import re

import bench
import kernels
import nbformat
import pandas as pd
import pytest
import torch

import lossprobe as lp
from lossprobe import cli
from lossprobe.shipped import ROOT

SOURCE = """
import ctypes, time

def route(gating, k, renormalize):
    weights, ids = gating.softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids

def dies(gating, k, renormalize):
    ctypes.string_at(0) if renormalize else None  # planted
    return route(gating, k, renormalize)

def hangs(gating, k, renormalize):
    time.sleep(1000 * renormalize)  # planted
    return route(gating, k, renormalize)

def raises(gating, k, renormalize):
    [0][renormalize]  # planted
    return route(gating, k, renormalize)
"""


@pytest.fixture(scope="module")
def failed():
    return bench.quick("topk", f"{ROOT}/examples/planted.py:planted_topk")


@pytest.fixture(scope="module")
def folder(failed, tmp_path_factory):
    return failed.save(tmp_path_factory.mktemp("report"))


def test_a_right_kernel_hears_of_no_failure_unless_it_asks():
    report = lp.check("ctc", torch.nn.CTCLoss(), cases=[])
    assert report.headline == "OK: CTCLoss is right on a few small test inputs, up to rounding."
    assert not re.search("wrong|fail|hazard", str(report))


def test_the_finding_comes_first_and_the_counts_and_signature_last(failed, folder):
    parts = "renormalize=True", "Observed", "expected 1.0", "Likely cause", "What to do", " right, ", "called with"
    for text in (str(failed), (folder / "issue.md").read_text(), (folder / "report.html").read_text()):
        places = [text.index(part) for part in parts]
        assert places == sorted(places)


def test_the_json_keeps_the_counts_and_the_signature(failed):
    notes = " ".join(failed.to_dict()["notes"])
    assert f"{failed.probes.verdict.eq('wrong').sum()} wrong" in notes and "(gating, k, renormalize)" in notes


def test_the_page_holds_its_script_and_table_and_names_what_else_to_attach(failed, folder):
    page = (folder / "report.html").read_text()
    held = re.findall(r'download="([^"]+)"[^>]*href="data:[^,]+,([^"]+)"', page)
    files = {name: base64.b64decode(data) for name, data in held}
    assert files["repro_1_renormalization.py"] == (folder / "repro_1_renormalization.py").read_bytes()
    assert pd.read_csv(io.BytesIO(files["results.csv"])).verdict.tolist() == failed.probes.verdict.tolist()
    assert 'href="report.zip"' in page and "<code>planted.py</code>, which is not in this report" in page
    assert "`planted.py`, which is not in this report" in (folder / "issue.md").read_text()


@pytest.mark.parametrize(("name", "line"), [("dies", 9), ("hangs", 13), ("raises", 17)])
def test_a_crash_shows_the_kernels_own_line(name, line, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    supports = {"rows": 2, "experts": 4, "k": 2, "renormalize": [False, True]}
    report = lp.check("topk", f"{tmp_path}/mine.py:{name}", quick=True, timeout=1, supports=supports)
    assert report.verdict == "FAILED" and "Fatal Python error" not in report.details
    assert f"mine.py, line {line}: `{SOURCE.splitlines()[line - 1].strip()}`" in str(report)


def test_a_long_error_is_cut_between_words_and_follows_the_headline(tmp_path):
    def kernel(gating, k, renormalize):
        if len(gating) > 8:
            raise ValueError("unsupported " * 500)
        return kernels.topk(gating, k, renormalize)

    report = bench.quick("topk", kernel)
    assert report.headline.startswith("LIMITED: The kernel refuses more than 8 rows.")
    for text in (report.details, (report.save(tmp_path) / "issue.md").read_text()):
        assert set(re.findall(r"\buns\w*", text)) == {"unsupported"} and "supports={" in text


def test_a_full_disk_is_named_and_the_earlier_page_is_marked_stale(tmp_path, monkeypatch, capsys):
    def fills_the_disk(source, target, *arguments, **options):
        target.write_text('{"cells": [{"source": "unterm')
        raise OSError(errno.ENOSPC, "No space left on device")

    cell = nbformat.v4.new_code_cell("1", outputs=[nbformat.v4.new_output("stream", text="1")])
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "mine.ipynb")
    command = ["report", str(tmp_path / "mine.ipynb"), "--out", str(tmp_path / "out")]
    assert cli.main([*command, "--render"]) == 0
    monkeypatch.setattr("papermill.execute_notebook", fills_the_disk)
    assert cli.main(command) == 1 and "No space left on device" in capsys.readouterr().out
    assert "This page is stale" in (tmp_path / "out" / "mine.html").read_text()
    assert "No space left" in json.loads((tmp_path / "out" / "index.json").read_text())["mine"]["error"]


def test_a_class_is_not_taken_for_a_kernel():
    report = lp.check("ctc", "torch.nn:CTCLoss", quick=True)
    assert report.verdict == "NOT CHECKED" and "it is a class" in report.headline and "CTCLoss()" in str(report)


def test_the_lengths_of_the_smallest_input_are_given_where_they_differ():
    def planted(x, targets, frames, labels, blank):
        return kernels.ctc(x, targets, frames, labels, blank) + (len(set(frames.tolist())) > 1)

    report = bench.quick("ctc", planted)
    assert f"input_lengths = {report.findings[0].case.input_lengths.tolist()}" in str(report)


def test_every_cause_is_explained_in_whole_sentences():
    for cause in lp.Cause:
        assert all(re.fullmatch(r"[A-Z].{15,}\.", text) for text in (cause.meaning, cause.advice)), cause
