import os

import pytest
import torch

import lossprobe as lp

os.environ["LOSSPROBE_PROGRESS"] = "0"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, without a GPU")


def pytest_collection_modifyitems(config, items):
    if torch.cuda.is_available():
        return
    if config.getoption("--require-gpu"):
        pytest.exit("torch sees no GPU, so nothing was checked", returncode=1)
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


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
