"""Cross-entropy kernels written without sight of the checker: some with one planted fault, some honest."""

from . import honest, planted
from .entry import Entry

ENTRIES: list[Entry] = [*planted.ENTRIES, *honest.ENTRIES]

__all__ = ["ENTRIES", "Entry"]
