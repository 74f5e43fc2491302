"""No absolute path, user name or host name reaches what people share."""

import getpass
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import kernels
import pandas as pd
import pytest

import lossprobe as lp
from lossprobe.core.privacy import scrub
from lossprobe.notebook.command import command
from lossprobe.storage.tables import as_csv

HOMES = ["home/ada.l", "mnt/c/Users/John Smith", "home/CORP/john.smith", "gpfs/u/Zoë O'Neil (lab)"]
PLANTED = """
def route(gating, k, renormalize, table=None, more=()):  # planted: the flag is ignored
    for path in filter(None, [table, *more]):
        open(path).close()
    if gating.isnan().any():
        raise KeyError(f"see {__file__} for why")
    return gating.softmax(1).topk(k)
"""
CASE = lp.topk.Case([[1, 2]], 1, renormalize=True)


def shared_text(folder):
    with zipfile.ZipFile(folder / "report.zip") as archive:
        return "".join(archive.read(name).decode(errors="replace") for name in archive.namelist())


def run(script, **keywords):
    return subprocess.run([sys.executable, script], capture_output=True, text=True, **keywords).stderr


@pytest.mark.whole
@pytest.mark.parametrize("home", HOMES)
def test_a_bug_report_names_no_folder_and_its_script_still_runs(home, tmp_path, monkeypatch):
    (folder := tmp_path / home).mkdir(parents=True)
    (folder / "mine.py").write_text(PLANTED)
    (table := folder / "table.txt").touch()
    monkeypatch.chdir(tmp_path)
    cases, options = [CASE, lp.topk.Case([[1, float("nan")]], 1)], {"table": table, "more": [str(table)]}
    report = lp.check("topk", f"{folder}/mine.py:route", cases=cases, options=options)
    text = shared_text(out := report.save("out")) + report.details + report._repr_html_()
    assert "mine.py for why" in text
    assert not [word for word in (tmp_path.name, *folder.name.split(), "CORP", "gpfs") if word in text]

    (script,) = out.resolve().glob("repro_*renormalization.py")
    assert script.read_text().startswith("# This is a reproducer")
    assert "put its folder on PYTHONPATH" in run(script)
    variables = os.environ | {"KERNEL_TABLE": str(table), "KERNEL_MORE": str(table)}
    assert "AssertionError" in run(script, cwd=folder, env=variables)


@pytest.mark.whole
@pytest.mark.parametrize(
    ("kernel", "out"), [("src/deep/mine.py", "reports/one"), ("{}/mine.py", "out"), ("~/mine.py", "{}/../elsewhere")]
)
def test_a_script_finds_its_kernel_from_anywhere_if_that_takes_no_private_name(kernel, out, tmp_path, monkeypatch):
    (project := tmp_path / "John Smith").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(tmp_path / "ada"))
    file = Path(kernel.format(project)).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(PLANTED)
    folder = lp.check("topk", f"{kernel.format(project)}:route", cases=[CASE]).save(out.format(project))
    assert "Smith" not in shared_text(folder)
    assert "AssertionError" in run(next(folder.resolve().glob("repro_1*")), cwd="/")


@pytest.mark.parametrize("home", HOMES)
def test_text_that_others_wrote_loses_its_folders(home, tmp_path):
    (folder := tmp_path / home).mkdir(parents=True)
    assert scrub(f"no {folder}/run/a.pt here, nor in {folder}.") == "no …/a.pt here, nor in …."
    assert scrub(f"k2@{folder}/k.py:loss, <td>{folder}</td>") == "k2@…/k.py:loss, <td>…</td>"


def test_a_path_of_another_machine_does_too_and_other_slashes_stay():
    assert scrub("No such file: '/mnt/c/Users/John Smith/a b.pt'") == "No such file: '…/a b.pt'"
    assert scrub("in /Users/john and /home/CORP/john.smith/k.py, line 3") == "in … and …/k.py, line 3"
    kept = 'x/max(a)/b, a / b, </td></tr>, https://example.org/a/b, f"{out}/a/b.pt", src/a/b.py, ../a/b, "/".join(x)'
    assert scrub(kept) == kept and scrub("> /dev/null") == "> /dev/null"
    assert scrub("cannot open /mnt/c/Users/John Smith/k.py in /home/CORP/john.doe") == "cannot open …/k.py in …"
    glued = "\x1b[32m/home/j/k.py:2\x1b[0m -I/home/j/x 'a\\n/home/j/k.py' //home/j/k.py file:///home/j/k.py"
    assert scrub(glued) == "…/k.py:2 -I… 'a\\n…/k.py' /…/k.py file://…/k.py"
    assert scrub(f"{Path.home()}/a/b.pt") == "~/a/b.pt"


def test_names_are_scrubbed(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu7.example")
    assert scrub("ada on gpu7, adapter") == "USER on HOST, adapter"
    assert scrub(picture := '<img src="data:image/png;base64,x+ada/x">') == picture


def test_a_name_that_is_a_word_is_scrubbed_only_from_paths_and_addresses(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "max")
    assert scrub(code := "x/max(a)/b + x.max(), the max error") == code
    assert scrub("'/scratch/max/x', /tmp/cache_max.pt, max@lab") == "'…', …/cache_USER.pt, USER@lab"


@pytest.mark.parametrize("kind", [str, Path])
def test_paths_in_a_table_and_in_parameters(kind):
    path = kind("/mnt/c/Users/John Smith/batch.pt")
    table = lp.compare(lp.topk.Case([[1, 2]], 1, params={"file": str(path)}), kernels.topk, isolate=False)
    text = as_csv(table.assign(again=[path], several=pd.Series([[path]])))
    assert text.count("…/batch.pt") == 3 and "Smith" not in text
    remake = command("06", {"case_file": path, "options": {"a": [path]}, "kept": kind("data/batch.pt")})
    assert remake.count("…/batch.pt") == 2 and "Smith" not in remake and remake.endswith("kept data/batch.pt")
