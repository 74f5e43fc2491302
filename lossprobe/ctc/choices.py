"""The usual signatures of a CTC loss."""

from dataclasses import replace

from ..core.signature import Step
from ..core.translations import swapped, swapped_back
from ..core.verdict import Cause
from ..sequence.choices import BATCH_FIRST, LOG_PROBS, LOGITS, TIME_FIRST, sequence_choices

CHOICES = sequence_choices(
    LOG_PROBS,
    replace(LOGITS, convention=Cause.HIDDEN_SOFTMAX),  # log-probs are logits too
    TIME_FIRST,
    replace(BATCH_FIRST, steps=(Step(swapped, ("log_probs",), swapped_back, swaps_axes=True),)),
)
