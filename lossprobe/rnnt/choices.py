"""The usual signatures of a transducer loss."""

from dataclasses import replace

from ..core.choices import Choice
from ..core.signature import Step
from ..core.translations import narrowed, normalised, packed, swapped, swapped_back, through_log_softmax, unpacked
from ..sequence.choices import BATCH_FIRST, LOG_PROBS, LOGITS, TIME_FIRST, sequence_choices

_NORMALISING = Step(normalised, ("logits",), through_log_softmax, unless="fused_log_softmax")
_PACKING = (
    Step(packed, ("logits", "logit_lengths", "target_lengths"), unpacked),
    Step(narrowed, ("targets", "target_lengths")),
)
CHOICES = sequence_choices(
    LOGITS,
    replace(LOG_PROBS, steps=(_NORMALISING,)),
    BATCH_FIRST,
    replace(TIME_FIRST, steps=(Step(swapped, ("logits",), swapped_back, swaps_axes=True),)),
    Choice("layout", "packed", "packed scores", _PACKING),
)
