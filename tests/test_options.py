"""What the user asks for reaches the kernel, however the kernel is named."""

import functools
import subprocess
import sys

import kernels
import pytest
import torch

import lossprobe as lp
from lossprobe.shipped import ROOT

CASE = lp.ctc.generate()
SOURCE = f"""
import sys, torch
sys.path.insert(0, {str(ROOT / "examples")!r})
import rnnt_packed

def ctc(x, targets, frames, labels, blank, reduction="none", factor=1):
    return factor * torch.nn.functional.ctc_loss(x, targets, frames, labels, blank, reduction)

def packed(*arguments, prefix=None):
    assert sys.prefix == prefix, sys.prefix
    return rnnt_packed.rnnt_loss(*arguments)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / f"{tmp_path.name}.py").write_text(SOURCE)
    return tmp_path / f"{tmp_path.name}.py"


@pytest.mark.parametrize("isolate", [True, False])
def test_options_reach_a_kernel_in_a_file(file, isolate):
    trial = lp.run(CASE, f"{file}:ctc", options={"reduction": "sum", "factor": 2}, isolate=isolate)
    assert trial.outputs[0] == pytest.approx(2 * lp.reference(CASE).loss.sum())


def test_a_misspelt_option_of_a_kernel_in_a_file_is_an_error(file):
    with pytest.raises(ValueError, match="no ctc backend takes the option 'facter'; they take factor, "):
        lp.run(CASE, f"{file}:ctc", options={"facter": 2}, isolate=False)


class Module(torch.nn.Module):
    def forward(self, x, targets, frames, labels, blank, reduction="none"):
        return kernels.ctc(x, targets, frames, labels, blank, reduction=reduction)


def required(x, targets, frames, labels, blank, reduction):
    return kernels.ctc(x, targets, frames, labels, blank, reduction=reduction)


@pytest.mark.parametrize("kernel", [kernels.ctc, Module(), required, functools.partial(required, reduction="none")])
def test_each_kind_of_signature_gets_the_options_that_it_takes_and_the_rest_are_named(kernel):
    row = lp.compare(CASE, kernel, options={"reduction": "sum", "output_beam": 3}, isolate=False).iloc[0]
    assert (row.verdict, row.ignored_options, row.detail) == ("match", "output_beam", "it has no output_beam")
    assert lp.run(CASE, kernel, options={"reduction": "sum"}, isolate=False).outputs[0].shape == ()


def test_an_option_that_kwargs_swallows_is_named_and_no_fault():
    options = {"reduction": "mean", "zero_infinity": True}
    row = lp.compare(CASE, lambda *given, **_: kernels.ctc(*given), options=options, isolate=False).iloc[0]
    assert (row.verdict, row.ignored_options) == ("match", "reduction")


def test_an_option_is_not_dropped_for_an_error_on_some_inputs():
    def kernel(gating, k, renormalize, **options):
        return kernels.topk(gating, k, renormalize, **options if len(gating) > 20 else {})

    report = lp.check("topk", kernel, cases=[lp.topk.generate(30)], options={"fast": True}, isolate=False)
    assert not report.ok and "more than 20 rows" in report.headline


def test_a_check_says_which_options_the_kernel_did_not_get_and_its_script_passes_the_others(file, tmp_path):
    report = lp.check("ctc", f"{file}:ctc", cases=[], options={"factor": 2, "zero_infinity": True}, isolate=False)
    assert not report.ok and "does not take zero_infinity" in str(report)
    (script,) = report.save(tmp_path / "report").glob("repro_*.py")
    assert script.read_text().startswith("# This is a reproducer") and "blank, factor=2)" in script.read_text()


def test_a_packed_kernel_keeps_its_interpreter_and_gets_its_options(file, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other := tmp_path / "other"], check=True)
    (site,) = other.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("-packages")))
    kernel = lp.rnnt.packed(f"{file}:packed@{other}")
    row = lp.compare(lp.rnnt.generate(ragged=True), kernel, options={"prefix": str(other)}).iloc[0]
    assert (row.backend, row.verdict) == (f"{file.name}:packed@other", "match"), row.detail


def test_a_packed_kernel_can_still_be_called_directly():
    case = lp.rnnt.generate(ragged=True)
    *tensors, blank = case.arguments.values()
    loss, _ = lp.rnnt.packed(f"{ROOT}/examples/rnnt_packed.py:rnnt_loss")(*map(torch.tensor, tensors), blank)
    assert loss.tolist() == pytest.approx(lp.reference(case).loss)


@pytest.mark.parametrize("call", ['check("topk", kernel)', "compare(lp.topk.generate(), kernel)"])
def test_a_file_that_checks_itself_when_imported_is_told_to_use_the_guard(call, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, lossprobe as lp\n"
        f"os.mkdir(os.path.join({str(tmp_path)!r}, f'imported by {{os.getpid()}}'))\n"
        f"assert len(os.listdir({str(tmp_path)!r})) < 5, 'this would never end'\n"
        "def kernel(gating, k, renormalize): return gating.softmax(1).topk(k)\n"
        f"lp.{call}\n"
    )
    report = lp.check("topk", f"{tmp_path}/mine.py:kernel")
    assert not report.checked and 'if __name__ == "__main__":' in report.headline
    assert len(list(tmp_path.glob("imported by *"))) == 1
