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
        "from a float64 softmax of the same rounded inputs. Options add their steps in this order: a soft cap; a bias "
        "on the logits; a sigmoid or the root of a softplus for the softmax; a bias on the scores, which counts only "
        "in choosing; keeping the groups whose best experts sum highest; and last, a scale. The gradient holds the "
        "choice constant."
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
