"""How a transducer kernel is probed, and how its failures are explained."""

from functools import partial

from ..core.case import Sizes
from ..core.checks import Checks
from ..core.mixes import Mixer
from ..core.verdict import Cause
from ..sequence.advice import advice
from ..sequence.conform import conform
from ..sequence.explanations import EXPLANATIONS
from ..sequence.features import FEATURES, SETTINGS
from ..sequence.mixes import FAR, FEW_FRAMES, factors, make
from ..sequence.probes import sequence_probes
from ..sequence.shrink import PASSES
from . import variant_causes
from .case import Case
from .inputs import fit, plain, twin
from .variant_probes import variant_probes

_LIMITS = {"batch": 2049, "classes": 32769, "frames": 4097, "labels": 2049}
_MODELS = {
    "Zipformer, 500 word pieces": {"batch": 1, "classes": 500, "labels": 20, "frames": 100},
    "Emformer, 4,096 word pieces": {"batch": 1, "classes": 4097, "labels": 10, "frames": 24},
    "characters, 15 s": {"batch": 1, "classes": 29, "labels": 130, "frames": 375},
}
_REAL_SIZES = (
    {"batch": 10, "classes": 350, "labels": 40, "frames": 130},  # its last sample starts beyond 2**24 values
    {"batch": 8, "classes": 12, "labels": 66, "frames": 260},
)
_MIXER = Mixer(
    sizes={
        "batch": (1, 2, 5, 16, 37, 132),
        "classes": (5, 32, 67, 260, 1024, 4099),
        "labels": (2, 16, 35, 130, 260, 1027),
        "frames": (4, 16, 35, 132, 260, 1027),
    },
    factors=factors(FEW_FRAMES, FAR),
    make=partial(make, Case),
    most_work=1.3e6,
)


def _work(sizes: Sizes) -> float:
    """The logits, and at each node a recursion that takes as long as some more."""
    return sizes["batch"] * sizes["frames"] * (sizes["labels"] + 1) * (sizes["classes"] + 8)


CHECKS = Checks(
    probes=lambda seed: sequence_probes(Case.operation, seed, _LIMITS, _MODELS, _REAL_SIZES),
    plain=plain,
    smallest={"batch": 1, "classes": 5, "labels": 3, "frames": 8},
    fit=fit,
    work=_work,
    mixer=_MIXER,
    repeatable={"batch": 3, "classes": 4099, "labels": 10, "frames": 31},
    features=FEATURES,
    settings=SETTINGS,
    explanations=(*variant_causes.EXPLANATIONS, *EXPLANATIONS),
    passes=PASSES,
    twin=twin,
    advice=advice,
    variant_probes=variant_probes,
    other_variant=variant_causes.other_variant,
    conform=conform,
    model_sizes=("classes",),
    steady=frozenset({Cause.REDUCTION}),
    not_covered=("a clamp, FastEmit or unfused input that `supports` does not name",),
)
