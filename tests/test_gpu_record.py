"""`make gpu-check` on a machine that may have no GPU, no network and no Jupyter."""

import importlib.util
import subprocess
import sys

import pytest
import torch

from benchmarks import gpu_record
from lossprobe.shipped import ROOT
from scripts import gpu_check

pytestmark = pytest.mark.whole


@pytest.mark.parametrize("absent", [(), ("seaborn",)])
def test_packages_are_installed_only_if_one_that_it_needs_is_missing(absent, monkeypatch):
    built = []
    monkeypatch.setattr(gpu_check, "build_main", built.append)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name in gpu_check.NEEDS and name not in absent)
    python = gpu_check.interpreter()
    assert built == [["gpu"]] if absent else (python, built) == (sys.executable, [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="there, `make gpu-check` writes the whole record")
def test_without_a_gpu_or_jupyter_the_record_holds_what_ran_and_lists_the_rest(tmp_path):
    code = (
        "import sys, pathlib; sys.modules.update(dict.fromkeys(['IPython', 'ipywidgets', 'papermill', 'nbconvert']))\n"
        "from benchmarks import budget, gpu_record; budget.SHAPES = budget.SHAPES[1:2]\n"
        "sys.exit(gpu_record.main(pathlib.Path(sys.argv[1])))"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "record.md"], cwd=ROOT, check=True)
    _, *sections = (tmp_path / "record.md").read_text().split("\n## ")
    assert len(sections) == len(gpu_record.SECTIONS) and all("torch sees no cuda device" in each for each in sections)
    tables = [line for each in sections for line in each.splitlines() if line.startswith("|")]
    assert any("torch-cpu" in line and "match" in line for line in tables)
    assert not [line for line in tables if "cuda" in line.lower() or "cudnn" in line.lower()]


def test_a_section_that_breaks_costs_only_itself_and_the_exit_status(tmp_path):
    def broken():
        """Broken"""
        raise KeyError("a|b")

    assert gpu_record.main(tmp_path / "record.md", (broken, gpu_record.hardware)) == 1
    text = (tmp_path / "record.md").read_text()
    assert "broke down: KeyError('a\\|b')" in text and torch.__version__ in text
