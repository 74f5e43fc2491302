"""The experiments that live in notebooks alone: the pruned loss of 04, and the models of 05."""

import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

import lossprobe as lp
from lossprobe import cli, shipped
from lossprobe.backend.resolve import resolve

pytestmark = pytest.mark.whole
WITH_K2 = """
import sys, k2, numpy as np, torch
given = {name: torch.tensor(value) for name, value in np.load(sys.argv[1]).items()}
logits, (frames, positions) = given["logits"].float(), given["blank"].shape
boundary = torch.tensor([[0, 0, positions - 1, frames]])
label = torch.nn.functional.pad(given["label"].T[:-1], (0, 1))
for width in map(int, sys.argv[2:]):
    ranges = k2.get_rnnt_prune_ranges(label[None], given["blank"].T[None], boundary, width)
    pruned = logits.gather(2, ranges[..., None].expand(-1, -1, -1, logits.shape[3]))
    print(k2.rnnt_loss_pruned(pruned, given["targets"].long(), ranges, 0, boundary).item())
"""


@pytest.fixture(scope="module")
def pruning():
    cells = json.loads(shipped.notebooks()["04_rnnt"].read_text())["cells"]
    names = {"np": np, "lp": lp}
    for cell in cells:
        if "pruning" in cell["metadata"].get("tags", []):
            exec("".join(cell["source"]), names)
    return names


def test_a_worked_pruned_loss(pruning):
    case = lp.rnnt.Case(np.zeros((1, 2, 3, 2)), [[1, 1]], [2], [2])
    assert pruning["pruned_loss"](case, 2) == pytest.approx(np.log(16))
    assert pruning["pruned_loss"](case, 3) == pytest.approx(np.log(16 / 3))


@pytest.mark.parametrize("distribution", ["randn", "randn:4", "peaked:3", "misaligned"])
def test_the_pruned_loss_is_k2s(distribution, pruning, needs, tmp_path):
    needs("rnnt", "k2")
    case, widths = lp.rnnt.generate(1, 40, 9, 12, distribution, dtype="float64"), (2, 3, 5, 20)
    log_probs = case.logits - np.logaddexp.reduce(case.logits, axis=-1, keepdims=True)
    blank, label = pruning["occupancies"](case, log_probs)
    np.savez(tmp_path / "given.npz", logits=case.logits, targets=case.targets, blank=blank, label=label)
    python = resolve(case.operation, "k2").python or "python"
    printed = subprocess.check_output([python, "-c", WITH_K2, tmp_path / "given.npz", *map(str, widths)], text=True)
    ours = [pruning["pruned_loss"](case, width) for width in widths]
    assert ours == pytest.approx(list(map(float, printed.split())), rel=1e-5) and ours[0] > ours[-1] + 0.1


def test_your_kernel_is_judged_as_the_model_that_you_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(shipped.ROOT))
    (tmp_path / "mine.py").write_text("from benchmarks.zoo.routers import bias_in_dtype_of_logits as route  # planted")
    given = {"model": "deepseek-v3", "source": tmp_path / "mine.py", "function": "route", "tokens": 256}
    given |= {"experts": 8, "ks": 2, "distributions": "randn", "dtypes": "float32,bfloat16"}
    words = [str(word) for name, value in given.items() for word in ("-p", name, value)]
    assert cli.main(["report", "05_topk_softmax", "--out", str(tmp_path), *words]) == 0
    yours = pd.read_csv(tmp_path / "05_topk_softmax.csv").query("backend == 'your kernel'")
    assert set(yours.model) == {"DeepSeek-V3"}
    assert set(yours.dtype[yours.verdict == "wrong"]) == {"bfloat16"}


@pytest.mark.parametrize(
    ("source", "opening", "outcome"),
    [
        ("from examples.planted import planted_rnnt as loss", "Yes: `your kernel` is right", "caution"),
        ("def loss(logits, *rest):\n    return {}[0]", "NOT CHECKED: `your kernel`", "unknown"),
    ],
)
def test_a_port_is_not_accused_for_how_it_was_called(source, opening, outcome, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(shipped.ROOT))
    (tmp_path / "mine.py").write_text(source)
    given = {"kernel": f"{tmp_path}/mine.py:loss", "backends": "torchaudio-cpu", "dtypes": "float32"}
    given |= {"distributions": "randn", "target_lengths": "3", "vocabularies": "6", "pruned_lengths": "8"}
    words = [word for name, value in given.items() for word in ("-p", name, value)]
    assert cli.main(["report", "04_rnnt", "--out", str(tmp_path), *words]) == 0
    entry = json.loads((tmp_path / "index.json").read_text())["04_rnnt"]
    assert entry["headline"].startswith(opening) and entry["outcome"] == outcome  # "caution" is for the hazards

    number = r"\s*<td>([\d.e+-]+)</td>"
    elements = np.array(re.findall(rf"\]</td>{number * 3}", (tmp_path / "04_rnnt.html").read_text()), float)
    errors, budgets, ratios = elements.T
    assert len(elements) >= 2 and errors / budgets == pytest.approx(ratios, rel=0.02)
