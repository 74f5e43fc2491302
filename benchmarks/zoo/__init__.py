"""Kernels with known verdicts, for measuring lossprobe. The plain ones were written without sight of its probes.

`HONEST` kernels are right on every ordinary input, so a failure reported for one is a false alarm. They may fail
on hazards, as real kernels do. Each `PLANTED` kernel has one deliberate fault, labelled with its cause.
`VARIANTS` has both kinds for the routers and transducer options that `supports` declares, and
`CROSS_ENTROPY` for that operation.
"""

from . import cross_entropy, ctc_honest, ctc_planted, rnnt_honest, rnnt_options, rnnt_planted, routers, topk
from .entry import Entry

HONEST: tuple[Entry, ...] = (*ctc_honest.ENTRIES, *rnnt_honest.ENTRIES, *topk.HONEST)
PLANTED: tuple[Entry, ...] = (*ctc_planted.ENTRIES, *rnnt_planted.ENTRIES, *topk.PLANTED)
VARIANTS: tuple[Entry, ...] = (*routers.ENTRIES, *rnnt_options.ENTRIES)
CROSS_ENTROPY: tuple[Entry, ...] = (*cross_entropy.HONEST, *cross_entropy.PLANTED)

__all__ = ["CROSS_ENTROPY", "HONEST", "PLANTED", "VARIANTS", "Entry"]
