import os

import pytest
import torch

import lossprobe as lp

os.environ["LOSSPROBE_PROGRESS"] = "0"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="without a GPU, fail rather than deselect its tests")


def pytest_collection_modifyitems(config, items):
    if torch.cuda.is_available():
        return
    if config.getoption("--require-gpu"):
        pytest.exit("torch sees no GPU, so nothing was checked", returncode=1)
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
    items[:] = [item for item in items if not item.get_closest_marker("gpu")]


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
