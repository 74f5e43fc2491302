"""What was written against the first release, or stored with it, keeps working.

Everything in data/release/ was made by that release, and must never be regenerated.
"""

import importlib
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import lossprobe as lp
from lossprobe import cli, page, plots, shipped

pytestmark = pytest.mark.whole
RELEASE = Path(__file__).parent / "data" / "release"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())


@pytest.mark.parametrize("name", INTERFACE["calls"])
def test_a_function_takes_its_released_arguments(name):
    """In interface.json, "=name" is a keyword-only argument."""
    module, _, attribute = name.partition(":")
    signature = inspect.signature(getattr(importlib.import_module(module), attribute))
    released = INTERFACE["calls"][name].replace(",", " ").split()
    positional = [word for word in released if word[0] not in "=*"]
    keywords = [word[1:] for word in released if word[0] == "="]
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*positional, **dict.fromkeys(keywords))
    signature.bind(**dict.fromkeys(positional + keywords))


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    assert set(INTERFACE["flags"][command]) <= set(capsys.readouterr().out.replace(",", " ").split())


@pytest.mark.parametrize("name", INTERFACE["notebooks"])
def test_a_notebook_keeps_its_parameters(name):
    now = shipped.parameters(shipped.notebooks()[name])
    for parameter, default in INTERFACE["notebooks"][name].items():
        assert type(now[parameter]) is type(default), parameter


def test_the_vocabulary_and_the_backends_stay(backends):
    assert set(INTERFACE["causes"]) <= set(lp.Cause)
    assert list(lp.Verdict) == INTERFACE["verdicts"]  # a released notebook ranks verdicts by this order
    assert set(INTERFACE["backends"]) <= set(backends.op + " " + backends.backend)


@pytest.mark.parametrize("op", INTERFACE["columns"])
def test_a_table_keeps_its_columns(op):
    table = lp.compare(getattr(lp, op).generate(), lambda *_: None, isolate=False)
    assert set(INTERFACE["columns"][op]) <= set(table.columns)


def changed_examples():
    """The released pages whose Python is no longer in the manual word for word. test_docs.py runs the others."""
    for page_name, blocks in json.loads((RELEASE / "manual_examples.json").read_text()).items():
        today = shipped.ROOT / page_name
        if not (today.exists() and all(f"```python\n{block}```" in today.read_text() for block in blocks)):
            yield pytest.param("\n".join(blocks), id=page_name)


@pytest.mark.parametrize("code", list(changed_examples()))
def test_the_released_manuals_examples_and_their_assertions_still_hold(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A corrected result: a healthy batch that is saved under the key "logits" is not the caller's mistake.
    code = code.replace('assert "look like logits" in report.advice[0]', "assert report.ok and not report.advice")
    exec(code, {"__name__": "__main__"})


def test_what_the_released_notebooks_read_from_cases_and_trials():
    case = lp.rnnt.generate(ragged=True)
    copy = lp.rnnt.Case(*case.arguments.values(), dtype="float16", params=case.params)
    assert (copy.op, copy.dtype, copy.params, copy.sizes, copy.hazard) == (
        "rnnt",
        "float16",
        case.params,
        case.sizes,
        "",
    )
    assert case.take([1]).trim().logits.shape[:3] == (1, case.logit_lengths[1], case.target_lengths[1] + 1)
    trial = lp.run(lp.ctc.generate(), "torch-cpu")
    loss = trial.parts["loss"]
    assert (trial.verdict, trial.form, trial.detail) == ("match", "plus exp(log_probs)", "")
    assert (abs(trial.outputs[0] - trial.exact.loss) == loss.errors).all() and (loss.expected == trial.exact.loss).all()
    assert loss.error == loss.errors.max() and loss.ratio == loss.ratios.max() == (loss.errors / loss.budgets).max()


def test_the_sentences_that_the_released_notebook_01_searches_for():
    forward_only = lambda *_: [0.0] * 4  # noqa: E731
    ignored = lp.compare(lp.ctc.generate(), forward_only, options={"reduction": "mean"}, isolate=False)
    assert "no reduction" in ignored.detail[0]
    assert "has run out" in lp.compare(lp.ctc.generate(1, 10_000, 10, 5, "uniform"), "torch-cpu").detail[0]


def test_the_released_opening_cell_finds_a_checkout_in_colab():
    """Importing what it names must need nothing but the standard library, since it installs the rest."""
    code = "import sys; sys.modules['google.colab'] = sys\n" + (RELEASE / "opening_cell.txt").read_text()
    code += "print(checkouts[0], 'lossprobe.report.colab' in sys.modules, 'numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=shipped.ROOT / "notebooks", capture_output=True, text=True)
    assert done.stdout.split() == [str(shipped.ROOT), "True", "False"], done.stderr


def test_released_pages_stay_in_the_index_and_their_table_opens(tmp_path):
    out = shutil.copytree(RELEASE / "pages", tmp_path / "out")
    shutil.copy(out / "earlier.ipynb", tmp_path / "later.ipynb")
    assert cli.main(["report", "--render", str(tmp_path / "later.ipynb"), "--out", str(out)]) == 0
    index = json.loads((out / "index.json").read_text())
    assert index["earlier"] == json.loads((RELEASE / "pages" / "index.json").read_text())["earlier"]
    assert (out / "later.csv").read_text() == (out / "earlier.csv").read_text() and not list(out.glob("*.bak"))
    table = pd.read_csv(out / "earlier.csv", keep_default_na=False, na_values={"weight_ratio": ""})
    assert "`torch-cpu`" in page.summary(table)
    figure = plots.heatmap(table, "weight_ratio", x="backend", y="k")
    assert [text.get_text() for text in figure.axes[0].texts].count("not run") == 2


def test_a_released_bug_report_opens_and_its_json_keeps_every_key(tmp_path):
    folder = shutil.copytree(RELEASE / "bug_report", tmp_path / "report")
    old = json.loads((folder / "findings.json").read_text())
    case = lp.load(folder / old["findings"][0]["case"])
    assert case.sizes == old["findings"][0]["sizes"]

    def planted(gating, k, renormalize):
        return gating.softmax(1).topk(k)

    report = lp.check("topk", planted, cases=[case], isolate=False)
    new = json.loads((report.save(folder) / "findings.json").read_text())
    for before, now in ((old, new), (old["findings"][0], new["findings"][0])):
        assert {key: type(now[key]) for key in before} == {key: type(value) for key, value in before.items()}
    assert (new["format"], new["ok"], new["findings"][0]["cause"]) == (1, False, "renormalization")
    assert list(report.probes.columns[:6]) == INTERFACE["probe columns"]
    assert (report.op, report.kernel, report.device, report.dtype) == ("topk", "planted", "cpu", "float32")
