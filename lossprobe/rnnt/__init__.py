"""The RNN transducer loss."""

from ..core.adapt import with_signature
from ..core.kernel import Kernel
from ..core.operation import Operation
from ..loss.exact import outputs
from ..sequence.inputs import DISTRIBUTIONS
from .backends import backends
from .case import Case
from .choices import CHOICES
from .inputs import generate
from .reference import reference

__all__ = ["Case", "generate", "packed"]


def packed(function: Kernel | str) -> Kernel:
    """Adapt a function or "file.py:function" whose logits are [sum of T*(U+1), V], as optimized_transducer's are."""
    return with_signature(OPERATION, function, {"layout": "packed"})


OPERATION = Operation(
    name="rnnt",
    title="RNN-T loss",
    definition=(
        "The transducer loss of a sample is minus the logarithm of the summed probability of every path through its "
        "(t, u) lattice that ends with a blank, with a softmax over the classes at each node (Graves, 2012). The "
        "gradient is with respect to the logits. The expected values come from a float64 forward-backward recursion "
        "on the same rounded inputs, which is tested against enumeration of all paths. With fused_log_softmax off "
        "there is no softmax. FastEmit multiplies the occupancy of each label by 1 + lambda in the gradient, and "
        "may multiply the loss by that too. A clamp clips each element of a sample's gradient from both sides."
    ),
    case=Case,
    generate=generate,
    reference=reference,
    outputs=outputs(Case),
    choices=CHOICES,
    backends=backends,
    distributions=tuple(DISTRIBUTIONS),
    grid={"target_length": (2, 8, 32), "classes": (5, 50, 500), "frames": (40,), "batch": (2,)},
)
