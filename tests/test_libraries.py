"""Other people's libraries: built in, wrapped, and named in a report. No test needs a bug of theirs to stay unfixed.

Those that are not installed are skipped. After `make atlas`, `.envs/atlas/bin/python -m pytest` runs them all.
"""

import importlib.metadata
import importlib.util
import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import bench
import kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from examples.libraries.borrowing import borrow, empty_parents
from lossprobe.backend.resolve import resolve
from lossprobe.report.locating import Locator
from lossprobe.running.libraries import versions_behind
from lossprobe.shipped import ROOT

WRAPPERS = f"{ROOT}/examples/libraries/from_"


def skip_without(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")


def ordinary(op):
    if op == "topk":
        return [lp.topk.generate(3, 12, 2, kind, renormalize=True) for kind in ("randn", "ties")]
    return [getattr(lp, op).generate(2, 7, 5, 3, "softmax", ragged=True, blank=blank, repeats=1) for blank in (0, 4)]


@pytest.mark.whole
@pytest.mark.parametrize(
    ("op", "kernel", "package", "has_gradient"),
    [
        ("ctc", "tensorflow-sparse", "tensorflow", True),
        ("ctc", "tensorflow-dense", "tensorflow", True),
        ("ctc", f"{WRAPPERS}tf_seq2seq_losses.py:classic", "tf_seq2seq_losses", True),
        ("rnnt", "warprnnt-numba", "warprnnt_numba", True),
        *(("rnnt", f"{WRAPPERS}nemo.py:{name}_loss", "nemo", True) for name in ("numba", "pytorch", "numpy")),
        ("topk", f"{WRAPPERS}megatron.py:router", "megatron", True),
        ("topk", f"{WRAPPERS}vllm.py:cpu_router", "vllm", True),
        ("topk", f"{WRAPPERS}vllm_triton.py:interpreted", "vllm", True),
        ("topk", f"{WRAPPERS}sglang.py:torch_native", "sglang", True),
        ("topk", f"{WRAPPERS}sglang.py:interpreted", "sglang", False),
        ("topk", f"{WRAPPERS}flag_gems.py:interpreted", "flag_gems", False),
    ],
    ids=lambda value: str(value).rpartition("/")[2],
)
def test_a_library_is_right_on_plain_input_or_else_not_run(op, kernel, package, has_gradient):
    table = lp.compare(ordinary(op), kernel)
    if importlib.util.find_spec(package):
        assert table.verdict.isin(["match", "convention"]).all(), table.detail.tolist()
        assert table.grad_ratio.notna().all() == has_gradient
    else:
        assert (table.verdict == "not-run").all() and table.detail.str.contains("not installed|No module").all()


@pytest.mark.parametrize("framework", ["tensorflow", "jax", "torch", "numpy"])
def test_keras_on_each_framework(framework, monkeypatch):
    skip_without("keras")
    skip_without(framework)
    monkeypatch.setenv("KERAS_BACKEND", framework)
    table = lp.compare(ordinary("ctc"), "keras")
    assert (table.verdict == "match").all() and table.grad_ratio.notna().all() == (framework != "numpy")
    assert lp.run(lp.ctc.generate(dtype="float64"), "keras").verdict == "refused"


@pytest.mark.parametrize("backend", ["tensorflow-sparse", "tensorflow-dense", "keras"])
def test_bfloat16_reaches_the_library(backend):
    skip_without("tensorflow")
    assert lp.run(lp.ctc.generate(2, 7, 5, 3, dtype="bfloat16"), backend).verdict == "match"


def test_a_library_that_computes_in_float32_is_not_accused_on_plain_numbers(transformers):
    case = lp.topk.Case([[1.0, 2, 3.3, 0.1]], 2, True)
    assert "give them float32" in lp.run(case, "transformers", isolate=False).detail
    assert lp.check("topk", "transformers", cases=[case], isolate=False).ok


def test_speechbrains_kernels_run_in_the_simulator():
    skip_without("speechbrain")
    report = lp.check("rnnt", f"{WRAPPERS}speechbrain.py:simulated", cases=[], supports={"frames": range(1, 5)})
    assert report.checked and report.environment["speechbrain"] == importlib.metadata.version("speechbrain")


def test_a_script_sets_the_framework_that_keras_was_on(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    assert (
        Locator(Path()).kernel_lines(resolve(lp.ctc.OPERATION, "keras"))[0] == "os.environ['KERAS_BACKEND'] = 'torch'"
    )


@pytest.mark.parametrize("model", lp.topk.MODELS)
def test_transformers_finds_a_class_for_any_models_settings(model, transformers):
    case = lp.topk.generate(8, **lp.topk.MODELS[model])
    assert lp.run(case, "transformers", isolate=False).verdict == "match"


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {"model": "Mixtral"}),
        ({"scale": 2.0, "renormalize": True}, {}),
        ({"scoring": "sigmoid"}, {"model": "qwen3-moe"}),
        ({"scoring": "sigmoid", "groups": 4, "top_groups": 2}, {}),
        ({"softcap": 3.0}, {}),
    ],
)
def test_transformers_is_not_accused_of_what_it_cannot_be_asked(settings, options, transformers):
    trial = lp.run(lp.topk.generate(4, 16, 2, **settings), "transformers", options=options, isolate=False)
    assert trial.verdict in ("refused", "not-run")


def test_the_model_of_supports_chooses_transformers_class(transformers, monkeypatch):
    monkeypatch.delattr("transformers.models.glm4_moe.modeling_glm4_moe.Glm4MoeTopkRouter")
    check = partial(lp.check, "topk", "transformers", cases=[], isolate=False)
    assert "no class that routes for GLM-4.5" in check(supports="glm 4.5").headline
    assert check(supports="Kimi K2").ok


@pytest.mark.parametrize("forward", [lambda self, x: x, lambda self, x: x.topk(2)[::-1]])
def test_a_router_of_an_older_transformers_is_not_run(forward, transformers, monkeypatch):
    monkeypatch.setattr("transformers.models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeTopKRouter.forward", forward)
    assert lp.run(lp.topk.generate(3, 8, 2), "transformers", isolate=False).verdict == "not-run"


@pytest.fixture
def slow(monkeypatch):
    """torch, as a backend that is said to take a second for each frame over 12."""
    backend = replace(lp.ctc.OPERATION.backends()[0], cpu_seconds=lambda sizes: sizes["frames"] - 12)
    monkeypatch.setitem(vars(lp.ctc.OPERATION), "backends", lambda: [backend])
    return backend.name


def test_a_slow_backend_takes_a_large_case_only_by_name(slow):
    cases = [lp.ctc.generate(2, frames, 5, 3) for frames in (10, 50)]
    assert lp.compare(cases).verdict.tolist() == ["match", "not-run"]
    assert lp.compare(cases, slow).verdict.tolist() == ["match", "match"]


def test_a_slow_backend_is_spared_large_probes_but_not_the_users_batch(slow):
    report = bench.quick("ctc", slow)
    assert report.ok and report.covered["sizes: frames"].startswith("1 not run")
    assert any("slow at that size" in gap for gap in report.not_covered)
    assert (bench.quick("ctc", slow, cases=[lp.ctc.generate(2, 50, 5, 3)]).probes.verdict == "match").iloc[:-1].all()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The distribution Made-Up 2.1, whose package `madeup` claims to be 0.0, and cannot be imported whole."""
    site = tmp_path / "libraries"
    files = {
        "Made_Up-2.1.dist-info/METADATA": "Name: Made-Up\nVersion: 2.1\n",
        "Made_Up-2.1.dist-info/RECORD": "madeup/__init__.py,,\n",
        "madeup/__init__.py": "__version__ = '0.0'\nraise ImportError('it needs a GPU')",
        "madeup/inner/__init__.py": "",
        "madeup/inner/half.py": "HALF = 0.5",
        "madeup/inner/whole.py": "from madeup.inner.half import HALF",
        "madeup/routing.py": (
            "from __future__ import annotations\nimport absent\nfrom absent import log\nimport torch\n"
            "FACTOR: float = 0.5\nabsent.start()\n"
            "def scaled(weights): return weights * FACTOR\n"
            "def route(gating: torch.Unknown, k, renormalize):\n"
            "    log(k)\n    weights, ids = torch.softmax(gating, 1).topk(k)\n    return scaled(weights), ids\n"
        ),
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.syspath_prepend(site)
    yield site
    for name in [name for name in sys.modules if name.startswith("madeup")]:
        del sys.modules[name]


def test_borrowing_runs_only_what_a_function_needs(installed):
    logged = []
    weights, _ = borrow("madeup.routing", "route", log=logged.append).route(torch.zeros(1, 4), 2, False)
    assert weights.tolist() == [[0.125, 0.125]] and logged == [2] and "madeup" not in sys.modules
    with pytest.raises(ImportError, match="has no other"):
        borrow("madeup.routing", "other")
    with pytest.raises(ModuleNotFoundError, match="absent is not installed"):
        borrow("absent.routing", "route")


def test_a_folder_can_be_imported_without_the_packages_above_it(installed):
    with empty_parents("madeup.inner"):
        assert importlib.import_module("madeup.inner.whole").HALF == 0.5
    assert "madeup" not in sys.modules


def test_the_libraries_behind_a_kernel(installed):
    theirs = borrow("madeup.routing", "route", log=print)

    def imports_it(x):
        def inner():
            from madeup.routing import route

            return route

        return inner()(x)

    class Holder(torch.nn.Module):
        def forward(self, x):
            return theirs.route(x)

    ways = theirs.route, partial(theirs.route, k=2), imports_it, Holder(), torch.nn.Sequential(Holder())
    for kernel in (*ways, Holder().forward, lambda x: imports_it(x), torch.no_grad()(imports_it)):
        assert versions_behind(kernel) == {"Made-Up": "2.1"}, kernel
    assert versions_behind(lambda x: json.dumps(np.exp(x))) == {"numpy": np.__version__}
    assert versions_behind(kernels.topk) == versions_behind(torch.nn.CTCLoss()) == {}


@pytest.mark.whole
def test_a_bug_report_gives_the_version_that_it_accuses(installed, tmp_path):
    (tmp_path / "wrapper.py").write_text(
        f"import sys; sys.path += [{str(installed)!r}, {str(ROOT / 'examples' / 'libraries')!r}]\n"
        "from borrowing import borrow\nplanted = borrow('madeup.routing', 'route', log=id).route\n"
    )
    report = lp.check("topk", f"{tmp_path}/wrapper.py:planted", cases=[], supports={"renormalize": False, "scale": 1})
    folder = report.save(tmp_path / "report")
    saved = json.loads((folder / "findings.json").read_text())
    assert saved["environment"]["Made-Up"] == "2.1" and "Made-Up: 2.1" in (folder / "issue.md").read_text()
    assert [finding["confirmed"] for finding in saved["findings"]] == [True]
    assert (report.probes.finding == 1).equals(report.probes.verdict == "wrong")
