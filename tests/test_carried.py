"""A notebook that carries the package, under a Python that has the requirements but no lossprobe."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from lossprobe.shipped import ROOT

pytestmark = pytest.mark.whole
PLANTED = """
import lossprobe as lp

def route(gating, k, renormalize):
    weights, ids = gating.softmax(1).topk(k)
    return ids, weights + 0.01

planted = lp.adapt("topk", route, returns=("ids", "weights"))
"""
COLAB = """
import sys, types
downloads = []
colab = types.SimpleNamespace(_message=None, files=types.SimpleNamespace(download=downloads.append))
sys.modules["google.colab"] = colab
"""
AFTERWARDS = """
print("DOWNLOADED", *downloads)
print("STATUS", subprocess.run("lossprobe check topk torch-cpu --quick", shell=True, capture_output=True).returncode)
"""


def test_it_confirms_its_reproducers_has_the_command_and_hands_over_the_zip(tmp_path):
    venv.create(tmp_path / "bare")  # a .pth file is not followed into the folder that it names, so no editable install
    site = next(tmp_path.glob("bare/lib/*/site-packages"))
    (site / "requirements.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([sys.executable, ROOT / "scripts" / "carry.py", tmp_path], check=True, capture_output=True)
    (tmp_path / "mine.py").write_text(PLANTED)

    cells = json.loads((tmp_path / "06_your_kernel.ipynb").read_text())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    sources[1] += "\nop, kernel, supports = 'topk', 'mine.py:planted', {'rows': '1..4', 'experts': 8, 'k': 2}"
    sources[-1:] = [COLAB, sources[-1], AFTERWARDS]
    (tmp_path / "cells.json").write_text(json.dumps(sources))
    run_all = "import json, IPython; shell = IPython.InteractiveShell.instance()\n"
    run_all += "for cell in json.load(open('cells.json')): shell.run_cell(cell, store_history=True).raise_error()"
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "PIP_NO_INDEX": "1"}
    python = tmp_path / "bare" / "bin" / "python"
    done = subprocess.run([python, "-c", run_all], cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert "DOWNLOADED outputs/06_bug_report/report.zip\nSTATUS 0" in done.stdout, done.stdout[-2000:] + done.stderr
    issue = (tmp_path / "outputs" / "06_bug_report" / "issue.md").read_text()
    assert "failed as described" in issue and "unconfirmed" not in issue
