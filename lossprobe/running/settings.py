"""torch's global settings, as lines of Python that a child runs and a reproducer shows.

They are the flags of cuDNN, oneDNN and TF32, deterministic mode, the default dtype and device, and the configuration of
dynamo and inductor. A built-in backend, or a kernel in another environment, does not get them. In a child,
`torch.compile` compiles for every shape that the probes need, where it would run uncompiled after eight, so the check
of such a kernel spends most of its time compiling.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Iterator

_FLAGS = {  # under torch.backends, with their defaults
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "cudnn.allow_tf32": True,
    "mkldnn.enabled": True,
    "mkldnn.deterministic": False,
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_accumulation": False,
    "fp32_precision": "none",
    "cuda.matmul.fp32_precision": "none",
    "cudnn.conv.fp32_precision": "tf32",
    "mkldnn.matmul.fp32_precision": "none",
}
_COMPILER_CONFIGS = "torch._dynamo.config", "torch._inductor.config"
_RECOMPILATIONS = 1000


def changed_settings() -> Iterator[str]:
    """A line for each that is not at its default in this process. They need only `torch` to be imported."""
    if not (torch := sys.modules.get("torch")):
        return
    with contextlib.suppress(RuntimeError):  # torch refuses to say, once the newer `fp32_precision` has been set
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            yield f"torch.set_float32_matmul_precision({precision!r})"
    for name, default in _FLAGS.items():
        with contextlib.suppress(AttributeError, RuntimeError):  # also where this torch has no such flag
            if (value := operator.attrgetter(name)(torch.backends)) != default:
                yield f"torch.backends.{name} = {value!r}"
    if mode := torch.get_deterministic_debug_mode():
        yield f"torch.use_deterministic_algorithms(True, warn_only={mode == 1})"
    if torch.get_default_dtype() != torch.float32:
        yield f"torch.set_default_dtype({torch.get_default_dtype()})"
    if torch.get_default_device().type != "cpu":
        yield f"torch.set_default_device({str(torch.get_default_device())!r})"
    for name in _COMPILER_CONFIGS:
        if name in sys.modules and (code := sys.modules[name].codegen_config()):
            yield from (f"import {name}", *filter(None, code.splitlines()))


def keep_compiling() -> None:
    """After eight variants of a function, torch.compile runs it uncompiled, which would test other code."""
    if config := sys.modules.get("torch._dynamo.config"):
        config.cache_size_limit = config.accumulated_cache_size_limit = _RECOMPILATIONS  # type: ignore[attr-defined]
