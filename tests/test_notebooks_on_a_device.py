"""Every notebook at a small size, with the toy device standing in for the GPU."""

import json
from pathlib import Path

import pandas as pd
import pytest

from lossprobe import cli, shipped
from scripts.check_install import SMALL

pytestmark = pytest.mark.whole
TESTS = Path(__file__).parent
# IPython runs this as a notebook's kernel starts.
MOVE_TO_THE_TOY = """
from dataclasses import replace
from lossprobe import cross_entropy, ctc, rnnt, topk
from lossprobe.core import backend
for op in (ctc.OPERATION, rnnt.OPERATION, topk.OPERATION, cross_entropy.OPERATION):
    moved = [replace(each, device="toy") if each.device == "cuda" else each for each in op.backends()]
    vars(op)["backends"] = moved.copy
backend.chosen_device = lambda asked: "toy" if asked == "auto" else str(asked or "cpu")
"""
LIKE_CUDNN = f"{TESTS}/stand_ins.py:like_cudnn"
SETTINGS = {
    "00_compare": {"op": "topk", "kernels": f"{TESTS}/kernels.py:topk,torch-cuda", "quick": "true"},
    "01_ctc_backends": {"backends": "torch-cpu,torch-cuda,torch-cudnn"},
    "02_ctc_edge_cases": {"backends": f"torch-cuda,torch-cudnn,{LIKE_CUDNN}"},
    "03_ctc_k2": {"device": "toy"},
    "04_rnnt": {"device": "toy", "backends": "torchaudio-cpu,torchaudio-cuda"},
    "05_topk_softmax": {"device": "toy", "source": f"{TESTS}/kernels.py", "function": "topk"},
    "06_your_kernel": {"op": "topk", "kernel": f"{TESTS}/kernels.py:topk"},
    "08_libraries": {"libraries": "torchaudio-cuda"},
}


@pytest.mark.toy
@pytest.mark.parametrize("name", shipped.notebooks())
def test_a_notebook_runs_on_a_second_device(name, tmp_path, monkeypatch):
    startup = tmp_path / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "toy.py").write_text(MOVE_TO_THE_TOY)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", f"{TESTS}:{TESTS.parent}")
    taken = shipped.parameters(shipped.notebooks()[name])
    given = {key: value for key, value in SMALL.items() if key in taken} | SETTINGS.get(name, {})
    words = [word for key, value in given.items() for word in ("-p", key, value)]
    assert cli.main(["report", name, "--out", str(tmp_path), *words]) == 0

    text, table = (tmp_path / f"{name}.ipynb").read_text(), pd.read_csv(tmp_path / f"{name}.csv")
    headline = json.loads((tmp_path / "index.json").read_text())[name]["headline"]
    assert "nothing runs on device" not in text
    if "device" in table:
        assert (table.verdict[table.device == "toy"] == "match").any()
    elif name == "08_libraries":
        assert set(table.backend) == {"torchaudio-cuda"} and (table.verdict == "match").any()
    else:
        assert headline.startswith("OK") and "in float32 on toy" in text
    if name == "02_ctc_edge_cases":
        assert "like_cudnn` is left out in float32" in text and "rejects up to 100%" not in text
