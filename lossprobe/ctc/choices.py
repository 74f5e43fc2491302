"""The usual signatures of a CTC loss."""

from ..core.choices import Choice
from ..core.signature import Step
from ..core.translations import swapped, swapped_back
from ..core.verdict import Cause
from ..sequence.choices import sequence_choices
from .inputs import generate

CHOICES = sequence_choices(
    generate,
    Choice("scores", "log-probs", "log-probs"),
    Choice("scores", "logits", "logits", convention=Cause.HIDDEN_SOFTMAX),  # log-probs are logits too
    Choice("layout", "time-first", "time-first"),
    Choice("layout", "batch-first", "batch-first", Step(swapped, ("log_probs",), swapped_back)),
)
