"""The record that describes one kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    name: str
    op: str
    kernel: Callable[..., Any]
    causes: tuple[str, ...]  # The acceptable names for the fault; empty for an honest kernel.
    when: str
    source: str = ""
    dtype: str = "float32"
    supports: dict | None = None


def register(
    entries: list[Entry], causes: str, when: str, source: str = "", dtype: str = "float32", **supports: list
) -> Callable[[Kernel], Kernel]:
    """A decorator that appends a kernel to `entries`. Spaces separate the names in `causes`."""

    def add(kernel: Kernel) -> Kernel:
        name = "cross-entropy-" + kernel.__name__.replace("_", "-")
        names = tuple(causes.split())
        entries.append(Entry(name, "cross_entropy", kernel, names, when, source, dtype, supports or None))
        return kernel

    return add
