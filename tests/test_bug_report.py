import getpass
import json
import os
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import kernels
import pytest

import lossprobe as lp
from lossprobe import cli
from lossprobe.privacy import scrub

SOURCE = """
import os, torch
FAULT = os.path.exists(os.path.join(os.path.dirname(__file__), "fault"))

def ctc(x, targets, frames, labels, blank):
    return torch.nn.functional.ctc_loss(x, targets, frames, labels, blank, "none", True)

def planted_long(x, targets, frames, labels, blank):
    loss = ctc(x, targets, frames, labels, blank)
    return torch.where((labels > 64) & FAULT, loss.detach(), loss)

def planted_infeasible(*arguments):
    loss = ctc(*arguments)
    return loss + (loss == 0) * FAULT

def topk(x, k, renormalize):
    return x.softmax(1).topk(k) if not renormalize else (lambda w, i: (w.softmax(1), i))(*x.topk(k))

def planted_strides(x, *rest):
    return topk(x.as_strided(x.shape, (x.shape[1], 1)) if FAULT else x, *rest)

def planted_writer(x, *rest):
    return topk(x.sub_(1) if FAULT else x, *rest)

def planted_noise(x, *rest):
    return topk(x + FAULT * (os.urandom(1)[0] < 80) * torch.rand_like(x), *rest)

def planted_crash(x, k, renormalize):
    return os.abort() if FAULT and renormalize else topk(x, k, renormalize)
"""
LONG, INFEASIBLE = lp.ctc.generate(2, 120, 5, 70, "peaked:9"), lp.ctc.generate(2, 3, 5, 4)


@pytest.mark.parametrize(
    ("op", "name", "cases"),
    [
        ("ctc", "planted_long", [LONG]),
        ("ctc", "planted_infeasible", [INFEASIBLE]),
        *(("topk", f"planted_{name}", None) for name in ("strides", "writer", "noise", "crash")),
    ],
)
def test_a_reproducer_fails_until_the_fault_is_fixed(op, name, cases, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "fault").touch()
    folder = lp.check(op, f"{tmp_path}/mine.py:{name}", cases=cases).save(tmp_path / "report")
    (script,) = folder.glob("repro_1_*.py")
    text = script.read_text()
    assert text.startswith("# This is a reproducer") and "import lossprobe" not in text and text.count("\n") < 40
    (tmp_path / "fault").unlink()
    assert subprocess.run([sys.executable, script], cwd="/").returncode == 0


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    def kernel(gating, k, renormalize):
        if renormalize:
            raise IndexError(f"<script>alert(1)</script> ``` @someone {Path.home()}/secret \nimport os")
        return kernels.topk(gating, k, renormalize)

    kernel.__name__ = "<b>x</b>\nraise SystemExit"
    report = lp.check("topk", kernel)
    return report, report.save(tmp_path_factory.mktemp("report"))


def test_text_stays_text_and_private(hostile):
    _, folder = hostile
    page, issue = (folder / "report.html").read_text(), (folder / "issue.md").read_text()
    assert "<script" not in page and "<b>x" not in page and "&lt;script&gt;" in page
    assert "````text" in issue and "&lt;b>x" in issue and len(issue) < 65_536
    assert all(f"{Path.home()}/" not in path.read_text() for path in folder.glob("*.[hmjp]*"))
    (script,) = folder.glob("repro_*.py")
    assert "\nraise SystemExit" not in script.read_text() and compile(script.read_text(), "", "exec")


def test_a_kernel_that_cannot_be_imported_gets_a_template(hostile):
    (script,) = hostile[1].glob("repro_*.py")
    assert script.read_text().startswith("# This is a template") and script.read_text().count("TEMPLATE") == 1


def test_the_zip_holds_everything_and_the_case_opens(hostile):
    report, folder = hostile
    assert set(zipfile.ZipFile(folder / "report.zip").namelist()) == set(os.listdir(folder)) - {"report.zip"}
    assert (lp.load(next(folder.glob("case_1_*"))).gating == report.findings[0].case.gating).all()


def test_saving_again_removes_only_what_the_last_report_wrote(hostile, tmp_path):
    hostile[0].save(tmp_path)
    (tmp_path / "repro_9_mine.py").touch()
    lp.check("topk", "torch-cpu", cases=[], isolate=False).save(tmp_path)
    assert [path.name for path in tmp_path.glob("*_*")] == ["repro_9_mine.py"]


def test_names_are_scrubbed(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu7.example")
    assert scrub("/home/ada/x /scratch/ada on gpu7, adapter") == "~/x /scratch/USER on HOST, adapter"
    assert scrub(picture := '<img src="data:image/png;base64,x+ada/x">') == picture


def test_a_name_that_is_a_word_is_scrubbed_only_from_paths_and_addresses(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "max")
    assert scrub(code := "x/max(a)/b + x.max(), the max error") == code
    assert scrub("'/scratch/max/x', /tmp/cache_max, max@lab") == "'/scratch/USER/x', /tmp/cache_USER, USER@lab"


def test_a_saved_finding_holds_none_of_the_users_params(tmp_path):
    own = lp.topk.Case([[777.0, 778.0]], 1, params={"file": "/home/ada/batch.pt"})
    report = lp.check("topk", lambda x, *rest: kernels.topk(x * (x != 778), *rest), cases=[own], isolate=False)
    report = replace(report, findings=(replace(report.findings[0], case=own),))
    assert [dict(lp.load(path).params) for path in report.save(tmp_path).glob("*.npz")] == [{}]


def test_the_command_takes_a_packed_kernel(tmp_path, capsys):
    port = f"{Path(__file__).parents[1]}/examples/rnnt_packed.py:rnnt_loss"
    lp.save(lp.rnnt.generate(ragged=True), tmp_path / "case.npz")
    assert cli.main(["check", "rnnt", port, "--packed", "--case", str(tmp_path / "case.npz")]) == 0
    assert cli.main(["check", "topk", "torch-cpu", "--packed"]) == 2 and "no packed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kernel", "code"),
    [("torch-cpu", 0), ("mine.py:planted_writer", 1), ("mine.py:absent", 2), ("absent.py:f", 2), ("absent", 2)],
)
def test_exit_codes_and_json(kernel, code, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "fault").touch()
    monkeypatch.chdir(tmp_path)
    assert cli.main(["check", "topk", kernel, "--json"]) == code
    assert json.loads(capsys.readouterr().out)["ok"] == (code == 0)


def test_check_needs_no_jupyter_and_help_loads_nothing_heavy(tmp_path):
    def run(blocked, *arguments):
        code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); import lossprobe.cli as c; exit(c.main())"
        return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True).returncode

    jupyter = ["IPython", "ipykernel", "ipywidgets", "nbconvert", "nbformat", "papermill"]
    assert run(jupyter, "check", "topk", "torch-cpu", "--out", tmp_path) == 0
    assert run([*jupyter, "matplotlib", "seaborn", "torch", "numba", "pandas"], "--help") == 0
