"""The output folder loses nothing to a rerun that fails, is interrupted, or has company."""

import json
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest

from lossprobe import cli
from lossprobe.notebook import execute
from lossprobe.report.html import ANSWER


@pytest.fixture
def render(tmp_path):
    """render(name=headline, ...) publishes executed notebooks into tmp_path/out. One without a headline failed."""

    def rendered(**headlines):
        for name, headline in headlines.items():
            data = {"text/html": f"<p>{headline}</p>", ANSWER: {"headline": headline, "csv": f"a\n{headline}\n"}}
            output = nbformat.v4.new_output("display_data", data)
            if not headline:
                output = nbformat.v4.new_output("error", ename="Oops", evalue="planted", traceback=[])
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1", outputs=[output])])
            nbformat.write(notebook, tmp_path / f"{name}.ipynb")
        paths = [str(tmp_path / f"{name}.ipynb") for name in headlines]
        return cli.main(["report", "--render", *paths, "--out", str(tmp_path / "out")])

    return rendered


def contents(folder):
    return {path.name: path.read_text() for path in (folder / "out").iterdir()}


def test_a_failed_rerun_leaves_the_page_marked_as_stale_until_one_succeeds(render, tmp_path):
    assert [render(one="first"), render(one=""), render(one="")] == [0, 1, 1]
    files = contents(tmp_path)
    assert "first" in files["one.html"] and files["one.html"].count("This page is stale") == 1
    assert "first" in files["one.csv"] and "stale" in files["index.html"] and "Oops" in files["index.html"]
    assert render(one="second") == 0
    files = contents(tmp_path)
    assert sorted(files) == ["index.html", "index.json", "one.csv", "one.html", "one.ipynb"]
    assert "stale" not in files["one.html"] + files["index.html"]


def test_an_interrupt_leaves_the_pages_that_were_not_yet_replaced(render, tmp_path, monkeypatch):
    render(one="first", two="first")
    before, executed = contents(tmp_path), execute._executed

    def interrupted(path):
        if path.stem == "two":
            raise KeyboardInterrupt
        return executed(path)

    monkeypatch.setattr(execute, "_executed", interrupted)
    assert render(one="second", two="second", three="second") == 130
    files = contents(tmp_path)
    assert "second" in files["one.html"] and files["two.html"] == before["two.html"]
    index = json.loads(files["index.json"])
    assert (index["two"]["headline"], index["three"]["error"]) == ("first", "It has not finished.")


def test_commands_that_share_a_folder_keep_each_others_pages(render, tmp_path):
    names = [f"page{number}" for number in range(6)]
    render(warm="up")
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda name: render(**{name: name}), names)) == {0}
    files = contents(tmp_path)
    assert [json.loads(files["index.json"])[name]["headline"] for name in names] == names
    assert all(f'href="{name}.html"' in files["index.html"] for name in names)


@pytest.mark.parametrize("file", ["one.csv", "one.html", "index.html"])
def test_an_output_that_was_edited_is_kept(file, render, tmp_path):
    render(one="first")
    (tmp_path / "out" / file).write_text(edited := f"my notes {contents(tmp_path)[file]}")
    render(one="second")
    assert {name: text for name, text in contents(tmp_path).items() if "bak" in name} == {f"{file}.1.bak": edited}
