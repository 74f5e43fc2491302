"""Top-k softmax, as a mixture of experts routes with it."""

from ..core.operation import Operation
from .case import Case
from .checks import CHECKS
from .choices import CHOICES
from .comparison import IDS, WEIGHTS
from .inputs import DISTRIBUTIONS, generate
from .reference import reference

__all__ = ["Case", "generate"]

OPERATION = Operation(
    name="topk",
    title="top-k softmax",
    definition=(
        "The weights are the softmax over all experts, taken at the k most probable ones, and divided by their sum if "
        "renormalize is set. Ids must be distinct; ties may break either way, in any order. The expected values come "
        "from a float64 softmax of the same rounded inputs. Where `scoring` is set, that takes the softmax's place."
    ),
    case=Case,
    generate=generate,
    reference=reference,
    outputs=(WEIGHTS, IDS),
    checks=CHECKS,
    choices=CHOICES,
    distributions=tuple(DISTRIBUTIONS),
    grid={"experts": (8, 64, 256), "k": (1, 2, 8), "rows": (16,)},
)
