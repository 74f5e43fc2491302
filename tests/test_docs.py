"""Every Python block of the manual runs, each page in one namespace; every link, anchor and command exists."""

import inspect
import json
import re
import shlex

import pytest

import lossprobe as lp
from lossprobe import cli
from lossprobe.shipped import ROOT

pytestmark = pytest.mark.whole
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchor that GitHub gives each heading."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda path: path.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    namespace = {"__name__": "__main__"}
    exec("\n".join(blocks(page, "python")), namespace)
    for name in [name for name in namespace if name.startswith("test_")]:
        namespace[name]()


@every_page
def test_links_and_commands_exist(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "make":
            assert all(f"\n{word}:" in (ROOT / "Makefile").read_text() for word in words if "=" not in word), line
        elif program.endswith("lossprobe"):
            assert cli._parser().parse_args(words).command


def test_the_readmes_report_is_a_real_one():
    def words(text):
        return re.sub(r"(?<=\d\.\d{4})\d+", "", text).split()  # the last digits depend on the processor

    (shown,) = map(words, blocks(ROOT / "README.md", "text"))
    assert words(str(lp.check("topk", f"{ROOT}/examples/planted.py:planted_topk")))[: len(shown)] == shown


def test_the_reference_has_every_public_name_flag_and_key(tmp_path):
    text = (ROOT / "docs" / "reference.md").read_text()
    modules = {
        "lp": lp,
        **{f"lp.{name}": getattr(lp, name) for name in ("ctc", "rnnt", "topk", "cross_entropy", "plots", "page")},
    }
    names = [f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__]
    (commands,) = [action.choices for action in cli._parser()._actions if action.choices]
    names += [flag for parser in commands.values() for action in parser._actions[1:] for flag in action.option_strings]
    report = lp.check("topk", lambda *_: None, cases=[], isolate=False)
    saved = json.loads((report.save(tmp_path) / "findings.json").read_text())
    keys = [*saved, *saved["findings"][0], *inspect.signature(lp.check).parameters, *dir(report)]
    names += [f"`{key}" for key in keys if not key.startswith("_")]
    assert [name for name in names if name not in text] == []
