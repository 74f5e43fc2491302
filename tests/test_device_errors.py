"""What a GPU's errors, arrays and leftover memory come to. test_gpu.py has the same on real hardware."""

import random
import subprocess
import sys
from unittest import mock

import bench
import kernels
import psutil
import pytest
import stand_ins
import torch
from stand_ins import CudaAPIError, DeviceArray
from torch.utils.dlpack import to_dlpack

import lossprobe as lp
from lossprobe.core import arrays
from lossprobe.core.kernel import Named
from lossprobe.report.confirm import confirm
from lossprobe.running import devices, dirt
from lossprobe.running.worker import release
from lossprobe.shipped import ROOT


def raising(error, above=0):
    def kernel(gating, k, renormalize):
        if gating.shape[1] > above:
            raise error
        return kernels.topk(gating, k, renormalize)

    return kernel


@pytest.mark.parametrize(
    ("error", "verdict", "needs_a_new_process"),
    [
        (CudaAPIError("[700] Call to cuCtxSynchronize results in CUDA_ERROR_ILLEGAL_ADDRESS"), "crash", True),
        (CudaAPIError("[719] Call to cuMemcpyDtoH results in CUDA_ERROR_LAUNCH_FAILED"), "crash", True),
        (CudaAPIError("[710] Call to cuMemcpyDtoH results in CUDA_ERROR_ASSERT"), "crash", True),
        (RuntimeError("cudaErrorMisalignedAddress: misaligned address"), "crash", True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "crash", True),
        (RuntimeError("CUDA error: invalid configuration argument"), "crash", False),
        (CudaAPIError("[1] Call to cuLaunchKernel results in CUDA_ERROR_INVALID_VALUE"), "crash", False),
        (CudaAPIError("[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY"), "inconclusive", False),
        (RuntimeError("cudaErrorMemoryAllocation"), "inconclusive", False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), "inconclusive", False),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device"), "not-run", False),
        (CudaAPIError("[209] Call to cuModuleLoadDataEx results in CUDA_ERROR_NO_BINARY_FOR_GPU"), "not-run", False),
        (CudaAPIError("[222] Call to cuLinkAddData results in CUDA_ERROR_UNSUPPORTED_PTX_VERSION"), "not-run", False),
        (RuntimeError("HIP error: invalid device function"), "not-run", False),
        (RuntimeError("Triton Error [CUDA]: device kernel image is invalid"), "not-run", False),
        (CudaAPIError("cudaErrorInsufficientDriver: CUDA driver version is insufficient"), "not-run", False),
        (CudaAPIError("[100] Call to cuInit results in CUDA_ERROR_NO_DEVICE"), "not-run", False),
        (ValueError("needs contiguous input, to avoid an illegal address"), "refused", False),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"), "refused", False),
        (RuntimeError("gating must be a CUDA tensor"), "refused", False),
    ],
)
def test_an_error_means_the_same_in_every_librarys_spelling(error, verdict, needs_a_new_process):
    trial = lp.run(lp.topk.generate(), raising(error), isolate=False)
    assert (trial.verdict, trial.result.fatal) == (verdict, needs_a_new_process)


def test_a_kernel_for_another_gpu_is_not_checked_and_one_that_cannot_launch_at_a_size_fails():
    elsewhere = bench.quick("topk", raising(RuntimeError("CUDA error: no kernel image is available")))
    assert not elsewhere.checked and "not built for this GPU" in elsewhere.headline
    too_wide = bench.quick("topk", raising(RuntimeError("CUDA error: invalid configuration argument"), above=32))
    assert bench.first_sentence(too_wide) == "FAILED: The kernel crashes at 33 experts, and is right at 32"


@pytest.mark.toy
@pytest.mark.whole
def test_any_error_that_leaves_the_device_broken_is_a_crash_and_costs_one_row():
    cases = [lp.topk.generate(experts=count, k=2) for count in (8, 17, 8)]
    table = lp.compare(cases, stand_ins.breaks_the_device, device="toy")
    assert table.verdict.tolist() == ["match", "crash", "match"] and "no longer works" in table.detail[1]


@pytest.mark.parametrize(
    ("last_words", "confirmed"),
    [
        ("torch.AcceleratorError: CUDA error: an illegal memory access was encountered\nSearch for it", True),
        ("CudaAPIError: CUDA_ERROR_ILLEGAL_ADDRESS\nException ignored in: __del__\nOSError: gone", True),
        ("Exception ignored in: __del__\nTraceback:\n  File\nOSError: early\ntorch.AcceleratorError: CUDA error", True),
        ("torch.AcceleratorError: CUDA error: out of memory", False),
        ("ModuleNotFoundError: No module named 'mine'", False),
    ],
)
def test_a_script_reproduces_a_gpu_error_whichever_library_meets_it(last_words, confirmed, tmp_path):
    report = bench.quick("topk", raising(RuntimeError("Triton Error [CUDA]: an illegal memory access")), cases=[])
    subject, trial = report._record.subject, report.findings[0]._trial
    (script := tmp_path / "script.py").write_text(f"raise SystemExit({last_words!r})")
    assert confirm(subject, trial, script).startswith("a reproducer") == confirmed


@pytest.mark.parametrize("export", [DeviceArray, lambda tensor: to_dlpack(tensor.detach())])
@pytest.mark.parametrize("op", ["rnnt", "topk"])
def test_any_dlpack_output_is_read_by_the_judge_and_by_a_reproducer(op, export):
    def exporting(factor):
        def kernel(x, *rest):
            first, second = getattr(kernels, op)(torch.from_dlpack(x), *rest)  # which refuses a graph
            return export(first * factor), export(second)

        return kernel

    assert bench.quick(op, exporting(1), cases=[]).ok
    report = bench.quick(op, exporting(0.5), cases=[])
    bench.run_script(report, report.findings[0], exporting(1))
    with pytest.raises(AssertionError):
        bench.run_script(report, report.findings[0], exporting(0.5))


@pytest.mark.parametrize("export", [DeviceArray, to_dlpack])
def test_a_packed_kernel_may_return_dlpack_too(export):
    example = Named(f"{ROOT}/examples/rnnt_packed.py", "rnnt_loss")
    kernel = lp.rnnt.packed(lambda *given: [export(each) for each in example(*given)])
    trial = lp.run(lp.rnnt.generate(ragged=True), kernel, isolate=False)
    assert trial.verdict == "match" and not trial.forward_only


def test_a_backward_pass_that_raises_is_not_taken_for_a_kernel_that_wants_no_graph():
    def planted(x, *rest):
        loss = kernels.ctc(x, *rest)
        if x.requires_grad:
            loss.register_hook(lambda _: torch.autograd.grad(torch.ones(()), x))
        return loss

    assert not bench.quick("ctc", planted, cases=[]).ok


def test_a_dlpack_output_keeps_its_dtype():
    def kernel(*arguments):
        weights, ids = kernels.topk(*arguments)
        return DeviceArray(weights.bfloat16()), DeviceArray(ids)

    trial = lp.run(lp.topk.generate(), kernel, isolate=False)
    assert trial.verdict == "match" and trial.result.dtypes[0] == "bfloat16"


@pytest.mark.toy
def test_every_call_on_an_accelerator_finds_dirty_memory():
    def lazy(gating, k, renormalize):
        """Planted: it writes its weights only on the first call, and the allocator hands the same block back."""
        toy = sys.modules["torch_toy"]
        weights, ids = kernels.topk(gating, k, renormalize)
        if gating.requires_grad:
            return weights, ids
        if not hasattr(toy, "block"):
            toy.block = weights
        elif toy.filled_with_nan:
            toy.block.fill_(torch.nan)
        toy.filled_with_nan.clear()
        return toy.block, ids

    assert lp.compare([lp.topk.generate()] * 2, lazy, device="toy").verdict.tolist() == ["match", "wrong"]


@pytest.mark.whole
@pytest.mark.toy
def test_a_script_for_an_accelerator_dirties_its_memory_and_reproduces(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT}/tests")
    (script,) = lp.check("ctc", stand_ins.too_steep, "toy", cases=[]).save(tmp_path).glob("repro_*")
    assert script.read_text().startswith("# This is a reproducer") and "NaN in freed memory" in script.read_text()


@pytest.mark.parametrize("seed", range(20))
def test_every_free_block_of_a_best_fit_cache_is_claimed(seed):
    """A model of torch's CUDA allocator: two pools, each of which splits its smallest block that fits."""
    rng, mib = random.Random(seed), 2**20
    free = {
        "small": [512 * rng.randint(1, 4096) for _ in range(9)],
        "large": [mib * rng.randint(2, 99) for _ in range(5)],
    }
    segments = [
        {"device": 0, "stream": stream, "segment_type": pool, "blocks": [{"size": size, "state": state}]}
        for pool, sizes in free.items()
        for size in sizes
        for stream, state in ((0, "inactive"), (0, "active_allocated"), (7, "inactive"))
    ]

    def empty(size, **_):
        pool = free["small" if size <= mib else "large"]
        best = min(block for block in pool if block >= size)
        pool[pool.index(best)] -= size

    model = mock.Mock(empty=empty)
    model.cuda.configure_mock(memory_snapshot=lambda: segments, current_device=lambda: 0)
    model.cuda.get_allocator_backend.return_value = "native"
    model.cuda.current_stream.return_value.cuda_stream = 0
    dirt._cached_blocks(model, "cuda")
    assert not any(free["small"] + free["large"])


def test_a_gradient_that_is_unwritten_in_the_padding_is_named_for_that_and_hides_no_other_fault():
    report = bench.quick("ctc", stand_ins.like_cudnn)
    assert sorted(bench.causes(report)) == ["empty-target", "padding"]
    assert any("never written" in line for finding in report.findings for line in finding.evidence)


@pytest.mark.whole
def test_the_newer_precision_settings_do_not_stop_torchs_backends():
    code = (
        "import torch, lossprobe as lp\n"
        "torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.rnn.fp32_precision = 'tf32', 'ieee'\n"
        "assert lp.run(lp.ctc.generate(), 'torch-cpu').verdict == 'match' and torch.backends.cudnn.enabled"
    )
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("this torch has no such settings")
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_cudnn_that_cannot_tell_its_version_disables_no_backend(monkeypatch):
    gpu = mock.Mock(**{"device_count.return_value": 1, "get_device_name.return_value": "a stand-in"})
    monkeypatch.setattr(devices, "device_module", lambda device: gpu)
    monkeypatch.setattr(torch.backends.cudnn, "version", mock.Mock(side_effect=RuntimeError("version incompatibility")))
    facts, problem = devices.describe("", "cuda")
    assert not problem and facts["cuDNN"] == "unusable: version incompatibility"


@pytest.mark.whole
def test_optax_runs_where_jax_may_start_only_its_cpu(needs):
    needs("ctc", "optax")
    release("optax")  # an earlier child may have outlived its server
    assert lp.run(lp.ctc.generate(), "optax").verdict == "match"
    assert "cpu" in [child.environ().get("JAX_PLATFORMS") for child in psutil.Process().children()]


def test_a_childs_memory_counts_against_a_containers_limit(monkeypatch):
    monkeypatch.setattr(arrays.Path, "exists", lambda path: True)
    limit = arrays._resident() + 400 * 2**20
    monkeypatch.setattr(arrays.Path, "read_text", lambda path: str(limit))
    arrays.require_memory(2**28, "the job")
    hold = [sys.executable, "-uc", "held = b'x' * 2**28; print(); input()"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        child.stdout.readline()
        with pytest.raises(arrays.TooLarge):
            arrays.require_memory(2**28, "the job")


@pytest.mark.parametrize(("has_gpu", "expected"), [(True, ["cuda", "cpu"]), (False, ["cpu", "cpu"])])
def test_auto_is_the_gpu_if_there_is_one_and_moves_no_tied_backend(has_gpu, expected, monkeypatch, recwarn):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    table = lp.compare(lp.topk.generate(), [kernels.topk, "torch-cpu"], device="auto", isolate=False)
    assert table.device.tolist() == expected and not [each for each in recwarn if "nothing runs" in str(each.message)]
