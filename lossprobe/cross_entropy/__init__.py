"""Softmax cross-entropy over independent rows, as a language model is trained with it."""

from ..core.operation import Operation
from ..loss.exact import outputs
from .backends import backends
from .case import Case
from .choices import CHOICES
from .inputs import DISTRIBUTIONS, generate
from .reference import ExactCrossEntropy

__all__ = ["Case", "generate"]

OPERATION = Operation(
    name="cross_entropy",
    title="cross-entropy",
    definition=(
        "The loss of a row is the logsumexp of its logits minus the logit of its target, and its gradient is the "
        "softmax minus 1 at the target. A row whose target is ignore_index has a loss of 0 and no gradient. A scale "
        "and then a soft cap apply to the logits first. Label smoothing spreads its share of the target over all "
        "classes, a class weight multiplies that class's share, and z-loss adds a multiple of the squared logsumexp. "
        "The expected values are computed in float64 from the same rounded inputs."
    ),
    case=Case,
    generate=generate,
    reference=ExactCrossEntropy,
    outputs=outputs(Case),
    choices=CHOICES,
    backends=backends,
    distributions=tuple(DISTRIBUTIONS),
    grid={"classes": (10, 1000, 50257), "rows": (1, 6, 33)},
)
