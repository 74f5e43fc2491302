"""How a CTC kernel is probed, and how its failures are explained."""

from functools import partial

from ..core.case import Sizes
from ..core.checks import Checks
from ..core.mixes import Mixer
from ..core.verdict import Cause
from ..sequence.conform import conform
from ..sequence.exact import TRUE_FORM
from ..sequence.explanations import EXPLANATIONS
from ..sequence.features import FEATURES, SETTINGS
from ..sequence.mixes import INFEASIBLE, factors, make
from ..sequence.probes import sequence_probes
from ..sequence.shrink import PASSES
from .advice import advice
from .case import Case
from .explanations import SOFTMAX_TERM_MISSING
from .inputs import fit, plain, twin
from .reference import TORCH_FORM

_LIMITS = {"batch": 4097, "classes": 32769, "frames": 4097, "labels": 2049}
_MODELS = {
    "wav2vec 2.0, 15 s": {"batch": 2, "classes": 32, "labels": 220, "frames": 749},
    "DeepSpeech 2": {"batch": 4, "classes": 29, "labels": 150, "frames": 500},
    "Conformer, 1,024 word pieces": {"batch": 4, "classes": 1025, "labels": 60, "frames": 400},
    "Mandarin characters": {"batch": 4, "classes": 4233, "labels": 20, "frames": 150},
}
_REAL_SIZES = ({"batch": 34, "classes": 1000, "labels": 66, "frames": 520},)  # its last frames lie beyond 2**24 values
_MIXER = Mixer(
    sizes={
        "batch": (1, 2, 5, 16, 37, 132, 520),
        "classes": (5, 32, 67, 260, 1024, 4099),
        "labels": (3, 16, 35, 130, 260, 516, 1027),
        "frames": (12, 64, 150, 291, 560, 1072, 2052),
    },
    factors=factors(INFEASIBLE),
    make=partial(make, Case),
    most_work=4.5e6,
)


def _work(sizes: Sizes) -> float:
    """The log-probabilities, and the states of the lattice."""
    return sizes["batch"] * sizes["frames"] * (sizes["classes"] + 2 * sizes["labels"] + 1)


CHECKS = Checks(
    probes=lambda seed: sequence_probes(Case.operation, seed, _LIMITS, _MODELS, _REAL_SIZES),
    plain=plain,
    smallest={"batch": 1, "classes": 5, "labels": 3, "frames": 8},
    fit=fit,
    work=_work,
    mixer=_MIXER,
    repeatable={"batch": 3, "classes": 4099, "labels": 20, "frames": 341},
    features=FEATURES,
    settings=SETTINGS,
    explanations=(SOFTMAX_TERM_MISSING, *EXPLANATIONS),
    passes=PASSES,
    twin=twin,
    advice=advice,
    conform=conform,
    model_sizes=("classes",),
    steady=frozenset({Cause.REDUCTION}),
    forms={
        TORCH_FORM: "torch's form: the derivative plus exp(log_probs), which is right only through a log-softmax",
        TRUE_FORM: "the form of the true derivative: minus the posterior occupancy",
    },
    not_covered=("second derivatives",),
)
