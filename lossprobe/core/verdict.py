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
    """Why an output differs.

    `meaning` says that in a sentence, and `advice` says what to do about it. Where the difference can be deliberate,
    `convention` describes it in a clause that follows the kernel's name.
    """

    meaning: str
    advice: str
    convention: str

    def __new__(cls, value: str, meaning: str = "", advice: str = "", convention: str = "") -> "Cause":
        member = str.__new__(cls, value)
        member._value_, member.meaning, member.advice, member.convention = value, meaning, advice, convention
        return member

    SIZE_THRESHOLD = (
        "size-threshold",
        "From a certain size on, the kernel runs different code, or overflows a buffer or an integer.",
        "Look for a block size, a fixed buffer, a narrow integer type or the tail of a loop at that size.",
    )
    PADDING = (
        "padding",
        "The kernel mishandles the padding beyond a sample's length.",
        "Bound every loop by the sample's own lengths, and write zeros into the gradient beyond them.",
    )
    INFEASIBLE = (
        "infeasible",
        "The kernel mishandles a sample that has too few frames for its labels.",
        "Give such a sample an infinite loss, or else a loss of 0 and a gradient of 0.",
    )
    REPEATED_LABELS = (
        "repeated-labels",
        "The kernel mishandles a label that follows an equal one.",
        "Check that a path between two equal labels has to pass through a blank.",
    )
    EMPTY_TARGET = (
        "empty-target",
        "The kernel mishandles a sample that has no labels.",
        "Such a sample has one path, made of blanks. Check how the first and last states are read for it.",
    )
    SHORT_INPUT = (
        "short-input",
        "The kernel mishandles a sample that has very few frames.",
        "Look for a loop that never runs, or for an assumption about the number of frames.",
    )
    BLANK_INDEX = (
        "blank-index",
        "The kernel does not follow the index of the blank that it is given.",
        "Look for a constant where the `blank` argument belongs.",
    )
    RANGE = (
        "range",
        "A value overflows, underflows or is cut off on very large or very small scores.",
        "Look for an exp without the maximum subtracted, for a clamp, or for a finite stand-in for -inf.",
    )
    LOW_PRECISION = (
        "low-precision",
        "Some step is computed with fewer digits than the input has.",
        "Look for a cast to half precision, a narrow accumulator or a fast approximation of exp or log.",
    )
    UPSTREAM_GRADIENT = (
        "upstream-gradient",
        "The backward pass mishandles the gradient that flows into it.",
        "Multiply each sample's gradient by that sample's own incoming gradient, once, into a new tensor.",
    )
    GRADIENT_SCALE = (
        "gradient-scale",
        "The loss and its gradient are not scaled alike.",
        "Look for a factor that is applied to the loss or to the gradient, but not to both.",
    )
    BATCH_DEPENDENCE = (
        "batch-dependence",
        "A sample's result depends on the other samples in the batch.",
        "Look for an offset, a length or a buffer that the samples share.",
    )
    ROW_DUPLICATION = (
        "row-duplication",
        "One row gets the result of another row.",
        "Check how a thread or a block works out which row is its own.",
    )
    STRIDES = (
        "strides",
        "The kernel reads a tensor as if it were contiguous when it is not.",
        "Use the tensor's strides, call .contiguous() on it, or raise an error for it.",
    )
    NON_DETERMINISTIC = (
        "non-deterministic",
        "The result depends on something other than the input.",
        "Look for uninitialised memory, for a race, or for state that is kept between calls.",
    )
    MUTATES_INPUT = (
        "mutates-input",
        "The kernel writes into a tensor that belongs to its caller.",
        "Write into a buffer that the kernel allocates itself.",
        "writes over its input to save memory, so pass a copy if you still need that",
    )
    NEGATIVE_SCORES = (
        "negative-scores",
        "The kernel assumes that some score is above zero.",
        "Look for a maximum or a mask that starts from 0 rather than from -inf.",
    )
    TIES = (
        "ties",
        "The kernel mishandles equal scores.",
        "Mask a chosen entry by its index, and not by its value.",
    )
    RENORMALIZATION = (
        "renormalization",
        "The chosen weights are not renormalised as the flag asks.",
        "Divide each row by the sum of its chosen weights when the flag is set, and only then.",
        "adds a small number to the sum that it divides the weights by",
    )
    PRUNING = (
        "pruning",
        "The kernel drops alignments that still carry probability.",
        "Widen the beam, or turn pruning off.",
    )
    NON_FINITE_INPUT = (
        "non-finite-input",
        "An inf or a NaN in the input spreads to results that do not depend on it.",
        "Look for inf - inf and for 0 * NaN. Select with `where` rather than multiplying by a mask.",
    )
    INVALID_LABELS = (
        "invalid-labels",
        "The kernel uses a label that is out of range, or equal to the blank, without an error.",
        "Check the labels before using them as indices.",
    )
    INTEGER_TYPE = (
        "integer-type",
        "The kernel reads integers as another type than they have.",
        "Check the dtype of the targets and the lengths before reading their memory.",
    )
    FLOAT_TYPE = (
        "float-type",
        "The kernel mishandles scores of this dtype.",
        "Check the dtype of the scores before reading their memory, or convert them.",
    )
    BIAS_PRECISION = (
        "bias-precision",
        "The bias is rounded to a coarser dtype before the experts are chosen.",
        "Keep the bias, and its sum with the scores, in the bias's own dtype.",
    )
    BIAS_IN_WEIGHTS = (
        "bias-in-weights",
        "The bias, which should only steer the choice of experts, ends up in the weights.",
        "Choose the experts by score plus bias, and then read the weights from the scores alone.",
    )
    SELECTION_BIAS = (
        "selection-bias",
        "The bias does not steer the choice of experts as it should.",
        "Add the bias to the scores after the softmax or sigmoid, and before the top-k.",
    )
    GROUP_MASK = (
        "group-mask",
        "The kernel masks the groups of experts wrongly.",
        "A group is a run of consecutive experts. Set the scores in the groups that lose to -inf.",
    )
    GROUP_SCORE = (
        "group-score",
        "The kernel ranks the groups of experts by the wrong score.",
        "Score each group by the sum of its best few scores, with the bias included.",
    )
    SCALE = (
        "scale",
        "The routing scale is left out, or applied at the wrong step.",
        "Multiply the weights by the scale once, as the last step, whether or not they are renormalised.",
    )
    MISSING_TERM = (
        "missing-term",
        "The backward pass leaves out a step of the forward pass.",
        "Check that the gradient passes through every step of the forward pass, for every element.",
    )
    CLAMP = (
        "clamp",
        "The gradient is not clamped as the option asks.",
        "Clip each element of the gradient from both sides.",
        "clamps the gradient after the incoming gradient has multiplied it",
    )
    FASTEMIT = (
        "fastemit",
        "The gradient does not follow the FastEmit formula.",
        "Multiply the label's posterior by 1 + lambda in the softmax term too.",
        "multiplies its loss by 1 + fastemit_lambda",
    )
    IGNORE_INDEX = (
        "ignore-index",
        "The kernel mishandles the rows whose target is ignore_index.",
        "Give such a row no loss and no gradient, and leave it out of the count that a mean divides by.",
    )
    LABEL_SMOOTHING = (
        "label-smoothing",
        "The kernel applies label smoothing wrongly.",
        "Spread the smoothing evenly over the real classes, in the loss and in its gradient.",
        "spreads its label smoothing over the other classes only",
    )
    CLASS_WEIGHTS = (
        "class-weights",
        "The kernel applies the class weights wrongly.",
        "Multiply each class's term in the loss by that class's own weight.",
    )
    SOFTCAP = (
        "softcap",
        "The kernel applies the soft cap wrongly.",
        "Cap every real logit after it is scaled, and multiply the gradient by 1 - tanh**2.",
    )
    LOGIT_SCALE = (
        "logit-scale",
        "The kernel applies the logit scale wrongly.",
        "Scale every logit before the softmax, including the target's, and scale the gradient too.",
    )
    Z_LOSS = (
        "z-loss",
        "The kernel computes the z-loss wrongly.",
        "Add z_loss * logsumexp**2, with the row's maximum put back. Its gradient is 2 * z_loss * logsumexp * softmax.",
    )
    OTHER_VARIANT = (
        "other-variant",
        "The kernel computes the right answer for other settings than it was given.",
        "Look for a setting that is ignored or built in. If it is meant, name it in `supports`.",
    )
    UNEXPLAINED = (
        "unexplained",
        "None of the known mistakes explains this failure.",
        "Step through the kernel on the smallest failing input.",
    )
    HIDDEN_SOFTMAX = (
        "hidden-softmax",
        "The kernel normalises its input with a softmax.",
        "Compare it on log-probabilities only, or let its gradient pass through that softmax.",
        "applies a softmax of its own",
    )
    REDUCTION = (
        "reduction",
        "The losses are summed or averaged in another way than expected.",
        "Check which samples that reduction counts in the loss and the gradient, its divisor, and its sum's dtype.",
        "sums or averages its losses in its own way",
    )
    ZERO_INFINITY = (
        "zero-infinity",
        "A sample with too few frames for its labels gets a loss of 0.",
        "Count such samples yourself, since they drop out of training without a warning.",
        "gives a loss of 0 where the true loss is inf, as when the labels do not fit",
    )
    SENTINEL = (
        "sentinel",
        "A sample with too few frames for its labels gets a large finite loss.",
        "Test for such samples by their lengths, since `isinf` will not find them.",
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
    Symptom.ACCEPTED_LABEL: "The kernel accepts an invalid label",
    Symptom.CRASH: "The kernel crashes",
    Symptom.HANG: "The kernel hangs",
    Symptom.REFUSAL: "The kernel raises an error on an input that `supports` includes",
}
