"""What `make gpu-check` runs. None of it needs Jupyter."""

import numpy as np
import pytest

import lossprobe as lp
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
