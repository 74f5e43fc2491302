"""Cross-entropy kernels written without sight of the checker: 36 with one planted fault each, and 14 honest ones."""

from . import honest, planted
from .entry import Entry

ENTRIES: list[Entry] = [*planted.ENTRIES, *honest.ENTRIES]

__all__ = ["ENTRIES", "Entry"]
