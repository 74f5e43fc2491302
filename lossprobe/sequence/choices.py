"""The usual signatures of a loss over frames and labels."""

from collections.abc import Iterator

from ..core.choices import Choice, Choices
from ..core.result import Item
from ..core.signature import Returns, Step
from ..core.translations import concatenated, concatenated_in_place
from .case import SequenceCase

_TARGETS = "targets", "target_lengths"
LOGITS = Choice("scores", "logits", "logits", named=("logit",))
LOG_PROBS = Choice("scores", "log-probs", "log-probs", named=("logp", "lprob", "logsoftmax"))
TIME_FIRST = Choice("layout", "time-first", "time-first", named=("timefirst", "timemajor", "tnc", "tbc", "tbv"))
BATCH_FIRST = Choice("layout", "batch-first", "batch-first", named=("batchfirst", "batchmajor", "ntc", "btc", "btv"))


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
        returns=(Returns(("loss", "grad")), Returns(("loss",))),
        guess_returns=_guess_returns,
        built_in={"blank": (0, -1, 1, 2, 3, 4)},  # every class of the smallest input
        last_resorts=({"blank": -1}, {"classes": 32}, {"classes": 1024}),
    )


def _guess_returns(case: SequenceCase, items: tuple[Item, ...]) -> Iterator[tuple[str | None, ...]]:
    """What may be a gradient is judged as one. It is left out only if its shape is wrong and autograd can stand in."""
    floats = {position: item for position, item in enumerate(items) if item.is_float}
    losses = [position for position, item in floats.items() if item.shape in ((), (1,), (case.batch_size,))]
    for loss in losses:
        grads = [
            position
            for position, item in floats.items()
            if item.size == case.values.size or (len(item.shape) == case.values.ndim and not items[loss].has_graph)
        ]
        for grad in grads or [-1]:
            yield tuple({loss: "loss", grad: "grad"}.get(position) for position in range(len(items)))
