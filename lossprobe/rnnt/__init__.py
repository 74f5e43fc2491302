"""The RNN transducer loss."""

from functools import partial
from typing import Any

from ..backend import resolve
from ..operation import Operation
from ..sequence import explanations, features, inputs, judge, probes, reproducer, saved, shrink
from . import kernels
from .backends import BACKENDS
from .case import Case
from .inputs import fit, generate, seeded
from .reference import memory, reference

__all__ = ["Case", "generate", "packed"]


def packed(function: Any) -> Any:
    """Adapt a function or "file.py:function" whose logits are [sum of T*(U+1), V], as optimized_transducer's are."""
    return kernels.packed(resolve(_OPERATION, function).kernel)


_LIMITS = {"batch": 2049, "classes": 32769, "frames": 4097, "labels": 2049}
_MODELS = (  # batch, classes, labels, frames
    ("Zipformer, 500 word pieces", 2, 500, 30, 120),
    ("Emformer, 4,096 word pieces", 1, 4097, 14, 60),
    ("characters, 15 s", 2, 29, 180, 375),
)

_OPERATION: Operation = Operation(
    name="rnnt",
    title="RNN-T loss",
    definition=(
        "The transducer loss of a sample is minus the logarithm of the summed probability of every path through its "
        "(t, u) lattice that ends with a blank, with a softmax over the classes at each node (Graves, 2012). The "
        "gradient is with respect to the logits. The expected values come from a float64 forward-backward recursion "
        "on the same rounded inputs, which is tested against enumeration of all paths."
    ),
    case=Case,
    generate=generate,
    distributions=tuple(inputs.DISTRIBUTIONS),
    grid={"target_length": (2, 8, 32), "classes": (5, 50, 500), "frames": (40,), "batch": (2,)},
    reference=reference,
    judge=judge.judge,
    parts=("loss", "grad"),
    memory=memory,
    backends=BACKENDS,
    probes=lambda seed: probes.sequence_probes(_OPERATION, seed, _LIMITS, _MODELS),
    seeded=seeded,
    smallest={"batch": 1, "classes": 5, "labels": 3, "frames": 8},
    fit=fit,
    features=features.FEATURES,
    explanations=explanations.EXPLANATIONS,
    passes=shrink.PASSES,
    assertions=reproducer.assertions,
    keys={
        "logits": ("logits", "joint", "joint_out", "joiner_out", "acts", "log_probs", "inputs", "input", "x", "output"),
        "targets": saved.TARGETS,
        "logit_lengths": saved.FRAMES,
        "target_lengths": saved.LABELS,
        "blank": saved.BLANK,
    },
    from_saved=partial(saved.from_saved, Case),
    advice=saved.advice,
    not_covered=("tensors of 2**31 elements or more, where 32-bit offsets overflow", "gradient clamping and FastEmit"),
)
