"""The usual signatures of a transducer loss."""

from dataclasses import replace

from ..core.signature import Step
from ..core.translations import normalised, swapped, swapped_back, through_log_softmax
from ..sequence.choices import BATCH_FIRST, LOG_PROBS, LOGITS, TIME_FIRST, sequence_choices

_NORMALISING = Step(normalised, ("logits",), through_log_softmax, unless="fused_log_softmax")
CHOICES = sequence_choices(
    LOGITS,
    replace(LOG_PROBS, step=_NORMALISING),
    BATCH_FIRST,
    replace(TIME_FIRST, step=Step(swapped, ("logits",), swapped_back, swaps_axes=True)),
)
