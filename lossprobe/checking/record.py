"""All that a check found, as plain data, and the verdict that follows from it."""

from dataclasses import dataclass, field

from ..backend.discover import Discovery
from ..backend.subject import Subject
from ..core.case import Case
from ..core.checks import Checks
from ..core.clock import Stop
from ..core.supports import Supports
from ..core.trial import Trial
from ..core.verdict import Cause, Verdict
from ..operations import checks_of
from .limits import Limit
from .outcome import CheckVerdict, Outcome, failures, stopped, unanswered, unjudged, walk
from .own import OwnCase


@dataclass(frozen=True, eq=False)
class Finding:
    """A fault, or a convention. `case` is the smallest input that shows it.

    `hazard` says that only lossprobe's own hazard probes showed it, so that it counts only under `strict`.
    """

    verdict: Verdict
    cause: Cause
    hazard: bool
    summary: str
    evidence: tuple[str, ...]
    case: Case = field(repr=False)
    _trial: Trial = field(repr=False)
    _outcomes: tuple[Outcome, ...] = field(default=(), repr=False)  # the probes that showed it

    @property
    def _labels(self) -> list[int]:
        """Every invalid label that was not refused."""
        return [each.call.label for each in self._outcomes if each.call and each.call.label is not None]


@dataclass(frozen=True, eq=False)
class Record:
    """All that a check found, as plain data."""

    subject: Subject
    dtype: str  # of the probes
    strict: bool
    seed: int
    quick: bool = False
    declared: Supports = field(default_factory=Supports)
    cases: tuple[Case, ...] = ()  # the user's, whether or not they ran
    given: Supports = field(default_factory=Supports)  # the part of `declared` that the kernel or its options hold
    reductions: tuple[str, ...] = ()  # that the kernel takes, besides its default
    discovery: Discovery | None = None  # None if the kernel could not be loaded
    outcomes: tuple[Outcome, ...] = ()
    own: tuple[OwnCase, ...] = ()
    findings: tuple[Finding, ...] = ()
    limits: tuple[Limit, ...] = ()
    clock_fired: bool = False  # during the experiments
    stop: Stop | None = None  # why it ended early
    is_shared: bool = False  # the values of the user's batch have been taken out of its texts

    @property
    def checks(self) -> Checks:
        return checks_of(self.subject.op)

    @property
    def has_gradient(self) -> bool:
        """Whether the kernel gave one on any input."""
        return any((each.right or each.failed) and each.with_gradient for each in walk(self.outcomes))

    @property
    def needs_gradient(self) -> bool:
        """Unless `supports` says otherwise, a loss has a gradient, and a router has one everywhere or nowhere."""
        stated = self.declared.gradient
        return self.subject.op.differentiable or self.has_gradient if stated is None else stated

    @property
    def unanswered(self) -> list[Outcome]:
        """The valid inputs that got no answer."""
        return unanswered(self.outcomes, self.needs_gradient)

    @property
    def without_any_gradient(self) -> list[Outcome]:
        """The unanswered inputs that lack only their gradient, if no input at all got one."""
        return [] if self.has_gradient else [each for each in self.unanswered if each.no_gradient]

    @property
    def verdict(self) -> CheckVerdict:
        """The verdict. Nothing that explains a failure or locates a limit has a say in it."""
        if failures(self.outcomes, self.strict):
            return CheckVerdict.FAILED
        if not self.outcomes or stopped(self.outcomes) or unjudged(self.outcomes):
            return CheckVerdict.NOT_CHECKED
        if any(own.is_amiss or self.declared.strays(own.ran) for own in self.own):
            return CheckVerdict.CHECK_YOUR_CALL
        return CheckVerdict.LIMITED if self.unanswered else CheckVerdict.OK
