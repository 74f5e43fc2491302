"""The usual signatures of a transducer loss."""

from ..core.choices import Choice
from ..core.signature import Step
from ..core.translations import normalised, swapped, swapped_back, through_log_softmax
from ..sequence.choices import sequence_choices
from .inputs import generate

_NORMALISING = Step(normalised, ("logits",), through_log_softmax, unless="fused_log_softmax")
CHOICES = sequence_choices(
    generate,
    Choice("scores", "logits", "logits"),
    Choice("scores", "log-probs", "log-probs", _NORMALISING),
    Choice("layout", "batch-first", "batch-first"),
    Choice("layout", "time-first", "time-first", Step(swapped, ("logits",), swapped_back)),
)
