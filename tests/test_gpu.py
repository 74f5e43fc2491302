"""What `make gpu-check` runs. None of it needs Jupyter."""

import bench
import gpu_kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from lossprobe.report.confirm import confirm
from lossprobe.shipped import ROOT

pytestmark = pytest.mark.gpu
KINDS = "softmax", "dirichlet", "uniform", "peaked"


@pytest.mark.parametrize("shape", [(2, 10, 5, 5), (8, 300, 20, 60), (2, 400, 500, 255)])
@pytest.mark.parametrize(("backend", "route"), [("torch-cuda", "native"), ("torch-cudnn", "cudnn")])
def test_each_cuda_kernel_runs_and_matches(backend, route, shape):
    table = lp.compare([lp.ctc.generate(*shape, kind, repeats=0) for kind in KINDS], backend)
    assert set(table.kernel) == {route} and set(table.verdict) == {"match"}, table.detail.tolist()


@pytest.mark.parametrize(
    "keywords", [{}, {"ragged": True}, {"blank": 1}, {"dtype": "float64"}, {"frames": 400, "target_length": 256}]
)
def test_the_cudnn_prediction_holds(keywords):
    case = lp.ctc.generate(**keywords)
    assert (lp.compare(case, "torch-cudnn").kernel[0] == "cudnn") == (not lp.ctc.cudnn_obstacle(case))


def test_cudnn_applies_a_softmax():
    case = lp.ctc.generate(distribution="randn")
    trial = lp.run(case, "torch-cudnn")
    gap = np.logaddexp.reduce(case.log_probs.astype(float), axis=2).sum(0)
    assert trial.verdict == "convention"
    np.testing.assert_allclose(trial.outputs[0] - trial.exact.loss, gap, atol=1e-3)


def test_empty_targets_and_real_emissions():
    cases = [lp.ctc.generate(target_length=0), *lp.ctc.real_emissions()]
    assert set(lp.compare(cases, "torch-cuda").verdict) == {"match"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_transducers_on_the_gpu(dtype):
    backends = ["torchaudio-cuda", lp.rnnt.packed(f"{ROOT}/examples/rnnt_packed.py:rnnt_loss")]
    table = lp.compare([lp.rnnt.generate(distribution=kind, dtype=dtype) for kind in KINDS], backends, device="cuda")
    assert set(table.verdict) == {"match"}, table.detail.tolist()


def test_the_triton_example_through_a_child():
    kernels = [f"{ROOT}/examples/topk_triton.py:{name}" for name in ("topk_softmax", "planted_row_fault")]
    table = lp.compare(lp.topk.generate(), ["torch-cuda", *kernels], device="cuda")
    assert table.verdict.tolist() == ["match", "match", "wrong"], table.detail.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(3, 8), (300, 1000), (3000, 2000)])
def test_an_output_that_is_never_written_holds_nan_whatever_ran_before(shape, dtype):
    case = lp.topk.generate(*shape, shape[1], dtype=dtype)
    for _ in range(2):
        assert lp.run(case, "torch-cuda", isolate=False).verdict == "match"
        trial = lp.run(case, gpu_kernels.unwritten, device="cuda", isolate=False)
        assert np.isnan(trial.outputs[0]).all()


def test_the_script_for_unwritten_memory_fails_in_a_fresh_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # the kernel's file imports the zoo
    report = lp.check("ctc", gpu_kernels.unwritten_padding, "cuda", cases=lp.ctc.generate(ragged=True), isolate=False)
    (script,) = report.save(tmp_path).glob("repro_*")
    assert report.findings[0].cause == "padding" and script.read_text().startswith("# This is a reproducer")


def test_cupy_arrays_are_read_even_when_reversed():
    pytest.importorskip("cupy")
    assert lp.check("topk", gpu_kernels.in_cupy, "cuda", cases=[], isolate=False).ok


def test_each_kind_of_gpu_error_gets_its_verdict():
    pytest.importorskip("cupy")
    kernels = [gpu_kernels.too_many_threads, gpu_kernels.greedy, gpu_kernels.illegal_address]
    cases = [lp.topk.generate(experts=count, k=2) for count in (17, 8)]
    table = lp.compare(cases, kernels, device="cuda")
    assert table.verdict.tolist() == ["crash", "inconclusive", "crash", *["match"] * 3], table.detail.tolist()


def test_an_extension_for_another_gpu_is_not_run_even_if_it_never_checks_its_launch(tmp_path):
    kernel = gpu_kernels.built_for_another_gpu(tmp_path)
    trial = lp.run(lp.topk.generate(), kernel, device="cuda", isolate=False)
    assert trial.verdict == "not-run" and "not built for this GPU" in trial.detail


def test_a_script_that_ends_in_a_device_side_assert_is_a_reproducer(tmp_path):
    trial = lp.run(lp.topk.generate(), gpu_kernels.index_out_of_range, device="cuda")
    (script := tmp_path / "script.py").write_text("import torch; torch.ones(1).cuda()[torch.tensor([9]).cuda()].cpu()")
    assert trial.verdict == "crash"
    assert confirm(bench.quick("topk", "torch-cuda", cases=[])._record.subject, trial, script).startswith(
        "a reproducer"
    )


def test_over_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("the GPU has under 10 GiB free")
    triton = f"{ROOT}/examples/topk_triton.py:topk_softmax"
    report = lp.check("topk", triton, "cuda", "float16", cases=[], huge=True)
    assert report.probes.verdict.tolist() == ["match"] * 4, report.headline


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_cross_entropy_on_the_gpu_is_inside_its_budget(dtype):
    kinds = "randn", "randn:10", "uniform", "confident:0.999"
    cases = [lp.cross_entropy.generate(8, size, kind, ignored=0.25) for size in (37, 151936) for kind in kinds]
    table = lp.compare(cases, "torch-cuda", dtype=dtype)
    assert set(table.verdict) == {"match"}, table.detail.tolist()
