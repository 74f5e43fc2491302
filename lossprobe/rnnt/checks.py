"""How a transducer kernel is probed, and how its failures are named."""

import numpy as np

from ..sequence import traits
from ..sequence.advice import advice
from ..sequence.checks import EVERY_KERNEL, sequence_checks, sizes
from .case import Case
from .wrong_models import other_variant, wrong_models


def plain(batch: int, classes: int, labels: int, frames: int, seed: int, blank: int = 0) -> tuple[object, ...]:
    """The arguments of a case whose loss is near 1. This function is pasted into reproducers."""
    rng = np.random.RandomState(seed)  # one alignment is raised, and it ends on the last class
    steps = rng.randint(1, max(classes - 1, 2), (batch, labels)).cumsum(1)
    targets = classes - 1 - (steps - steps[:, -1:]) % (classes - 1)
    x, peak = rng.randn(batch, frames, labels + 1, classes), 1 + np.log((frames + labels) * classes)
    times = np.arange(1, labels + 1) * (frames - 1) // labels
    x[np.arange(batch)[:, None], times, np.arange(labels), targets] += peak
    x[:, np.arange(frames), np.searchsorted(times, np.arange(frames), "right"), 0] += peak
    x = np.roll(x, blank, -1)
    return x, (targets + blank) % classes, np.full(batch, frames), np.full(batch, labels), blank % classes


CHECKS = sequence_checks(
    Case,
    too_short=traits.FEW_FRAMES,
    largest=sizes(2049, 32769, 2049, 4097),
    bands={
        "batch": (1, 2, 5, 16, 37, 132),
        "classes": (5, 32, 67, 260, 1024, 4099),
        "labels": (2, 16, 35, 130, 260, 1027),
        "frames": (4, 16, 35, 132, 260, 1027),
    },
    rare_scores=(traits.SHARP_AND_WRONG, traits.SHIFTED),
    real_sizes=[sizes(10, 350, 40, 130), sizes(8, 12, 66, 260)],  # the first has a sample beyond 2**24 values
    repeatable=sizes(3, 4099, 10, 31),
    # The logits, and at each node a recursion that takes as long as eight more.
    work=lambda of: of["batch"] * of["frames"] * (of["labels"] + 1) * (of["classes"] + 8),
    most_work=1.3e6,
    hazards={traits.NO_FRAMES: EVERY_KERNEL},
    wrong_models=wrong_models,
    other_variant=other_variant,
    plain=plain,
    advice=advice,
    not_covered=("gradient clamping, FastEmit and fused_log_softmax=False, unless the check was asked for them",),
)
