"""The vocabulary of a judgement."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Verdict(StrEnum):
    """From best to worst."""

    MATCH = "match"
    CONVENTION = "convention"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not-run"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASH = "crash"


class Cause(StrEnum):
    """Why an output differs. `advice` says where to look, and `convention` what a kernel does that is right with it."""

    advice: str
    convention: str

    def __new__(cls, value: str, advice: str = "", convention: str = "") -> "Cause":
        member = str.__new__(cls, value)
        member._value_, member.advice, member.convention = value, advice, convention
        return member

    SIZE_THRESHOLD = "size-threshold", "Look for a block size, a fixed buffer or a loop tail at that size."
    PADDING = "padding", "Bound every loop by the sample's own lengths, and zero the gradient beyond them."
    INFEASIBLE = "infeasible", "A sample with no alignment has an infinite loss, or else 0 and no gradient."
    REPEATED_LABELS = "repeated-labels", "Look at the transition between two equal labels."
    EMPTY_TARGET = "empty-target", "With no labels there is one path, all blanks; look at the first and last states."
    SHORT_INPUT = "short-input", "Look at loops that never run, and at what is assumed about the number of frames."
    BLANK_INDEX = "blank-index", "Look for a constant where the `blank` argument belongs."
    RANGE = "range", "Look for an exp without its maximum subtracted, a clamp, or a finite stand-in for -inf."
    LOW_PRECISION = "low-precision", "Look for a cast, an accumulator or an approximation coarser than the input."
    UPSTREAM_GRADIENT = "upstream-gradient", "Backward must multiply each sample by its own incoming gradient."
    GRADIENT_SCALE = "gradient-scale", "Look for a factor that is applied to only one of loss and gradient."
    BATCH_DEPENDENCE = "batch-dependence", "Look for an offset, a length or a buffer that samples share."
    ROW_DUPLICATION = "row-duplication", "Look at how a thread or block finds its row."
    STRIDES = "strides", "Use the tensor's strides, make it contiguous, or refuse it."
    NON_DETERMINISTIC = "non-deterministic", "Look for uninitialised memory, a race, or state kept between calls."
    MUTATES_INPUT = (
        "mutates-input",
        "Write to a buffer of the kernel's own.",
        "writes over its input to save memory, so pass a copy if you still need that",
    )
    NEGATIVE_SCORES = "negative-scores", "Look for a maximum or a mask that starts from 0 rather than -inf."
    TIES = "ties", "Mask a chosen entry by its index, not by its value."
    RENORMALIZATION = (
        "renormalization",
        "Divide by the sum of the chosen weights exactly when the flag is set.",
        "adds a small number to the sum that it divides the weights by",
    )
    PRUNING = "pruning", "Widen the beam, or turn pruning off."
    NON_FINITE_INPUT = "non-finite-input", "Look for inf - inf and 0 * NaN; select rather than multiply by a mask."
    INVALID_LABELS = "invalid-labels", "Check the labels before using them as indices."
    INTEGER_TYPE = "integer-type", "Check the dtype of the targets and lengths before reading their memory."
    FLOAT_TYPE = "float-type", "Check the dtype of the scores before reading their memory, or convert them."
    BIAS_PRECISION = "bias-precision", "Keep the bias, and its sum with the scores, in the bias's own dtype."
    BIAS_IN_WEIGHTS = "bias-in-weights", "Choose by score plus bias, then read the weights from the scores alone."
    SELECTION_BIAS = "selection-bias", "Add the bias to the scores, after the softmax or sigmoid and before the top-k."
    GROUP_MASK = "group-mask", "Groups are consecutive experts. Set those of the groups that lose to -inf."
    GROUP_SCORE = "group-score", "A group's score is the sum of its best few scores, bias included."
    SCALE = "scale", "Multiply by the scale once, last, whether or not the weights are renormalised."
    MISSING_TERM = "missing-term", "Backward must pass through every step of the forward pass, for every element."
    CLAMP = (
        "clamp",
        "Clip each element of the gradient from both sides.",
        "clamps the gradient after the incoming gradient has multiplied it",
    )
    FASTEMIT = (
        "fastemit",
        "Multiply the label's occupancy by 1 + lambda in the softmax term too.",
        "multiplies its loss by 1 + fastemit_lambda",
    )
    IGNORE_INDEX = "ignore-index", "A row whose target is ignore_index has no loss, no gradient and no share in a mean."
    LABEL_SMOOTHING = (
        "label-smoothing",
        "The smoothing is spread evenly over the real classes, in the loss and in its gradient.",
        "spreads its label smoothing over the other classes only",
    )
    CLASS_WEIGHTS = "class-weights", "Each class's share of the target takes that class's own weight."
    SOFTCAP = "softcap", "Cap every real logit after the scale, and multiply the gradient by 1 - tanh**2."
    LOGIT_SCALE = "logit-scale", "Scale every logit before the softmax, the target's too, and then the gradient."
    Z_LOSS = "z-loss", "The term is k * logsumexp**2, with the maximum put back; its gradient is 2k * logsumexp * p."
    OTHER_VARIANT = "other-variant", "Look for a setting that is ignored or built in, or declare the one that is meant."
    UNEXPLAINED = "unexplained", "Step through the smallest case; the evidence lists what was ruled out."
    HIDDEN_SOFTMAX = (
        "hidden-softmax",
        "The kernel normalises its input. Compare it on normalised input only.",
        "applies a softmax of its own",
    )
    REDUCTION = (
        "reduction",
        "Look at what the losses are summed in, and at what a mean divides them by.",
        "sums or averages its losses in its own way",
    )
    ZERO_INFINITY = (
        "zero-infinity",
        "Infeasible samples drop out of training silently.",
        "gives a loss of 0 where the true loss is inf, as when the labels do not fit",
    )
    SENTINEL = (
        "sentinel",
        "Infeasible samples get a large finite loss, which `isinf` will not find.",
        "gives a large finite loss where the true loss is inf, as when the labels do not fit",
    )


FAILURES = (Verdict.WRONG, Verdict.CRASH)
RIGHT = (Verdict.MATCH, Verdict.CONVENTION)


class Obstacle(StrEnum):
    """Why a call was neither right nor a failure. `NONE` is false."""

    NONE = ""
    REFUSED = "refused"
    UNAVAILABLE = "unavailable"  # the library, the device or the kernel is missing
    OTHER_KERNEL = "other-kernel"  # torch dispatched to another than the one that was asked for
    TOO_LARGE = "too-large"  # for this machine to judge
    OUT_OF_MEMORY = "out-of-memory"
    OUT_OF_TIME = "out-of-time"
    UNDEFINED = "undefined"  # no sample has an answer to compare with
    RUN_OUT = "run-out"  # of precision: the error is large, and yet inside the budget
    SKIPPED = "skipped"
    STOPPED = "stopped"  # the check ended before its turn
    OUTSIDE = "outside"  # the sizes and settings that the kernel was built for

    @property
    def verdict(self) -> Verdict:
        if self is Obstacle.REFUSED:
            return Verdict.REFUSED
        if self in (Obstacle.NONE, Obstacle.OUT_OF_MEMORY, Obstacle.OUT_OF_TIME, Obstacle.UNDEFINED, Obstacle.RUN_OUT):
            return Verdict.INCONCLUSIVE
        return Verdict.NOT_RUN


@dataclass(frozen=True)
class Output:
    """One thing that a kernel is judged on."""

    name: str  # in a table's columns and in a reproducer
    noun: str
    axes: tuple[str, ...]  # the batch has the name that it has in the case
    verb: str = "is"
    dependent: bool = False  # it goes wrong with the independent outputs, so it is blamed only if they are right
    discrete: bool = False  # it is right or wrong, never off by a percentage
    gradient: bool = False  # autograd supplies it if the kernel does not


class Symptom(Enum):
    """What was wrong with a call that failed."""

    NONE = auto()
    VALUE = auto()  # an output is outside its budget
    SHAPE = auto()
    MUTATION = auto()
    ACCEPTED_LABEL = auto()
    CRASH = auto()
    HANG = auto()
    REFUSAL = auto()  # of what it was declared to support


@dataclass(frozen=True)
class Failure:
    """The way in which a call failed. Two calls that fail alike have equal ones."""

    symptom: Symptom = Symptom.NONE
    output: Output | None = None  # the one to blame, if the symptom is VALUE

    @property
    def numerical(self) -> bool:
        return self.output is not None

    @property
    def in_gradient(self) -> bool:
        return self.output is not None and self.output.gradient

    @property
    def complaint(self) -> str:
        """The start of a sentence."""
        if self.output:
            return f"The {self.output.noun} {self.output.verb} wrong"
        return _COMPLAINTS[self.symptom]

    @property
    def relief(self) -> str:
        """What that sentence goes on to say, after "and", of a call that does not fail."""
        return "right" if self.numerical else "runs correctly"


_COMPLAINTS = {
    Symptom.SHAPE: "The output has the wrong shape or type",
    Symptom.MUTATION: "The kernel overwrites its input",
    Symptom.ACCEPTED_LABEL: "An invalid label is accepted",
    Symptom.CRASH: "The kernel crashes",
    Symptom.HANG: "The kernel hangs",
    Symptom.REFUSAL: "The kernel refuses what it supports",
}
