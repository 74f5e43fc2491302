"""Kernels for test_gpu.py. All but `in_cupy` have a planted fault."""

import ctypes
import subprocess

import kernels
import pytest
import torch

STORE = 'extern "C" __global__ void store(float* x, long long at) { x[at] = x[0]; }'


def in_cupy(gating, k, renormalize):
    import cupy

    x = cupy.from_dlpack(gating)
    p = cupy.exp(x - x.max(1, keepdims=True))
    ids = cupy.argsort(x, 1)[:, ::-1][:, :k]
    weights = cupy.take_along_axis(p, ids, 1)
    return weights / (weights if renormalize else p).sum(1, keepdims=True), ids


def unwritten(gating, k, renormalize):
    weights = gating.new_empty(len(gating), k)
    return weights, gating.topk(k).indices


def unwritten_padding(log_probs, targets, input_lengths, target_lengths, blank):
    grad, x = torch.empty_like(log_probs), log_probs.detach().requires_grad_()
    loss = kernels.ctc(x, targets, input_lengths, target_lengths, blank)
    (right,) = torch.autograd.grad(loss.sum(), x)
    for sample, length in enumerate(input_lengths.tolist()):
        grad[:length, sample] = right[:length, sample]
    return loss.detach(), grad


def _store_in_wide_rows(gating, threads, at):
    import cupy

    if gating.shape[1] > 16:
        cupy.RawKernel(STORE, "store")((1,), (threads,), (cupy.from_dlpack(gating), cupy.int64(at)))
        cupy.cuda.runtime.deviceSynchronize()


def illegal_address(gating, k, renormalize):
    _store_in_wide_rows(gating, 1, 2**40)
    return kernels.topk(gating, k, renormalize)


def too_many_threads(gating, k, renormalize):
    _store_in_wide_rows(gating, 2048, 0)
    return kernels.topk(gating, k, renormalize)


def greedy(gating, k, renormalize):
    gating.new_empty(2**40 if gating.shape[1] > 16 else 1)
    return kernels.topk(gating, k, renormalize)


def index_out_of_range(gating, k, renormalize):
    weights, ids = kernels.topk(gating, k, renormalize)
    return weights.gather(1, ids + 10**6), ids


def built_for_another_gpu(folder):
    if f"release {str(torch.version.cuda).partition('.')[0]}." not in subprocess.getoutput("nvcc --version"):
        pytest.skip("there is no nvcc for torch's version of CUDA")
    other = 75 if torch.cuda.get_device_capability()[0] > 7 else 80
    (folder / "store.cu").write_text(STORE + '\nextern "C" void launch(float* x) { store<<<1, 1>>>(x, 0); }')
    flags = f"-shared -Xcompiler -fPIC -cudart shared -gencode arch=compute_{other},code=sm_{other}"
    subprocess.run(["nvcc", *flags.split(), "store.cu", "-o", "store.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "store.so")

    def planted(gating, k, renormalize):
        outputs = kernels.topk(gating, k, renormalize)
        library.launch(ctypes.c_void_p(outputs[0].data_ptr()))
        return outputs

    return planted
