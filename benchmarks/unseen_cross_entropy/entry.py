"""The record that describes one kernel of the set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Kernel = Callable[..., Any]


@dataclass(frozen=True)
class Entry:
    """A kernel and the truth about it.

    `causes` holds the acceptable cause names and is empty for an honest kernel. `when` gives the conditions under
    which the kernel is wrong. `source` names the upstream report whose mechanism it follows, if there is one; the
    sizes at which the fault appears are this set's own. `supports` lists the values of each variant it implements.
    """

    name: str
    op: str = field(default="cross_entropy", kw_only=True)
    kernel: Kernel
    causes: tuple[str, ...]
    when: str
    source: str = ""
    dtype: str = "float32"
    supports: dict[str, Any] | None = None


def register(
    entries: list[Entry], causes: str = "", when: str = "Never.", source: str = "", dtype: str = "float32", **can: Any
) -> Callable[[Kernel], Kernel]:
    """Make a decorator that adds a kernel to `entries`. Spaces separate the causes, and `can` becomes `supports`."""

    def add(kernel: Kernel) -> Kernel:
        name = f"cross-entropy-{kernel.__name__.replace('_', '-')}"
        entries.append(Entry(name, kernel, tuple(causes.split()), when, source, dtype, can or None))
        return kernel

    return add
