"""The record that describes one kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Entry:
    """A kernel, what it is for, and what is wrong with it.

    Attributes:
        name: Unique. It starts with "planted-" if the kernel has a fault.
        op: "topk" or "rnnt".
        kernel: A module-level function.
        supports: The variants and sizes the kernel is for. Variants not named are plain.
        dtype: The dtype of the logits: "float32", "float16" or "bfloat16".
        fault: One sentence, or "" if the kernel is honest.
        causes: The labels that fairly describe the fault; empty if the kernel is honest.
    """

    name: str
    op: str
    kernel: Callable[..., Any]
    supports: dict[str, Any]
    dtype: str
    fault: str = ""
    causes: tuple[str, ...] = ()


def describe(op: str, kernel: Callable[..., Any], supports: Mapping[str, Any], dtype: str, *causes: str) -> Entry:
    """Make an entry named after the kernel. A kernel with causes is planted, and its docstring states the fault."""
    name = kernel.__name__.replace("_", "-")
    if not causes:
        return Entry(name, op, kernel, dict(supports), dtype)
    fault = " ".join((kernel.__doc__ or "").split())
    return Entry(f"planted-{name}", op, kernel, dict(supports), dtype, fault, causes)
