"""Every Python block of the manual runs, each page in one namespace; every link and command in it exists."""

import re
import shlex

import pytest

from lossprobe import cli
from lossprobe.shipped import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda path: path.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})


@every_page
def test_links_and_commands_exist(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "make":
            assert all(f"\n{word}:" in (ROOT / "Makefile").read_text() for word in words if "=" not in word), line
        elif program.endswith("lossprobe"):
            assert cli._parser().parse_args(words).command
