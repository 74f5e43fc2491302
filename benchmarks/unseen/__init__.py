"""Model-written CTC, RNN-T and top-k kernels: 30 with one planted fault each, and 9 honest ones."""

from . import ctc, rnnt, topk
from .entry import Entry

ENTRIES: list[Entry] = [*ctc.ENTRIES, *rnnt.ENTRIES, *topk.ENTRIES]

__all__ = ["ENTRIES", "Entry"]
