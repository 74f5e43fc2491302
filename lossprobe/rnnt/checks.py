"""How a transducer kernel is probed, and how its failures are explained."""

from ..core.checks import Checks
from ..core.verdict import Cause
from ..sequence.advice import advice
from ..sequence.conform import conform
from ..sequence.explanations import EXPLANATIONS
from ..sequence.features import FEATURES, SETTINGS
from ..sequence.probes import sequence_probes
from ..sequence.shrink import PASSES
from .case import Case
from .inputs import fit, plain, twin

_LIMITS = {"batch": 2049, "classes": 32769, "frames": 4097, "labels": 2049}
_MODELS = {
    "Zipformer, 500 word pieces": {"batch": 2, "classes": 500, "labels": 30, "frames": 120},
    "Emformer, 4,096 word pieces": {"batch": 1, "classes": 4097, "labels": 14, "frames": 60},
    "characters, 15 s": {"batch": 2, "classes": 29, "labels": 180, "frames": 375},
}

CHECKS = Checks(
    probes=lambda seed: sequence_probes(Case.operation, seed, _LIMITS, _MODELS),
    plain=plain,
    smallest={"batch": 1, "classes": 5, "labels": 3, "frames": 8},
    fit=fit,
    repeatable={"batch": 3, "classes": 4099, "labels": 10, "frames": 31},
    features=FEATURES,
    settings=SETTINGS,
    explanations=EXPLANATIONS,
    passes=PASSES,
    twin=twin,
    advice=advice,
    conform=conform,
    model_sizes=("classes",),
    steady=frozenset({Cause.REDUCTION}),
    not_covered=("gradient clamping and FastEmit",),
)
