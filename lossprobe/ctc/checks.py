"""How a CTC kernel is probed, and how its failures are named."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.checks import Run, WrongModel, gradient_is
from ..core.trial import Trial
from ..core.verdict import Cause
from ..loss.exact import TRUE_FORM
from ..sequence import checks, traits
from ..sequence.checks import EVERY_KERNEL, sequence_checks, sizes
from .advice import advice
from .case import Case
from .reference import TORCH_FORM


def plain(batch: int, classes: int, labels: int, frames: int, seed: int, blank: int = 0) -> tuple[object, ...]:
    """The arguments of a case whose loss is near 1. This function is pasted into reproducers."""
    rng = np.random.RandomState(seed)  # one alignment is raised, and it ends on the last class
    steps = rng.randint(1, max(classes - 1, 2), (batch, labels)).cumsum(1)
    targets = classes - 1 - (steps - steps[:, -1:]) % (classes - 1)
    path = np.zeros((frames, batch), int)
    path[np.arange(1, labels + 1) * frames // labels - 1] = targets.T
    x = rng.randn(frames, batch, classes) + (np.arange(classes) == path[..., None]) * (1 + np.log(frames * classes))
    x = np.roll(x - np.log(np.exp(x).sum(-1, keepdims=True)), blank, -1)
    return x, (targets + blank) % classes, np.full(batch, frames), np.full(batch, labels), blank % classes


def _lacks_softmax_term(trial: Trial) -> bool:
    """The loss is that of logits, and the gradient that of log-probs."""
    of_logits = (
        Cause.HIDDEN_SOFTMAX in (*trial.conventions, *trial.terms.stated) or not trial.exact.case.meant_as_log_probs
    )
    return of_logits and trial.failure.in_gradient and gradient_is(trial, trial.exact.plain_grad)


def _wrong_models(trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    said = "It applies a softmax to its input, and its gradient lacks that softmax's term, so on logits it is wrong."
    yield WrongModel(Cause.HIDDEN_SOFTMAX, said, _lacks_softmax_term)
    yield from checks.wrong_models(trials, run)


CHECKS = sequence_checks(
    Case,
    too_short=traits.INFEASIBLE,
    largest=sizes(4097, 32769, 2049, 4097),
    bands={
        "batch": (1, 2, 5, 16, 37, 132),
        "classes": (5, 32, 67, 260, 1024, 4099),
        "labels": (3, 16, 35, 130, 260, 516, 1027),
        "frames": (12, 64, 150, 291, 560, 1040),
    },
    rare_scores=(traits.SHARP_AND_WRONG,),
    real_sizes=[sizes(34, 1000, 66, 520)],  # its last frames lie beyond 2**24 values
    repeatable=sizes(3, 4099, 20, 341),
    work=lambda of: of["batch"] * of["frames"] * (of["classes"] + 2 * of["labels"] + 1),  # scores, and lattice states
    most_work=4.5e6,
    hazards={
        traits.MASKED_CLASS: EVERY_KERNEL,
        traits.MASKED_BLANK: EVERY_KERNEL,
        traits.NAN_PADDING: ("logits",),
        traits.RAISED: ("log-probs",),
    },
    wrong_models=_wrong_models,
    plain=plain,
    advice=advice,
    forms={
        TORCH_FORM: "the true derivative plus exp(log_probs), as in torch; the extra term cancels in a log-softmax",
        TRUE_FORM: "the true derivative with respect to the log-probabilities",
    },
    not_covered=("second derivatives",),
)
