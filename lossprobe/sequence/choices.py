"""The usual signatures of a loss over frames and labels."""

from ..core.choices import Choice, Choices
from ..core.signature import Step
from ..core.translations import concatenated, concatenated_in_place
from ..loss.returns import RETURNS, guess_returns

_TARGETS = "targets", "target_lengths"
LOGITS = Choice("scores", "logits", "raw logits", named=("logit",))
LOG_PROBS = Choice("scores", "log-probs", "log-probs", named=("logp", "lprob", "logsoftmax"))
TIME_FIRST = Choice(
    "layout", "time-first", "the time axis first", named=("timefirst", "timemajor", "tnc", "tbc", "tbv")
)
BATCH_FIRST = Choice(
    "layout", "batch-first", "the batch axis first", named=("batchfirst", "batchmajor", "ntc", "btc", "btv")
)


def sequence_choices(*forms: Choice) -> Choices:
    """`forms` are those of the scores, and then their layouts."""
    end_to_end = Choice(
        "targets",
        "concatenated",
        "concatenated targets",
        steps=(Step(concatenated, _TARGETS),),
        lookalike=Step(concatenated_in_place, _TARGETS),
    )
    return Choices(
        forms=(*forms, Choice("targets", "padded", "padded targets"), end_to_end),
        returns=RETURNS,
        guess_returns=guess_returns,
        built_in={"blank": (0, -1, 1, 2, 3, 4)},  # every class of the smallest input
        last_resorts=({"blank": -1}, {"classes": 32}, {"classes": 1024}),
    )
