"""The operation that docs/extending.md builds works everywhere, with no change to the package."""

import re
import sys

import bench
import numpy as np
import pytest
import torch

import lossprobe as lp
from lossprobe.shipped import ROOT


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations") / "softmax"
    folder.mkdir()
    manual = (ROOT / "docs" / "extending.md").read_text()
    for name, source in re.findall(r"^```py\n# lossprobe/softmax/(\S+)\n(.*?)^```", manual, re.MULTILINE | re.DOTALL):
        (folder / name).write_text(source)
    lp.__path__.append(str(folder.parent))
    yield lp.softmax
    lp.__path__.pop()
    del lp.softmax
    for name in [name for name in sys.modules if name.startswith("lossprobe.softmax")]:
        del sys.modules[name]


def plain(logits):
    return logits.softmax(1)


def full(logits, *, bias=0, temperature=1.0):
    return ((logits + bias) / temperature).softmax(1)


def varied(softmax):
    return softmax.generate(3, 4).changed(bias=torch.arange(4).bfloat16(), temperature=2)


def test_a_variant_reaches_the_kernel_only_when_set_and_in_its_own_dtype(softmax):
    def watching(logits, **variants):
        assert (logits.dtype, variants["bias"].dtype, variants["temperature"]) == (torch.float64, torch.bfloat16, 2)
        return full(logits, **variants)

    table = lp.compare([softmax.generate(), varied(softmax)], [plain, full], isolate=False)
    assert table.verdict.tolist() == ["match", "match", "not-run", "match"] and "(bias) by name" in table.detail[2]
    assert lp.run(varied(softmax).take([2, 0]), watching, dtype="float64").verdict == "match"


def test_its_fields_are_validated_taken_saved_and_loaded(softmax, tmp_path):
    case = varied(softmax)
    with pytest.raises(ValueError, match=r"bias has shape \[2\], but there are 4 classes"):
        case.changed(bias=[1, 2])
    assert (case.take([2]).logits == case.logits[2:]).all() and case.take([2]).bias.tolist() == [0, 1, 2, 3]
    lp.save(case, tmp_path / "case.npz")
    torch.save({"x": case.logits, "offset": torch.arange(4).bfloat16(), "temperature": 2}, tmp_path / "batch.pt")
    for path in tmp_path.iterdir():
        loaded = lp.load(path, "softmax")
        assert (dict(loaded.dtypes), loaded.temperature) == ({"logits": "float32", "bias": "bfloat16"}, 2)
        np.testing.assert_array_equal(lp.reference(loaded).probs, lp.reference(case).probs)


def test_it_is_checked_explained_and_reproduced(softmax, tmp_path):
    assert lp.check("softmax", full, isolate=False).ok
    report = lp.check("softmax", lambda logits: plain(logits) * (1 + (logits.shape[1] > 100)), isolate=False)
    assert report.findings[0].summary == "The probabilities are right at 100 classes and wrong at 101."

    report = lp.check("softmax", lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True), isolate=False)
    assert (
        report.findings[0].summary == "The probabilities are wrong with scores near 100, and right with scores near 0."
    )

    def planted(logits, *, bias=0, temperature=1.0):
        return full(logits, temperature=temperature)

    report = lp.check("softmax", planted, cases=[varied(softmax)], isolate=False)
    assert "bias=bias, temperature=temperature" in (report.save(tmp_path) / "issue.md").read_text()
    bench.run_script(report, report.findings[0], full)
    with pytest.raises(AssertionError):
        bench.run_script(report, report.findings[0], planted)
