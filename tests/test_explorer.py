import os
import shutil
import socket
import subprocess
import sys
import time
import zipfile

import pytest

import lossprobe as lp
from lossprobe.shipped import ROOT, notebooks
from lossprobe.topk.kernels import torch_topk

pytestmark = pytest.mark.whole
ROUTER = """
import time

def route(gating, k, renormalize):
    if k == 3 and len(gating) == 16:
        time.sleep(600)
    weights, ids = gating.softmax(1).topk(k)
    return (weights / weights.sum(1, keepdim=True) if renormalize else weights) * FACTOR, ids

FACTOR = 1.02  # planted
"""


def draw(explorer, **sizes):
    for box in explorer._sizes.children:
        box.value = sizes.get(box.description, box.value)
    explorer._draw_button.click()


def pick(explorer, label):
    explorer._cell.label = next(text for text, _ in explorer._cell.options if text.startswith(label))
    return explorer._cause.value


@pytest.fixture
def router(tmp_path):
    (tmp_path / "mine.py").write_text(ROUTER)
    return lp.explore({"topk": {"mine": f"{tmp_path}/mine.py:route"}}, op="topk", folder=tmp_path)


@pytest.mark.parametrize("op", ["ctc", "rnnt", "topk", "cross_entropy"])
def test_it_draws_remembers_and_shows_mistakes(op, tmp_path):
    explorer = lp.explore(op=op, folder=tmp_path)
    flags = 2 if op == "topk" else 1
    assert len(explorer.table) == 9 * flags and explorer._map.value[1:4] == b"PNG"
    box = explorer._sizes.children[0]
    for text, message in (
        (box.value + ", 9", f"{12 * flags} cells, {9 * flags} of them"),
        ("<x>", "&lt;x&gt;"),
        ("1,500", "one number or"),
    ):
        draw(explorer, **{box.description: text})
        assert message in explorer._status.value
    assert ": match." in pick(explorer, explorer.table.backend[0])


def test_a_cell_that_cannot_run_says_why_at_once_and_stops_nothing(tmp_path):
    explorer = lp.explore(op="ctc", folder=tmp_path)
    draw(explorer, target_length="4, 1000000000", classes="5", frames="20, 30")
    assert list(explorer.table.verdict) == ["match", "match", "not-run", "not-run"] and "GiB" in explorer._gaps.value
    assert {"frames 20", "frames 30"} <= {text.get_text() for axes in explorer.figure.axes for text in axes.texts}
    assert "match" in pick(explorer, "torch-cpu, target_length 4,") and explorer._errors.value
    assert "GiB" in pick(explorer, "torch-cpu, target_length 1000") and not explorer._errors.value
    explorer._op.value = "topk"
    draw(explorer, experts="4, 8", k="2, 8")
    assert list(explorer.table.verdict[::2]) == ["match", "not-run", "match", "match"]
    assert "experts" in explorer._gaps.value


@pytest.mark.parametrize("op", [lp.ctc, lp.rnnt])
def test_an_endless_target_meets_the_memory_guard(op):
    with pytest.raises(MemoryError, match="GiB"):
        op.generate(batch=64, target_length=10**9)


def test_a_kernel_that_is_not_there_is_not_run():
    explorer = lp.explore({"topk": {"mine": "absent.py:route"}}, op="topk")
    assert "there is no file" in lp.page.finding(explorer.table, "mine") and "absent.py" in explorer._gaps.value


def test_a_mended_file_is_seen_and_the_bug_report_names_its_cell(router, tmp_path):
    assert "wrong" in pick(router, "mine, experts 64, k 2")
    router._save_button.click()
    folder = tmp_path / "topk_mine_experts_64_k_2_rows_16_renormalize_False"
    assert "generate(rows=16, experts=64, k=2" in (folder / "issue.md").read_text()
    assert 'download="report.zip"' in router._saved.value and (folder / ".gitignore").read_text() == "*\n"
    (tmp_path / "mine.py").write_text(ROUTER.replace("1.02", "1"))
    assert "press Draw" in pick(router, "mine, experts 8, k 2") and not router._saved.value
    draw(router)
    assert set(router.table.verdict) == {"match"} and not router._cause.value


def test_a_draw_that_runs_out_of_time_shows_what_is_done_and_frees_the_buttons(router):
    pick(router, "mine")
    router._seconds.value = 20
    draw(router, experts="8", k="1, 3")
    assert list(router.table.query("backend == 'mine'").verdict) == ["wrong", "wrong", "not-run", "not-run"]
    assert "its time was up" in router._status.value and not (router._cause.value or router._errors.value)
    assert router._map.value and not (router._draw_button.disabled or router._cell.disabled)


def test_a_router_is_drawn_with_and_without_renormalising():
    explorer = lp.explore({"topk": {"planted": f"{ROOT}/examples/planted.py:planted_topk"}}, op="topk")
    assert set(explorer.table.query("verdict == 'wrong'").renormalize) == {True}


def test_a_wrong_cell_is_framed_whichever_output_is_shown():
    def planted(gating, k, renormalize):
        weights, ids = torch_topk(gating, k, renormalize)
        return 2 * weights - weights.detach(), ids

    explorer = lp.explore({"topk": {"planted": planted}}, op="topk")
    framed = [patch for axes in explorer.figure.axes for patch in axes.patches if patch.get_linewidth() > 1]
    assert explorer._part.value == "weight" and set(explorer.table.weight_verdict) == {"match"}
    assert len(framed) == (explorer.table.verdict == "wrong").sum() > 0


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
        for text, message in (("four", "cannot be 'four'"), ("4, 20", "12 cells, 3 of them remembered.")):
            tab.get_by_label("target_length", exact=True).fill(text)
            tab.get_by_role("button", name="Draw", exact=True).click()
            tab.get_by_text(message).wait_for()
        tab.get_by_label("cell", exact=True).select_option(label="planted fault, target_length 20, classes 5: wrong")
        tab.get_by_text("The gradient is right at 16 labels and wrong at 17").wait_for()
        tab.get_by_role("button", name="Write bug report").click()
        with tab.expect_download() as download:
            tab.get_by_role("link", name="report.zip").click()
        assert "issue.md" in zipfile.ZipFile(download.value.path()).namelist()
        assert tab.locator("img.widget-image:visible").count() == 2
        assert tab.locator(".jp-OutputArea details.live:not([open])").count() == 1  # the copy for the page
        tab.screenshot(path=tmp_path / "explorer.png")
    assert "size-threshold" in next(tmp_path.glob("outputs/ctc_planted_fault_target_length_20_*/issue.md")).read_text()
