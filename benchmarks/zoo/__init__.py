"""Kernels with known verdicts, for measuring lossprobe. They were written without sight of its probes.

`HONEST` kernels are right on every ordinary input, so a failure reported for one is a false alarm. They may fail
on hazards, as real kernels do. Each `PLANTED` kernel has one deliberate fault, labelled with its cause.
"""

from . import ctc_honest, ctc_planted, rnnt_honest, rnnt_planted, topk
from .entry import Entry

HONEST: tuple[Entry, ...] = (*ctc_honest.ENTRIES, *rnnt_honest.ENTRIES, *topk.HONEST)
PLANTED: tuple[Entry, ...] = (*ctc_planted.ENTRIES, *rnnt_planted.ENTRIES, *topk.PLANTED)

__all__ = ["HONEST", "PLANTED", "Entry"]
