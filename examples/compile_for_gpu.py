"""Compile the example kernels for sm_75 (T4) and sm_90 (H100). Needs no GPU, and runs none of them.

    python examples/compile_for_gpu.py

Prints one line for each kernel and architecture. Exits 1 on a compile error, and 0 otherwise, even where a missing
toolchain left something "not compiled".
"""

import importlib.util
import itertools
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial

CAPABILITIES = (75, 90)


class MissingToolchain(Exception):
    """Something that compiling needs is not installed, which says nothing about the kernel."""


def compile_extension() -> None:
    """Build, link and import the WITH_CUDA variant: one library that holds every architecture."""
    import topk_extension

    if reason := topk_extension.missing_tool(cuda=True):
        raise MissingToolchain(reason)
    os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{c // 10}.{c % 10}" for c in CAPABILITIES)
    topk_extension.load(cuda=True)


def compile_triton(capability: int, plant_row_fault: bool) -> None:
    """Compile to machine code for each dtype, with and without renormalising, on narrow and wide rows."""
    if importlib.util.find_spec("triton") is None:
        raise MissingToolchain("triton is not installed")
    import topk_triton
    import triton
    from triton.backends.compiler import GPUTarget

    for pointer, (renormalize, experts) in itertools.product(("*fp32", "*fp16", "*i16"), ((False, 64), (True, 1000))):
        block_rows, block_experts = topk_triton.tile_shape(experts)
        constants = {
            "RENORMALIZE": renormalize,
            "PLANT_ROW_FAULT": plant_row_fault,
            "BFLOAT16_BITS": pointer == "*i16",
            "BLOCK_ROWS": block_rows,
            "BLOCK_EXPERTS": block_experts,
        }
        signature = {
            "gating": pointer,
            "weights": "*fp32",
            "ids": "*i32",
            **dict.fromkeys(("rows", "experts", "row_stride", "expert_stride", "k"), "i32"),
            **dict.fromkeys(constants, "constexpr"),
        }
        source = triton.compiler.ASTSource(topk_triton.topk_softmax_kernel, signature, constants)
        if not triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]:
            raise RuntimeError("Triton produced no machine code")


def attempt(kernel: str, capabilities: tuple[int, ...], build: Callable[[], None]) -> bool:
    """Build and print the outcome. False means a compile error."""
    outcome, ok = "compiled", True
    try:
        build()
    except MissingToolchain as reason:
        outcome = f"not compiled: {reason}"
    except Exception:
        traceback.print_exc()
        outcome, ok = "FAILED to compile", False
    for capability in capabilities:
        print(f"{kernel:<26} sm_{capability}  {outcome}", flush=True)
    return ok


def main() -> int:
    # Empty caches: everything is really compiled, and the user's own builds are left as they are.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCH_EXTENSIONS_DIR=cache, TRITON_CACHE_DIR=cache, TRITON_INTERPRET="0")
        results = [attempt("CUDA extension", CAPABILITIES, compile_extension)]
        for form, capability in itertools.product(("topk_softmax", "planted_row_fault"), CAPABILITIES):
            build = partial(compile_triton, capability, plant_row_fault=form == "planted_row_fault")
            results.append(attempt(f"Triton {form}", (capability,), build))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
