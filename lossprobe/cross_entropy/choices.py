"""The usual signatures of a cross-entropy loss."""

from ..core.choices import Choice, Choices
from ..core.signature import Step
from ..core.translations import in_rows, in_sequences, negated, with_flat_loss
from ..loss.returns import RETURNS, guess_returns

_SEQUENCES = Step(in_sequences, ("logits",), in_rows), Step(in_sequences, ("targets",))
CHOICES = Choices(
    forms=(
        Choice("layout", "rows", "logits of shape [rows, classes]"),
        Choice("layout", "batch-first", "logits of shape [batch, time, classes]", _SEQUENCES, after=with_flat_loss),
        Choice("output", "loss", ""),
        Choice("output", "log-prob", "an output that is minus the loss", after=negated),
    ),
    integers=("int64", "int32"),
    returns=RETURNS,
    guess_returns=guess_returns,
    built_in={"ignore_index": (-100, -1, None, 0)},
)
