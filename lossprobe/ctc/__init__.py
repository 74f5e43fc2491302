"""Connectionist temporal classification."""

from functools import partial

from ..operation import Operation
from ..sequence import explanations, features, inputs, judge, probes, reproducer, saved, shrink
from .backends import BACKENDS, ROUTES, cudnn_obstacle
from .case import Case
from .inputs import fit, generate, real_emissions, seeded
from .reference import memory, reference

__all__ = ["Case", "cudnn_obstacle", "generate", "real_emissions"]

_LIMITS = {"batch": 4097, "classes": 32769, "frames": 4097, "labels": 2049}
_MODELS = (  # batch, classes, labels, frames
    ("wav2vec 2.0, 15 s", 8, 32, 220, 749),
    ("DeepSpeech 2", 16, 29, 150, 500),
    ("Conformer, 1,024 word pieces", 4, 1025, 60, 400),
    ("Mandarin characters", 4, 4233, 20, 150),
)

_OPERATION: Operation = Operation(
    name="ctc",
    title="CTC loss",
    definition=(
        "The CTC loss of a sample is minus the logarithm of the summed probability of every frame-by-frame path that "
        "collapses to its target (Graves et al., 2006). Its derivative with respect to log_probs is minus the "
        "posterior occupancy; torch's form adds exp(log_probs). The expected values come from a float64 "
        "forward-backward recursion on the same rounded inputs, which is tested against enumeration of all paths."
    ),
    case=Case,
    generate=generate,
    distributions=tuple(inputs.DISTRIBUTIONS),
    grid={"target_length": (4, 16, 30), "classes": (5, 50, 500), "frames": (63,), "batch": (2,)},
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
        "log_probs": ("log_probs", "log_prob", "lprobs", "lp", "logp", "log_softmax", "logits", "emissions", "emission")
        + ("acts", "activations", "nnet_output", "probs", "scores", "inputs", "input", "x", "outputs", "output"),
        "targets": saved.TARGETS,
        "input_lengths": saved.FRAMES,
        "target_lengths": saved.LABELS,
        "blank": saved.BLANK,
    },
    from_saved=partial(saved.from_saved, Case),
    advice=saved.advice,
    not_covered=("tensors of 2**31 elements or more, where 32-bit offsets overflow", "second derivatives"),
    routes=ROUTES,
)
