"""A child that is forked from a warm process is as new as one that was started for the purpose."""

import os
import sys

import pytest
from numpy_kernels import route

import lossprobe as lp
from lossprobe.running import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every child is a new interpreter")
CASE = lp.topk.generate(2)
FRAMEWORK = "import os; print(os.getpid(), os.environ.get('FLAVOUR'), file=open({log!r}, 'a'), flush=True)\n"


@pytest.fixture
def told(light):
    """told(function) is the text of what it returns in a child."""

    def tell(function):
        def kernel(*_):
            raise ValueError(function())

        return lp.run(CASE, light(kernel)).detail.removeprefix("ValueError: ")

    return tell


@pytest.fixture
def framework(numpy_only, tmp_path, monkeypatch):
    """A stand-in that is installed under a framework's name, and logs each import."""
    (site,) = numpy_only.glob("lib/*/site-packages")
    monkeypatch.setenv("A_SERVER_OF_ITS_OWN", str(tmp_path))
    (site / "keras.py").write_text(FRAMEWORK.format(log=str(tmp_path / "imports")))
    yield site / "keras.py"
    (site / "keras.py").unlink()


@pytest.mark.whole
def test_children_share_a_server_and_nothing_else(told):
    def marked():
        import numpy

        numpy.marks = getattr(numpy, "marks", 0) + 1
        return f"{numpy.marks} {numpy.random.rand()}"

    first = told(marked).split()
    servers = {server.process.pid for server in processes._SERVERS.values()}
    second = told(marked).split()
    assert first[0] == second[0] == "1" and first[1] != second[1]
    assert {server.process.pid for server in processes._SERVERS.values()} == servers


@pytest.mark.whole
def test_the_tests_of_a_suite_share_a_server(told, monkeypatch):
    told(str)
    servers = set(processes._SERVERS)
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "the next test")
    told(str)
    assert set(processes._SERVERS) == servers


@pytest.mark.whole
def test_a_child_has_todays_variables_and_folder(told, monkeypatch, tmp_path):
    assert told(lambda: os.environ.get("FLAVOUR")) == "None"
    monkeypatch.setenv("FLAVOUR", "new")
    monkeypatch.chdir(tmp_path)
    assert told(lambda: os.environ["FLAVOUR"] + str(os.getcwd() == str(tmp_path))) == "newTrue"


def test_an_edit_of_the_same_length_in_the_same_second_is_seen(tmp_path, numpy_only):
    verdicts = []
    for factor in (1, 2, 1):
        (tmp_path / "helper.py").write_text(f"FACTOR = {factor}\n")
        (tmp_path / "edited.py").write_text(
            "import numpy as np, helper\n"
            "def route(x, k, renormalize):\n"
            "    ids, e = np.argsort(-x)[:, :k], np.exp(x)\n"
            f"    return np.take_along_axis(e / e.sum(1, keepdims=True), ids, 1) * {factor} * helper.FACTOR, ids\n"
        )
        for file in tmp_path.glob("*.py"):
            os.utime(file, (1e9, 1e9))
        verdicts.append(lp.run(CASE, f"{tmp_path}/edited.py:route@{numpy_only}").verdict)
    assert verdicts == ["match", "wrong", "match"]


def crashes_after_importing(x, *rest):
    os.environ["FLAVOUR"] = "set first"
    __import__("keras")
    return os.abort() if len(x) == 2 else route(x, *rest)


def imports_in_a_sweep(light, tmp_path):
    (tmp_path / "imports").write_text("")
    kernel = type(crashes_after_importing)(crashes_after_importing.__code__, {"os": os, "route": route}, "kernel")
    table = lp.compare([lp.topk.generate(rows) for rows in (1, 2, 2, 1)], light(kernel))
    assert table.verdict.tolist() == ["match", "crash", "crash", "match"]
    return (tmp_path / "imports").read_text().splitlines()


def test_restarts_import_a_framework_once_and_again_when_it_has_changed(framework, light, tmp_path):
    imports = imports_in_a_sweep(light, tmp_path)
    assert len(imports) == 2 and all(line.endswith("set first") for line in imports)  # the first child, and the server
    assert len(imports_in_a_sweep(light, tmp_path)) == 1
    os.utime(framework, (1e9, 1e9))
    assert len(imports_in_a_sweep(light, tmp_path)) == 2


@pytest.mark.parametrize(
    "unsafe",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "held = open('/dev/zero')",
    ],
)
def test_a_process_with_a_thread_or_a_device_is_not_forked(unsafe, framework, light, tmp_path):
    framework.write_text(framework.read_text() + unsafe)
    assert len(imports_in_a_sweep(light, tmp_path)) == 6  # five children, and the server


def test_forking_can_be_turned_off(framework, light, tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSPROBE_FORK", "0")
    assert len(imports_in_a_sweep(light, tmp_path)) == 5


@pytest.mark.whole
def test_a_server_that_has_died_is_replaced(told):
    assert told(lambda: "here") == "here"
    for server in processes._SERVERS.values():
        server.process.kill()
        server.process.wait()
    assert told(lambda: "here") == "here"
