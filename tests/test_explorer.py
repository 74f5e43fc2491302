import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

import lossprobe as lp
from lossprobe.shipped import notebooks


@pytest.mark.parametrize("op", ["ctc", "rnnt", "topk"])
def test_it_draws_remembers_and_shows_mistakes(op, tmp_path):
    explorer = lp.explore(op=op, folder=tmp_path)
    assert len(explorer.table) == 9 and explorer._map.value[1:4] == b"PNG"
    for text, message in ((explorer._sizes.children[0].value + ", 9", "12 cells, 9 of them"), ("<x>", "&lt;x&gt;")):
        explorer._sizes.children[0].value = text
        explorer._submit(explorer._draw)
        explorer.wait()
        assert message in explorer._status.value
    explorer._cell.index = 1
    explorer.wait()
    assert explorer._cause.value.startswith(explorer.table.verdict[0])


@pytest.fixture
def lab(tmp_path):
    """The address of the explorer's notebook in a JupyterLab on this machine."""
    shutil.copy(notebooks()["07_explore"], tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"ip": "127.0.0.1", "port": port, "IdentityProvider.token": (token := os.urandom(8).hex())}
    settings |= {"LabApp.news_url": "", "LabApp.extension_manager": "readonly"}
    settings["LabApp.check_for_updates_class"] = "jupyterlab.NeverCheckForUpdate"
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--LabApp.expose_app_in_browser=True",
    ]
    folders = {
        f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_CONFIG", "_DATA", "_RUNTIME", "LAB_WORKSPACES")
    }
    environment = os.environ | folders | {"PYTHONPATH": os.getcwd()}
    server = subprocess.Popen(command + [f"--{k}={v}" for k, v in settings.items()], cwd=tmp_path, env=environment)
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree/07_explore.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_jupyterlab_with_chromium(lab, tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1400, "height": 3400})
        tab.set_default_timeout(180_000)
        tab.goto(lab)
        tab.get_by_text("| Idle").wait_for()
        tab.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
        tab.get_by_text("18 cells, 0 of them remembered.").wait_for()
        for text, message in (("four", "must be whole numbers"), ("4, 20", "12 cells, 6 of them remembered.")):
            tab.get_by_label("target_length", exact=True).fill(text)
            tab.get_by_role("button", name="Draw", exact=True).click()
            tab.get_by_text(message).wait_for()
        tab.get_by_label("cell", exact=True).select_option(label="planted fault, target_length 20, classes 5: wrong")
        tab.get_by_text("The gradient is right at 16 labels and wrong at 17").wait_for()
        tab.get_by_role("button", name="Write bug report").click()
        tab.get_by_text("report.zip").wait_for()
        assert tab.locator("img.widget-image:visible").count() == 2
        tab.screenshot(path=tmp_path / "explorer.png")
    assert "size-threshold" in (tmp_path / "outputs" / "ctc_cell_1" / "issue.md").read_text()
