"""Top-k softmax as a C++ and CUDA torch extension, built on first use from topk_softmax.cpp and topk_softmax.cu.

    lossprobe check topk examples/topk_extension.py:topk_softmax
    lossprobe check topk examples/topk_extension.py:planted_row_fault

Needs a C++ compiler and ninja, and a CUDA toolkit for tensors on a GPU. The build goes to torch's extension cache
(set TORCH_EXTENSIONS_DIR to move it), so this folder may be read-only.
"""

import functools
import os
import shutil
from pathlib import Path
from types import ModuleType

import torch
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent


def cuda_toolkit() -> Path | None:
    """The folder of a CUDA toolkit that can build against this torch, if there is one."""
    if torch.version.cuda is None:
        return None
    # torch guesses the folder from the place of nvcc, which goes wrong when that is a link or a wrapper script.
    for home in (cpp_extension.CUDA_HOME, "/usr/local/cuda"):
        if home and Path(home, "bin", "nvcc").exists() and Path(home, "include", "cuda_runtime.h").exists():
            return Path(home)
    return None


def missing_tool(cuda: bool = False) -> str | None:
    """Why the extension cannot be built here, or None if it can."""
    compiler = os.environ.get("CXX") or "c++"
    if shutil.which(compiler.split()[0]) is None:
        return f"the C++ compiler {compiler!r} was not found"
    if _ninja_folder() is None:
        return "ninja was not found (pip install ninja)"
    if cuda and torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if cuda and cuda_toolkit() is None:
        return "no CUDA toolkit was found (set CUDA_HOME)"
    return None


def load(cuda: bool | None = None) -> ModuleType:
    """Build the extension, or take it from the cache. By default it has CUDA if there is a GPU and a toolkit."""
    if cuda is None:
        cuda = torch.cuda.is_available() and cuda_toolkit() is not None
    return _build(cuda)


def topk_softmax(gating: torch.Tensor, k: int, renormalize: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """Softmax over the experts of gating [rows, experts], then the top k: (weights float32, ids int32), each [rows, k].

    The most probable expert comes first, and the lower id wins a tie. With `renormalize` each row's weights sum to 1.
    """
    return load().topk_softmax(gating, k, renormalize)


def planted_row_fault(gating: torch.Tensor, k: int, renormalize: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """`topk_softmax` with a PLANTED indexing fault: rows 2i and 2i+1 both get the result of row 2i."""
    return load().planted_row_fault(gating, k, renormalize)


def _ninja_folder() -> str | None:
    if program := shutil.which("ninja"):
        return os.path.dirname(program)
    # pip puts ninja beside the interpreter, which is not on PATH unless the environment has been activated.
    try:
        import ninja
    except ImportError:
        return None
    return ninja.BIN_DIR if shutil.which("ninja", path=ninja.BIN_DIR) else None


@functools.cache
def _build(cuda: bool) -> ModuleType:
    if reason := missing_tool(cuda):
        raise ImportError(f"cannot build the top-k extension: {reason}")
    sources = ["topk_softmax.cpp", "topk_softmax.cu"] if cuda else ["topk_softmax.cpp"]
    path, cuda_home = os.environ.get("PATH", os.defpath), cpp_extension.CUDA_HOME
    os.environ["PATH"] = f"{path}{os.pathsep}{_ninja_folder()}"
    if cuda:
        cpp_extension.CUDA_HOME = str(cuda_toolkit())
    try:
        return cpp_extension.load(
            name="topk_softmax_cuda" if cuda else "topk_softmax_cpu",
            sources=[str(HERE / source) for source in sources],
            extra_cflags=["-O2", "-DWITH_CUDA"] if cuda else ["-O2"],
            with_cuda=cuda,
        )
    except RuntimeError as error:
        raise ImportError(f"the top-k extension did not compile: {str(error)[-600:]}") from error
    finally:
        os.environ["PATH"], cpp_extension.CUDA_HOME = path, cuda_home
