import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

import lossprobe as lp
from lossprobe.core.backend import Backend
from lossprobe.report.report import Report

os.environ["LOSSPROBE_PROGRESS"] = "0"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="without a GPU, fail rather than deselect its tests")


def pytest_ignore_collect(collection_path, config):
    """A machine that runs only the GPU's tests need not have Jupyter, which other test files import."""
    if config.getoption("--require-gpu") and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text() or None


def pytest_runtest_setup(item):
    has_toy = hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend")
    if item.get_closest_marker("toy") and not has_toy:
        pytest.skip("this torch has no Python backends")


def pytest_collection_modifyitems(config, items):
    if torch.cuda.is_available():
        return
    if config.getoption("--require-gpu"):
        pytest.exit("torch sees no GPU, so nothing was checked", returncode=1)
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
    items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.fixture(autouse=True)
def cpu_unless_marked(request, monkeypatch):
    """The default device is the GPU, and most kernels of these tests are written for the CPU."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(autouse=True)
def every_headline_is_short_and_plain(monkeypatch):
    """Whatever a test checks, its reports' headlines are held to the limit, and to the field's own words."""
    reports, make = [], Report.__init__
    monkeypatch.setattr(Report, "__init__", lambda self, *given: (make(self, *given), reports.append(self))[0])
    yield
    for headline in (report.headline for report in reports):
        assert len(headline.split()) <= 45, headline
        assert not re.search(r" (probe|hazard|twin|budget|ordinary|trait|child|domain|variant)s?\b", headline), headline


@pytest.fixture(scope="session")
def backends():
    return lp.backends()


@pytest.fixture(scope="session")
def needs(backends):
    """needs(op, backend) skips the test if that backend cannot run here."""
    table = backends.set_index(["op", "backend"])

    def skip_without(op, backend):
        if not table.available[op, backend]:
            pytest.skip(table.reason[op, backend])

    return skip_without


@pytest.fixture
def transformers(monkeypatch):
    """It would take the tests' own `kernels` for the package of that name."""
    monkeypatch.setitem(sys.modules, "kernels", None)
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def numpy_only(tmp_path_factory):
    """Another environment, which holds nothing but numpy."""
    folder = tmp_path_factory.mktemp("environments") / "other"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    for path in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    return folder


@pytest.fixture
def light(numpy_only):
    """light(kernel) runs in real children of that environment, for tests that go through many of them."""
    return lambda kernel: Backend("light", kernel, python=str(numpy_only / "bin" / "python"))
