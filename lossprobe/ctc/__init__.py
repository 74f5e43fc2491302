"""Connectionist temporal classification."""

from ..core.operation import Operation
from ..loss.exact import outputs
from ..sequence.inputs import DISTRIBUTIONS
from .backends import backends
from .case import Case
from .choices import CHOICES
from .dispatch import ROUTES, cudnn_obstacle
from .inputs import generate, real_emissions
from .reference import reference

__all__ = ["Case", "cudnn_obstacle", "generate", "real_emissions"]

OPERATION = Operation(
    name="ctc",
    title="CTC loss",
    definition=(
        "The CTC loss of a sample is minus the logarithm of the summed probability of every frame-by-frame path that "
        "collapses to its target (Graves et al., 2006). Its derivative with respect to log_probs is minus the "
        "posterior probability of each class at each frame; torch returns that plus exp(log_probs), and either is "
        "accepted. The expected values come from a float64 "
        "forward-backward recursion on the same rounded inputs, which is tested against enumeration of all paths."
    ),
    case=Case,
    generate=generate,
    reference=reference,
    outputs=outputs(Case),
    choices=CHOICES,
    backends=backends,
    distributions=tuple(DISTRIBUTIONS),
    grid={"target_length": (4, 16, 30), "classes": (5, 50, 500), "frames": (63,), "batch": (2,)},
    routes=ROUTES,
)
