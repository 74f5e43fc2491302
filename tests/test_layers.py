"""Imports point down, and a sweep needs only the lower half."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lossprobe as lp

PACKAGE = Path(lp.__file__).parent
HELPER = [
    "shipped",
    "core",
    "loss",
    "sequence",
    "ctc rnnt topk cross_entropy",
    "operations",
    "running",
    "backend",
    "table",
    "sweep",
]
UPPER = ["storage", "changes checking watching", "report", "steps", "verify", "notebook", "plots", "cli page"]
HEIGHT = {name: height for height, names in enumerate([*HELPER, *UPPER, "__main__"]) for name in names.split()}
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_layers(path):
    """Also those that are imported inside a function, or only for their types."""
    folders = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(folders):
            yield from [node.module.partition(".")[0]] if node.module else [alias.name for alias in node.names]


def test_imports_point_down():
    imports = {(layer_of(path), other) for path in MODULES for other in imported_layers(path) if other != "__version__"}
    assert ("checking", "core") in imports
    assert [(layer, other) for layer, other in imports if HEIGHT[other] >= HEIGHT[layer]] == []


def test_a_sweep_imports_nothing_of_the_upper_half_no_foreign_framework_and_no_plotting():
    code = "import sys, lossprobe as lp; lp.compare(lp.rnnt.generate(), 'torchaudio-cpu'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    layers = {name.split(".")[1] for name in loaded if name.startswith("lossprobe.")}
    assert "sweep" in layers and layers <= set(" ".join(HELPER).split())
    assert not [
        name for name in loaded if re.fullmatch(r"lossprobe\.(?!core).*\.(checks|traits|build|wrong_models)", name)
    ]
    assert not {"jax", "k2", "torchaudio", "matplotlib", "IPython", "nbconvert", "papermill", "jinja2"} & set(loaded)


@pytest.mark.parametrize("layer", ["core", "running", "checking", "storage"])
def test_the_core_names_no_operation(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        constants = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
        assert not constants & {"ctc", "rnnt", "topk", "grad", "loss", "weight", "id"}, path
        assert not {"ctc", "rnnt", "topk", "sequence"} & set(imported_layers(path)), path


def test_nothing_outside_its_folder_names_cross_entropy():
    others = [path for path in PACKAGE.rglob("*.*") if path.suffix != ".pyc" and layer_of(path) != "cross_entropy"]
    texts = {path: path.read_text() for path in others if path.suffix in (".py", ".html", ".jinja")}
    assert len(texts) > 100 and [path for path in texts if re.search("cross.?entropy", texts[path], re.I)] == []


def test_what_a_child_imports_is_python_3_8():
    code = "import sys, lossprobe.running.child; print(*map(repr, sys.modules.values()))"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    files = [path for path in MODULES if str(path) in modules]
    assert PACKAGE / "running" / "invoke.py" in files
    for file in [*files, *PACKAGE.glob("*/kernels.py"), PACKAGE / "core" / "translations.py"]:
        ast.parse(file.read_text(), feature_version=(3, 8))


def test_the_results_are_exported_and_typed():
    report = lp.check("topk", lambda *_: None, cases=[], isolate=False)
    assert isinstance(report, lp.Report) and isinstance(report.findings[0], lp.Finding)
    assert isinstance(lp.run(lp.topk.generate(), "torch-cpu"), lp.Trial) and (PACKAGE / "py.typed").exists()
