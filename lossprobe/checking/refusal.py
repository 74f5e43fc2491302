"""Which declared size or setting a kernel refuses."""

from ..core.case import Case
from ..core.checks import Answer
from ..core.trial import Trial, first_line
from ..core.verdict import Cause, Obstacle
from .caller import Caller
from .declared import plain_at, refused_for, reneged
from .experiments import Experiments
from .sizes import bisect, counted


def locate_refusal(experiments: Experiments, failed: Trial) -> tuple[Cause, Trial, str]:
    """Its cause, the plainest call that is refused for it, and a sentence."""
    caller = experiments.ledger.caller
    case = _plainest(caller, failed.call.case)
    names = refused_for(caller, case)
    if not names:
        return Cause.NON_DETERMINISTIC, failed, f"{failed.failure.complaint}, but not every time."
    refused, taken = {name: case.sizes_and_settings[name] for name in names}, ""
    if names[0] in case.sizes and not names[1:]:
        good, refused[names[0]] = _edge(caller, case, names[0])
        taken = f"; it takes {good:,}"
    smallest = {axis: size for axis, size in experiments.checks.smallest.items() if axis not in caller.declared}
    plain = (plain_at(caller, case, changes) for changes in (smallest | refused, refused))
    trial = next((reneged(each) for each in plain if each.obstacle is Obstacle.REFUSED), failed)

    what = [counted(value, name) if name in case.sizes else f"{name} = {value}" for name, value in refused.items()]
    message = first_line(trial.detail)
    return (
        _cause(case, names[0]),
        trial,
        f"The kernel refuses {' with '.join(what)}, which `supports` includes ({message}){taken}.",
    )


def _plainest(caller: Caller, case: Case) -> Case:
    """A case that is still refused, with as many declared values as possible taken from one that was answered."""
    assert caller.answered
    for name in caller.declared.allowed:
        trial = plain_at(caller, case, {name: caller.answered.sizes_and_settings[name]})
        if trial.obstacle is Obstacle.REFUSED:
            case = trial.call.case
    return case


def _edge(caller: Caller, case: Case, axis: str) -> tuple[int, int]:
    """A size that it takes, and the next declared one, which it refuses."""

    def answer_at(size: int) -> Answer:
        trial = plain_at(caller, case, {axis: size})
        if trial.obstacle is Obstacle.REFUSED:
            return Answer.PERSISTS
        return Answer.CURED if trial.parts else Answer.UNKNOWN

    assert caller.answered
    good, bad = caller.answered.sizes[axis], case.sizes[axis]
    return bisect(answer_at, good, bad, (good + bad) // 2, caller.declared.allowed[axis])


def _cause(case: Case, name: str) -> Cause:
    if name in case.sizes:
        return Cause.SIZE_THRESHOLD
    features = case.operation.require_checks().refusable
    return next((feature.cause for feature in features if feature.setting == name), Cause.UNEXPLAINED)
