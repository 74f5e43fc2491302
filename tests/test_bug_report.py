import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import bench
import kernels
import pytest
import torch

import lossprobe as lp
from lossprobe import cli

SOURCE = """
import os, torch
FAULT = os.path.exists(os.path.join(os.path.dirname(__file__), "fault"))

def topk(x, k, renormalize):
    return x.softmax(1).topk(k) if not renormalize else (lambda w, i: (w.softmax(1), i))(*x.topk(k))

def planted_writer(x, *rest):
    return topk(x.sub_(1) if FAULT else x, *rest)

def planted_crash(x, k, renormalize):
    return os.abort() if FAULT and renormalize else topk(x, k, renormalize)
"""


@pytest.mark.whole
def test_a_script_runs_on_its_own_and_fails_until_the_fault_is_fixed(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "fault").touch()
    case = lp.topk.Case([[1, 2]], 1, renormalize=True)
    folder = lp.check("topk", f"{tmp_path}/mine.py:planted_crash", cases=[case]).save(tmp_path / "report")
    (script,) = folder.glob("repro_1_*.py")
    text = script.read_text()
    assert text.startswith("# This is a reproducer") and "import lossprobe" not in text
    (tmp_path / "fault").unlink()
    assert subprocess.run([sys.executable, script], cwd="/").returncode == 0


def test_the_table_and_the_script_hold_the_same_expectations_in_the_kernels_own_form(tmp_path):
    planted = kernels.no_gradient_above(64)
    report = lp.check("ctc", planted, cases=[lp.ctc.generate(1, 120, 5, 70, "peaked:9")], isolate=False)
    folder, (finding,) = report.save(tmp_path), report.findings
    issue, page = (folder / "issue.md").read_text().replace("\\", ""), (folder / "report.html").read_text()
    in_issue = re.findall(r"^\| (grad\[.*\]) \| \S+ \| (\S+) \| (\S+) \|$", issue, re.MULTILINE)
    in_page = re.findall(r"<tr><td>(grad\[.*?\])</td><td>.*?</td><td>(.*?)</td><td>(.*?)</td>", page)
    in_script = re.findall(r"expect\((grad\[.*\]), (\S+), (\S+)\)", next(folder.glob("repro_*")).read_text())
    assert len(in_script) == 4 and in_issue == in_page == in_script
    faulty, mended = (lp.run(finding.case, each, isolate=False).outputs[1] for each in (planted, kernels.ctc))
    for element, expected, tolerance in in_script:
        assert abs(eval(element, {"grad": faulty}) - float(expected)) > 2 * float(tolerance)
        assert abs(eval(element, {"grad": mended}) - float(expected)) < float(tolerance)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    def kernel(gating, k, renormalize):
        if renormalize:
            raise IndexError(f"<script>alert(1)</script> ``` @someone {Path.home()}/secret \nimport os")
        return kernels.topk(gating, k, renormalize)

    kernel.__name__ = "<b>x</b>\nraise SystemExit"
    report = bench.quick("topk", kernel, supports={"renormalize": [False, True]})
    return report, report.save(tmp_path_factory.mktemp("report"))


def test_text_stays_text_and_private(hostile):
    _, folder = hostile
    page, issue = (folder / "report.html").read_text(), (folder / "issue.md").read_text()
    assert "<script" not in page and "<b>x" not in page and "&lt;script&gt;" in page
    assert "````text" in issue and "<b>x" not in re.sub(r"(?ms)^(`{3,}).*?^\1$", "", issue) and len(issue) < 65_536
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


def test_saving_keeps_what_the_user_wrote(hostile, tmp_path):
    theirs = {name: f"my own {name}" for name in ("issue.md", "report.html", "findings.json", "report.zip")}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    (template,) = hostile[0].save(tmp_path).glob("repro_*.py")
    template.write_text("filled in")
    for _ in range(2):
        hostile[0].save(tmp_path)
    kept = {path.name.removesuffix(".1.bak"): path.read_text() for path in tmp_path.glob("*.bak")}
    assert kept == theirs | {template.name: "filled in"}
    template.write_text("filled in again")
    lp.check("topk", "torch-cpu", cases=[], isolate=False).save(tmp_path)
    assert template.read_text() == "filled in again"


def test_a_template_that_was_filled_in_and_zipped_again_is_kept_too(hostile, tmp_path):
    (template,) = hostile[0].save(tmp_path).glob("repro_*.py")
    template.write_text("filled in")
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        names, comment = archive.namelist(), archive.comment
    with zipfile.ZipFile(tmp_path / "report.zip", "w") as archive:
        archive.comment = comment
        for name in names:
            archive.write(tmp_path / name, name)
    hostile[0].save(tmp_path)
    assert (tmp_path / f"{template.name}.1.bak").read_text() == "filled in"


def test_an_interrupted_save_leaves_the_earlier_report_whole(hostile, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in hostile[0].save(tmp_path).iterdir()}
    monkeypatch.setattr("lossprobe.report.bug.issue", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        hostile[0].save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.whole
def test_a_report_is_about_one_fault_and_spends_one_line_on_the_hazards(tmp_path):
    def planted(x, *rest):  # no gradient for an empty target; and unlike torch, it minds NaN in the padding
        loss = kernels.ctc(x, *rest)
        return torch.where(rest[2] == 0, loss.detach(), loss) + (0 * x.sum().detach() if x.isnan().any() else 0)

    small = {"batch": range(1, 6), "classes": range(2, 9), "labels": range(7), "frames": range(1, 15)}
    report = lp.check("ctc", planted, supports=small, isolate=False)
    issue = (report.save(tmp_path) / "issue.md").read_text()
    assert issue.startswith("**FAILED: The gradient is wrong with an empty target")
    assert issue.index("| observed |") < issue.index("```python") < issue.index("Other findings")
    assert issue.count("| observed |") == issue.count("```python") == 1
    assert issue.count("which counts only if you set `strict`") == 1
    assert issue.count("- Another fault") == 1 and "NaN" in issue.partition("- Another fault")[2].splitlines()[0]


@pytest.mark.whole
def test_a_passing_report_fits_on_a_screen_and_the_rest_is_there_on_request():
    report = lp.check("ctc", "torch-cpu")
    assert sum(1 + len(line) // 100 for line in str(report).splitlines()) <= 24
    assert "Covered:" in report.details and all(each.summary in report.details for each in report.findings)


def test_a_saved_finding_holds_none_of_the_users_params(tmp_path):
    own = lp.topk.Case([[777.0, 778.0]], 1, params={"file": "/home/ada/batch.pt"})
    report = lp.check("topk", lambda x, *rest: kernels.topk(x * (x != 778), *rest), cases=[own], isolate=False)
    assert [dict(lp.load(path).params) for path in report.save(tmp_path).glob("*.npz")] == [{}]


def test_the_command_takes_a_packed_kernel(tmp_path, capsys):
    port = f"{Path(__file__).parents[1]}/examples/rnnt_packed.py:rnnt_loss"
    lp.save(lp.rnnt.generate(ragged=True), tmp_path / "case.npz")
    assert cli.main(["check", "rnnt", port, "--packed", "--case", str(tmp_path / "case.npz")]) == 0
    assert (
        cli.main(["check", "topk", "torch-cpu", "--packed"]) == 2 and "no choice of layout" in capsys.readouterr().err
    )


@pytest.mark.whole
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


@pytest.mark.whole
def test_check_needs_no_jupyter_and_help_loads_nothing_heavy(tmp_path):
    def run(blocked, *arguments):
        code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); import lossprobe.cli as c; exit(c.main())"
        return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True).returncode

    jupyter = ["IPython", "ipykernel", "ipywidgets", "nbconvert", "nbformat", "papermill"]
    assert run(jupyter, "check", "topk", "torch-cpu", "--out", tmp_path) == 0
    assert run([*jupyter, "matplotlib", "seaborn", "torch", "numba", "pandas"], "--help") == 0


def test_a_reproducer_has_the_settings_that_the_fault_needs(tmp_path, monkeypatch):
    def planted(gating, k, renormalize):
        weights, ids = kernels.topk(gating, k, renormalize)
        return weights + (0 if torch.backends.cudnn.enabled else 0.01), ids

    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    report = bench.quick("topk", planted)
    torch.backends.cudnn.enabled = True
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], planted, tmp_path)


def test_a_script_says_if_what_it_shows_is_no_fault(tmp_path):
    report = lp.check("ctc", torch.nn.CTCLoss(), supports={"frames": range(1, 13), "classes": range(2, 9)})
    report.save(tmp_path)
    texts = [" ".join(path.read_text().replace("#", "").split()) for path in tmp_path.glob("*.py")]
    assert report.ok and any("That is no fault." in text for text in texts)
    assert all("That is no fault." in text or "does not count as a fault." in text for text in texts)
    assert any(finding.hazard for finding in report.findings)


def test_a_gradient_index_comes_with_its_axes():
    def planted(logits, targets, frames, labels):  # batch first, while the report's indices are time first
        loss = torch.nn.functional.ctc_loss(logits.log_softmax(2).transpose(0, 1), targets, frames, labels, 0, "none")
        return 2 * loss - loss.detach()

    assert "axes are [frames, batch, classes]" in str(lp.check("ctc", planted, quick=True, isolate=False))


def test_a_generated_batch_is_cut_down_to_a_small_input():
    def planted(*arguments):
        return 2 * torch.nn.functional.ctc_loss(*arguments, reduction="none")

    def when_ragged(x, targets, frames, labels, blank):
        return planted(x, targets, frames, labels, blank) / (1 if x.shape[0] > 10 else 2)

    for kernel, most in ((planted, 20), (when_ragged, 100)):
        report = lp.check("ctc", kernel, cases=lp.ctc.generate(), isolate=False)
        assert report.findings[0].case.log_probs.size <= most
