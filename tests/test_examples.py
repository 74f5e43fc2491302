"""The example top-k kernels, against torch in float64."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
INF = float("inf")

every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
renormalized_or_not = pytest.mark.parametrize("renormalize", [False, True])
needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="triton is not installed")


@functools.cache
def load_example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["topk_extension", pytest.param("topk_triton", marks=needs_triton)])
def example(request, device):
    module = load_example(request.param)
    if request.param == "topk_extension":
        if reason := module.missing_tool(cuda=device == "cuda"):
            pytest.skip(reason)
    elif device == "cpu" and not module.INTERPRETED:
        pytest.skip("Triton is compiling for the GPU, so it takes no CPU tensors")
    return module


def random_gating(rows, experts, device, dtype=torch.float32):
    return (3 * torch.randn(rows, experts, generator=torch.Generator().manual_seed(0))).to(device, dtype)


def assert_matches_float64(example, gating, k, renormalize=False):
    weights, ids = example.topk_softmax(gating, k, renormalize)
    assert (weights.dtype, ids.dtype) == (torch.float32, torch.int32)
    assert weights.device == ids.device == gating.device

    logits = gating.detach().cpu().double()
    true_ids = logits.sort(dim=1, descending=True, stable=True).indices[:, :k]
    true_weights = logits.softmax(dim=1).gather(1, true_ids)
    if renormalize:
        true_weights /= true_weights.sum(dim=1, keepdim=True)
    assert torch.equal(ids.cpu().long(), true_ids)
    torch.testing.assert_close(weights.cpu().double(), true_weights, rtol=5e-5, atol=1e-37)


@every_dtype
@renormalized_or_not
@pytest.mark.parametrize(
    "rows, experts, k", [(0, 4, 2), (1, 1, 1), (3, 7, 7), (67, 33, 2), (5, 70, 37), (64, 512, 8), (3, 4097, 3)]
)
def test_matches_float64_at_any_size(example, device, dtype, renormalize, rows, experts, k):
    assert_matches_float64(example, random_gating(rows, experts, device, dtype), k, renormalize)


@every_dtype
@renormalized_or_not
def test_ties_masks_and_underflow_give_distinct_ids(example, device, dtype, renormalize):
    gating = [
        [0.0, -0.0, 0.0, -0.0, 0.0],
        [1.0, 2.0, 1.0, 2.0, 1.0],
        [-INF, -INF, 3.0, -INF, -INF],
        [-900.0, -300.0, 0.0, 500.0, -600.0],
        [-60000.0] * 5,
    ]
    assert_matches_float64(example, torch.tensor(gating, dtype=dtype, device=device), 4, renormalize)


@every_dtype
def test_a_row_without_a_softmax_keeps_valid_ids_and_spares_its_neighbours(example, device, dtype):
    nan = float("nan")
    gating = [[nan, 1.0, nan], [nan, nan, nan], [-INF, -INF, -INF], [INF, 0.0, INF], [0.0, 0.0, 0.0]]
    weights, ids = example.topk_softmax(torch.tensor(gating, dtype=dtype, device=device), 3, False)
    assert ids.sort(dim=1).values.tolist() == [[0, 1, 2]] * 5
    assert weights[:4].isnan().all()
    assert weights[4].tolist() == pytest.approx([1 / 3] * 3)


@every_dtype
@pytest.mark.parametrize(
    "view",
    [lambda x: x.t(), lambda x: x[1::2, 3::3], lambda x: x[2].expand(5, -1), lambda x: x.requires_grad_()],
    ids=["transposed", "sliced", "expanded", "requires-grad"],
)
def test_any_layout_is_read_correctly_and_left_unchanged(example, device, dtype, view):
    gating = view(random_gating(10, 40, device, dtype))
    before = gating.clone()
    assert_matches_float64(example, gating, 3)
    assert torch.equal(gating, before)


@renormalized_or_not
@pytest.mark.parametrize("rows", [1, 6, 67])
def test_the_planted_fault_repeats_even_rows(example, device, renormalize, rows):
    gating = random_gating(rows, 16, device)
    even_rows = torch.arange(rows, device=device) // 2 * 2
    weights, ids = example.topk_softmax(gating, 4, renormalize)
    faulty_weights, faulty_ids = example.planted_row_fault(gating, 4, renormalize)
    assert torch.equal(faulty_ids, ids[even_rows])
    torch.testing.assert_close(faulty_weights, weights[even_rows])


@pytest.mark.parametrize(
    "shape, dtype, k, message",
    [
        ((2, 4), torch.float32, 0, "k must be"),
        ((2, 4), torch.float32, 5, "k must be"),
        ((4,), torch.float32, 1, "rows, experts"),
        ((2, 4), torch.float64, 1, "float32, float16 or bfloat16"),
    ],
)
def test_bad_input_is_refused(example, device, shape, dtype, k, message):
    with pytest.raises(ValueError, match=message):
        example.topk_softmax(torch.zeros(shape, dtype=dtype, device=device), k, False)


@needs_triton
def test_the_triton_kernel_runs_without_a_gpu_when_triton_was_imported_first():
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    code = (
        "import torch, triton.language, topk_triton\n"
        "assert topk_triton.INTERPRETED\n"
        "assert topk_triton.topk_softmax(torch.tensor([[0.0, 2.0, 1.0]]), 2)[1].tolist() == [[1, 2]]"
    )
    subprocess.run([sys.executable, "-c", code], cwd=EXAMPLES, env=env | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
