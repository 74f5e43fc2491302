"""What each probe came to, and the verdict that follows from that and nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from ..core.call import Call
from ..core.judge import Terms
from ..core.privacy import scrub
from ..core.result import Result, Status
from ..core.traits import Recipe, Trait
from ..core.trial import Trial
from ..core.verdict import FAILURES, RIGHT, Cause, Failure, Obstacle, Output, Verdict
from .probes import Probe, Role


@dataclass(frozen=True, eq=False)
class Outcome:
    """A probe's measurements. The arrays are kept only where there is something to explain."""

    probe: Probe
    verdict: Verdict
    detail: str = ""
    obstacle: Obstacle = Obstacle.NONE
    sizes: dict[str, int] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)
    ratio: float = float("nan")
    failure: Failure = Failure()
    route: str = ""
    narrowed: bool = False  # float64 input was answered in float32, and held to that budget
    form: str = ""
    conventions: dict[Cause, str] = field(default_factory=dict)
    with_gradient: bool = False  # one was judged
    no_gradient: str = ""  # why, if it was asked for one
    weighted: bool = False  # the kernel's own backward pass got upstream weights
    detached: bool = False
    stray: str = ""  # a death or a timeout that a fresh process did not repeat, and that was not held against it
    leaked: bool = False  # that was a lack of memory
    call: Call | None = field(default=None, repr=False)
    result: Result | None = field(default=None, repr=False)

    second_try: "Outcome | None" = None  # after a refusal
    dropped: tuple[Trait, ...] = ()  # what this second try went without
    twin: "Outcome | None" = None  # of a user's case
    resolution: dict[Output, float] = field(default_factory=dict)  # the least relative error that would have shown

    @staticmethod
    def of(probe: Probe, trial: Trial) -> "Outcome":
        case, result = trial.call.case, trial.result
        interesting = trial.verdict is not Verdict.MATCH or result.no_gradient or probe.role is Role.OWN
        if probe.role is Role.TWIN and not interesting:  # its arrays are as large as the user's
            probe = replace(probe, source=Recipe.like(case))
        return Outcome(
            probe,
            trial.verdict,
            trial.detail,
            trial.obstacle,
            sizes=case.sizes,
            settings=case.settings,
            ratio=trial.ratio if trial.parts else float("nan"),
            failure=trial.failure,
            route=result.route,
            narrowed=trial.terms.precision(case, result) != case.dtype,
            form=trial.form if trial.right else "",
            conventions=trial.conventions,
            with_gradient=bool(trial.parts) and not trial.forward_only,
            no_gradient=scrub(result.no_gradient),
            weighted=bool(result.weights),
            detached=result.detached and trial.call.label is None,
            stray=scrub(result.earlier.message) if result.earlier else "",
            leaked=bool(result.earlier and result.earlier.status is Status.OUT_OF_MEMORY),
            call=trial.call if interesting else None,
            result=result if interesting else None,
        )

    def trial(self, terms: Terms) -> Trial:
        """Its call and result, judged again. The reference is not kept in between, to spare memory."""
        assert self.call and self.result
        return Trial.of(self.call, self.result, terms)

    @property
    def role(self) -> Role:
        return self.probe.role

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def right(self) -> bool:
        return self.verdict in RIGHT

    @property
    def final(self) -> "Outcome":
        """The second try, if there was one."""
        return self.second_try or self

    @property
    def answered(self) -> bool:
        """Whether something was learnt, if only on the second try."""
        return self.final.right or self.final.failed


def walk(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Each outcome, followed by its second try and its twin."""
    for outcome in outcomes:
        yield outcome
        yield from walk(each for each in (outcome.second_try, outcome.twin) if each)


class CheckVerdict(StrEnum):
    """The verdict on a whole kernel, as its headline starts. They go from the least serious to the most."""

    OK = "OK"  # every valid input in the declared domain got an answer, and every answer was right
    LIMITED = "LIMITED"  # what it answered is right, but valid input got no answer
    NOT_CHECKED = "NOT CHECKED"  # it could not be called, or the check was cut short
    CHECK_YOUR_CALL = "CHECK YOUR CALL"  # the kernel is right, and the user's batch is amiss
    FAILED = "FAILED"

    @property
    def severity(self) -> int:
        return list(CheckVerdict).index(self)

    @property
    def exit_status(self) -> int:
        """1 if the user or the kernel has something to mend, and 2 if some valid input got no verdict."""
        return 0 if self is CheckVerdict.OK else 2 if self in (CheckVerdict.LIMITED, CheckVerdict.NOT_CHECKED) else 1


def failures(outcomes: Sequence[Outcome], strict: bool) -> list[Outcome]:
    """Those that count against the kernel: all but our own hazard probes, and under `strict` those too."""
    return [each for each in walk(outcomes) if each.failed and (strict or each.role is not Role.HAZARD)]


def unanswered(outcomes: Sequence[Outcome], needs_gradient: bool) -> list[Outcome]:
    """The valid inputs that got no answer, or none with the gradient that is needed."""

    def is_unanswered(outcome: Outcome) -> bool:
        if outcome.second_try:
            return not all(trait.optional for trait in outcome.second_try.dropped)
        if outcome.right or outcome.failed:
            return outcome.right and needs_gradient and bool(outcome.no_gradient)
        if outcome.probe.requested:
            return True
        left_out = () if outcome.probe.again else (Obstacle.SKIPPED, Obstacle.OUTSIDE)
        return outcome.obstacle not in (Obstacle.UNDEFINED, Obstacle.RUN_OUT, Obstacle.STOPPED, *left_out)

    return [each for each in walk(outcomes) if each.role is not Role.HAZARD and is_unanswered(each)]


def unjudged(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The user's cases that got no verdict through no doing of the kernel's; or all, if none got one."""
    if not any(each.answered for each in outcomes):
        return list(outcomes)
    its_doing = Obstacle.REFUSED, Obstacle.OUT_OF_MEMORY, Obstacle.OUT_OF_TIME
    return [
        each for each in outcomes if each.role is Role.OWN and not (each.answered or each.final.obstacle in its_doing)
    ]


def stopped(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Those that a check which ended early did not reach."""
    return [each for each in outcomes if each.obstacle is Obstacle.STOPPED]
