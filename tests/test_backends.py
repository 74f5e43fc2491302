"""The built-in backends, and devices."""

import sys
from dataclasses import replace

import kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from lossprobe.core.kernel import Named
from lossprobe.shipped import ROOT

BACKENDS = lp.ctc.OPERATION.backends()
PACKED = f"{ROOT}/examples/rnnt_packed.py:rnnt_loss"
CUDNN = next(backend for backend in BACKENDS if backend.name == "torch-cudnn")


@pytest.mark.parametrize(
    ("op", "backend"),
    [("ctc", "torch-cpu"), ("ctc", "optax"), ("ctc", "k2"), ("rnnt", "torchaudio-cpu"), ("rnnt", "k2")],
)
def test_real_libraries_match_the_reference(op, backend, needs):
    needs(op, backend)
    kinds = "softmax", "softmax:10", "dirichlet:0.1", "uniform", "peaked", "misaligned"
    table = lp.compare([getattr(lp, op).generate(4, 24, 9, 8, kind, ragged=True) for kind in kinds], backend)
    assert set(table.verdict) == {"match"} and table.grad_ratio.notna().all()


def test_k2_has_the_other_form_two_graphs_and_a_beam(needs):
    needs("ctc", "k2")
    case = lp.ctc.generate(5, 100, 12, 20, ragged=True)
    for graph in ("ctc_graph", "ctc_topo"):
        trial = lp.run(case, "k2", options={"graph": graph}, weights=[2, 0, -1, 1, 3])
        assert (trial.verdict, trial.form) == ("match", "true derivative")
    assert lp.run(case, "k2", options={"output_beam": 3}).verdict == "wrong"


@pytest.mark.parametrize(
    ("keywords", "version", "rule"),
    [
        ({"target_length": 255, "frames": 300}, (2, 11), ""),
        ({"target_length": 256, "frames": 300}, (2, 11), "fewer than 256 labels"),
        ({"target_length": 51}, (2, 11), "no more labels than frames"),
        ({"blank": 1}, (2, 11), "blank 0"),
        ({"dtype": "float64"}, (2, 11), "float32"),
        ({"ragged": True}, (2, 5), ""),
        ({"ragged": True}, (2, 4), "full length"),
    ],
)
def test_the_cudnn_prediction(keywords, version, rule):
    obstacle = lp.ctc.cudnn_obstacle(lp.ctc.generate(**keywords), version)
    assert rule in obstacle and bool(obstacle) == bool(rule)


def test_another_kernel_never_stands_in_for_cudnn():
    table = lp.compare([lp.ctc.generate(), lp.ctc.generate(1, 300, 9, 256)], [replace(CUDNN, device="cpu")])
    assert set(table.verdict) == {"not-run"} and table.loss_error.isna().all()
    assert "native kernel" in table.detail[0] and "fewer than 256 labels" in table.detail[1]


def test_a_missing_or_broken_library_is_listed_with_its_reason(tmp_path, monkeypatch):
    (tmp_path / "broken_library.py").write_text("raise OSError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    backends = [replace(BACKENDS[0], name=name, library=name) for name in ("broken_library", "absent_library")]
    table = lp.compare(lp.ctc.generate(), [*backends, "torch-cpu@/no/such/bin/python", "torch-cpu"])
    assert table.verdict.tolist() == ["not-run"] * 3 + ["match"]
    assert all(text in detail for text, detail in zip(("undefined symbol", "not installed", "no Python"), table.detail))


@pytest.mark.toy
def test_every_tensor_goes_to_the_device_and_comes_back():
    def on_device(*arguments):
        assert {a.device.type for a in arguments[:4]} == {"toy"} and arguments[1].dtype == torch.int32
        assert sys.modules["torch_toy"].synchronised
        return kernels.ctc(*arguments)

    backends = [on_device, "torch-cpu"]
    table = lp.compare(lp.ctc.generate(ragged=True), backends, device="toy:0", warmup=1)
    assert table.verdict.tolist() == ["match", "match"] and table.device.tolist() == ["toy:0", "cpu"]
    assert lp.run(lp.ctc.generate(), on_device, device="toy", weights=[2, 0, -1, 1]).verdict == "match"
    assert lp.run(lp.topk.generate(dtype="bfloat16"), kernels.topk, device="toy").verdict == "match"


@pytest.mark.toy
def test_the_gpu_backends_keep_their_tensors_on_one_device():
    moved = [replace(backend, device="toy") for backend in BACKENDS[1:3]]
    table = lp.compare(lp.ctc.generate(ragged=True), moved, isolate=True)
    assert table.verdict.tolist() == ["match", "not-run"] and table.kernel.tolist() == ["native", "native"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("toy", marks=pytest.mark.toy)])
def test_a_packed_kernel_gets_ragged_batches(device):
    def vendor(logits, targets, frames, labels, blank):
        assert logits.device.type == device and len(logits) == int((frames * (labels + 1)).sum())
        out = Named(*PACKED.split(":"))(logits.cpu(), targets.cpu(), frames.cpu(), labels.cpu(), blank)
        return [each.to(device) for each in out]

    cases = [lp.rnnt.generate(ragged=True, blank=9, dtype=dtype) for dtype in ("float32", "float16")]
    table = lp.compare(cases, lp.rnnt.packed(vendor), device=device)
    assert set(table.verdict) == {"match"} and table.grad_ratio.notna().all(), table.detail[0]


def test_a_packed_gradient_of_the_wrong_shape_is_reported():
    trial = lp.run(lp.rnnt.generate(), lp.rnnt.packed(lambda x, *_: (torch.ones(4), x[1:])), isolate=False)
    assert trial.verdict == "wrong" and "gradient has shape" in trial.detail


def test_an_absent_device_is_not_run():
    trial = lp.run(lp.ctc.generate(), kernels.ctc, device="nosuch:0")
    assert trial.verdict == "not-run" and "torch_nosuch" in trial.detail


def test_spare_padding_is_cut_for_a_library_that_refuses_it(needs):
    needs("rnnt", "torchaudio-cpu")
    result = lp.compare(lp.rnnt.Case(np.zeros((1, 5, 4, 3), "float32"), [[1, 2, 1]], [3], [2]), "torchaudio-cpu").iloc[
        0
    ]
    assert result.verdict == "match" and "without the padding" in result.detail
