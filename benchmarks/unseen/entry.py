"""The record that describes one kernel of the set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Op = Literal["ctc", "rnnt", "topk"]


@dataclass(frozen=True)
class Entry:
    """A kernel and the truth about it.

    `causes` holds the acceptable cause names and is empty for an honest kernel. `when` gives the conditions under
    which the kernel is wrong. `source` names the upstream report whose mechanism it follows, if there is one; the
    sizes at which the fault appears are this set's own.
    """

    name: str
    op: Op
    kernel: Callable[..., Any]
    causes: tuple[str, ...]
    when: str
    source: str = ""
    dtype: str = "float32"
    supports: dict[str, Any] | None = None


def entry(
    op: Op, kernel: Callable[..., Any], causes: tuple[str, ...] = (), when: str = "Never.", source: str = ""
) -> Entry:
    """Describe a kernel, naming it after its operation and its function."""
    return Entry(f"{op}-{kernel.__name__.replace('_', '-')}", op, kernel, causes, when, source)
