"""Top-k softmax, as a mixture of experts routes with it."""

from ..core.operation import Operation
from ..core.translations import weighted_sum
from .backends import backends
from .case import Case
from .choices import CHOICES
from .comparison import GRADIENT, IDS, WEIGHTS
from .inputs import DISTRIBUTIONS, generate
from .models import MODELS
from .reference import reference

__all__ = ["MODELS", "Case", "generate"]

OPERATION = Operation(
    name="topk",
    title="top-k routing",
    definition=(
        "The weights are the softmax over all experts, taken at the k most probable ones, and divided by their sum if "
        "renormalize is set. Ids must be distinct; ties may break either way, in any order. The expected values come "
        "from a float64 softmax of the same rounded inputs. Options, if any were set, apply in this order. A soft cap "
        "and a bias on the logits come first. A sigmoid or the square root of a softplus may replace the softmax. A "
        "bias on the scores and the groups affect only which experts are chosen. A scale multiplies the final weights. "
        "If the weights have a gradient, it is checked with the chosen experts held fixed."
    ),
    case=Case,
    generate=generate,
    reference=reference,
    outputs=(WEIGHTS, IDS, GRADIENT),
    objective=weighted_sum,
    models=MODELS,
    choices=CHOICES,
    backends=backends,
    distributions=tuple(DISTRIBUTIONS),
    grid={"experts": (8, 64, 256), "k": (1, 2, 8), "rows": (16,)},
)
