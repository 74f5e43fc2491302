"""What an operation declares so that `check` can probe a kernel, explain a failure and shrink it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Protocol

from .arrays import TooLarge
from .call import Call
from .case import Case, Sizes
from .domain import Domain
from .layouts import Layout
from .mixes import Mix, Mixer
from .trial import Trial
from .usage import Usage
from .verdict import Cause


class Role(Enum):
    """What a probe's outcome means for the verdict."""

    BASIC = auto()  # small and plain, and part of every check
    ORDINARY = auto()
    HAZARD = auto()  # the standard kernel is wrong on it too, so its failure counts only under `strict`
    OWN = auto()  # the user's batch, whose failure always counts
    TWIN = auto()  # the same shapes, with scores on which a small error shows


@dataclass(frozen=True)
class Probe:
    """One designed input, made only when its turn comes."""

    group: str
    name: str
    make: Callable[[], Call]
    role: Role = Role.ORDINARY
    only_for: str = ""  # of a hazard: the kind of input for which it is one, as in "logits"; else it is ordinary
    axis: str = ""  # the size that it is about
    about: tuple[str, ...] = ()  # further sizes and settings that it would be pointless to change
    otherwise: Callable[[], Call] | None = None  # its second try, where taking out a feature would make it too large
    damaging: bool = False  # may corrupt the process that runs it
    requested: bool = False  # the user asked for it, so it may not be left out
    again: bool = False  # it is in a recheck, since it failed before
    mix: Mix | None = None  # what it was made of, if it was made to order
    price: float = 0  # its work, over how much it may reveal that cheaper probes do not


@dataclass(frozen=True)
class Feature:
    """Something in a call that may bring on a failure or a refusal, and how to take it out."""

    cause: Cause
    present: str
    absent: str
    remove: Callable[[Call], Call | None]  # None if the call has none; TooLarge if it would have to grow too much
    decisive: bool = True  # False if it takes a further experiment to name the cause
    single_sample: bool = False  # it cannot be the cause of a failure that needs several samples
    unwritten: bool = False  # a kernel that mishandles it often leaves memory unwritten, so that its output varies
    misleading: bool = False  # shrinking must not bring it in, or the reader would blame it
    dispensable: bool = False  # a kernel may refuse it: it is only a form of the input, or is not finite
    cosmetic: bool = False  # the call is the same problem without it
    setting: str = ""  # the one that it is a value of
    onset: Callable[["Experimenter", Trial], str] | None = None  # a sentence on how much of it a failure takes, or ""

    def shows_in(self, call: Call) -> bool:
        try:
            return self.remove(call) is not None
        except TooLarge:
            return True

    def without(self, call: Call) -> Call | None:
        """None if there is no such experiment to run."""
        try:
            return self.remove(call)
        except TooLarge:
            return None


def on_case(remove: Callable[[Any], Case | None]) -> Callable[[Call], Call | None]:
    """A feature's `remove`, from a function that edits only the case."""

    def remove_from_call(call: Call) -> Call | None:
        case = remove(call.case)
        return None if case is None else call.on(case)

    return remove_from_call


def _contiguous(call: Call) -> Call | None:
    if call.case.strides:
        return call.on(call.case.contiguous())
    return None if call.layout in (Layout.CONTIGUOUS, Layout.SHIFTED) else replace(call, layout=Layout.CONTIGUOUS)


def _unshifted(call: Call) -> Call | None:
    return replace(call, layout=Layout.CONTIGUOUS) if call.layout is Layout.SHIFTED else None


STRIDES = Feature(
    Cause.STRIDES, "input that is not contiguous", "a contiguous copy", _contiguous, unwritten=True, dispensable=True
)
SHIFT = Feature(Cause.STRIDES, Layout.SHIFTED.value, "a copy", _unshifted, unwritten=True, dispensable=True)


def usage_feature(usage: Usage, cause: Cause, absent: str, dispensable: bool = False) -> Feature:
    """The call is made in this way."""

    def alone(call: Call) -> Call | None:
        return replace(call, usage=Usage.ALONE) if call.usage is usage else None

    return Feature(cause, usage.value, absent, alone, dispensable=dispensable)


AFTER_ANOTHER = usage_feature(Usage.AFTER_ANOTHER, Cause.NON_DETERMINISTIC, Usage.ALONE.value)
NO_GRADIENT = usage_feature(Usage.NO_GRADIENT, Cause.UNEXPLAINED, "one that does")


class Answer(Enum):
    """How an experiment on a failure ended. No answer is not evidence, either way."""

    CURED = auto()
    PERSISTS = auto()
    UNKNOWN = auto()


class Experimenter(Protocol):
    """What an explanation may ask of the kernel."""

    def run(self, call: Call) -> Trial:
        """Call the kernel, and judge it."""

    def cures(self, failed: Trial, call: Call) -> bool:
        """Whether the kernel is shown to be rid of the failure on this other call."""

    def abstain(self) -> str:
        """For an explanation that cannot be tested here, and so is not ruled out. Returns "", for it to return."""

    def supports(self, changes: Mapping[str, Any]) -> str:
        """The argument of `check` that declares the variant under test, but for these settings."""


class Rank(Enum):
    """When an explanation is tried. The first that holds names the cause."""

    FIRST = auto()  # for exact models of a fault, which small sizes hide by chance
    BEFORE_FEATURES = auto()  # for faults that come and go with almost any feature
    AFTER_FEATURES = auto()
    AFTER_SIZES = auto()  # for models that a size threshold can mimic


class Reach(Enum):
    """Which further failures a cause accounts for, with no further experiment."""

    NONE = auto()
    BATCHES = auto()  # numerical ones with more than one sample
    WHERE_IT_FITS = auto()  # those on which its own test holds too
    ANY_INPUT = auto()  # all numerical ones: its evidence came from other inputs
    ALWAYS = auto()  # it shows on every input, so experiments on other faults must look past it


@dataclass(frozen=True)
class Explanation:
    """A wrong model of the kernel, with the experiment that tests it."""

    cause: Cause
    test: Callable[[Experimenter, Trial], str]  # the evidence, or "" if it does not hold
    rank: Rank = Rank.AFTER_FEATURES
    reach: Reach = Reach.NONE


@dataclass(frozen=True)
class Advice:
    """Something amiss with the user's own call, or the answer to a question that it often raises."""

    text: str
    cause: Cause | None = None  # a kernel may refuse the call, if it is right without the features of this cause
    amiss: bool = True


@dataclass(frozen=True)
class Habits:
    """What is known of the kernel that a call is meant for."""

    choices: Mapping[str, str]  # of its signature, as in {"scores": "logits"}
    trial: Trial | None = None  # of this very call, if it has run


def _elements(sizes: Sizes) -> float:
    return math.prod(sizes.values())


@dataclass(frozen=True)
class Checks:
    """An operation's probes, and what is needed to make sense of their failures. Only the first three are required."""

    probes: Callable[[int], Iterable[Probe]]  # from a seed: the basic ones first, hazards last
    plain: Callable[..., tuple[object, ...]]  # self-contained: sizes and a seed -> the arguments of a low-loss case
    smallest: Sizes  # plain sizes for it, in the order in which axes are blamed
    fit: Callable[[Sizes], Sizes] = dict  # raises the sizes that must keep up with the others
    work: Callable[[Sizes], float] = _elements  # about how long a call of these sizes takes, in elements of the input
    mixer: Mixer | None = None  # for probes that combine sizes and traits
    repeatable: Sizes | None = None  # of the case whose copies pass 2**31; odd, so that no offset wraps onto its like
    features: tuple[Feature, ...] = ()  # most specific first
    settings: tuple[Feature, ...] = ()  # they name no cause, but a kernel may refuse them, as it may a blank of 0
    explanations: tuple[Explanation, ...] = ()
    passes: tuple[Callable[[Any], Iterator[Case]], ...] = ()  # simpler cases, for shrinking
    twin: Callable[[Any, int], Case] | None = None  # from a user's case and a seed
    advice: Callable[[Any, Habits | None], list[Advice]] | None = None  # with no habits, for torch's own kernel
    variant_probes: Callable[[Domain, int], Iterable[Probe]] | None = None  # for a domain that fixes one variant
    # The settings of the variant that all these trials are right for, if any. It may call the kernel for more.
    other_variant: Callable[[Sequence[Trial], Callable[[Case], Trial | None]], dict[str, Any]] | None = None
    conform: Callable[[Call, Domain], Call] | None = None  # moves the sizes, other than the batch, into a domain
    model_sizes: tuple[str, ...] = ()  # those that a model fixes, as it does the settings
    steady: frozenset[Cause] = frozenset()  # conventions that the basic probes show, if a kernel has them at all
    forms: Mapping[str, str] = field(default_factory=dict)  # of the gradient, in words, if there are several
    script: Callable[[Trial], str] | None = None  # a reproducer's lines that derive what the expectations name
    not_covered: tuple[str, ...] = ()

    @property
    def all_features(self) -> tuple[Feature, ...]:
        """With those that every operation has."""
        return STRIDES, SHIFT, AFTER_ANOTHER, *self.features

    @property
    def refusable(self) -> tuple[Feature, ...]:
        """All that a second try may go without. Those that a kernel is free to refuse come first."""
        return tuple(sorted([*self.settings, *self.all_features], key=lambda feature: not feature.dispensable))

    @property
    def cosmetic_features(self) -> list[Feature]:
        """Those without which a call is the same problem."""
        return [feature for feature in self.refusable if feature.cosmetic]
