"""Which values of `reduction` a check asks a loss for, besides its default."""

from dataclasses import replace

from ..core.call import Call
from ..core.case import Case
from ..core.supports import REDUCTIONS
from ..core.trial import Trial
from ..core.verdict import Obstacle
from .discover import Discovery, SignatureProblem
from .subject import Subject


def reductions_to_try(subject: Subject, answered: Case | None) -> tuple[str, ...]:
    """Those that `supports` lists. Otherwise all of them, if the kernel has the option and the user has not set it.

    answered: an input that the kernel takes.
    """
    declared, parameters = subject.declared.reductions, subject.parameters
    if not (subject.op.differentiable and subject.takes("reduction")):
        if declared and declared[1:]:
            raise ValueError(
                f"supports lists several reductions, but {subject.backend.name} takes no such argument; declare the "
                "one that is built into it"
            )
        return ()
    if declared is not None:
        return declared
    if "reduction" in (*subject.asked, *parameters.bound):
        return ()
    if named := [each for each in parameters.listed if each.name == "reduction"]:
        return REDUCTIONS if named[0].default in ("str", "NoneType") else ()  # a number or an enum takes no words
    return REDUCTIONS if answered and _acts_on_the_keyword(subject, answered) else ()


def with_reduction_compared(subject: Subject, found: Discovery) -> Discovery:
    """Stop at a module whose answers are right, but not for the `reduction` that it keeps.

    That may be a fault. But a subclass of torch's loss may also keep "none" for its parent, and average by itself.
    """
    kept = subject.parameters.attributes.get("reduction")
    if kept not in REDUCTIONS or subject.reduction or subject.declared.reductions is not None or found.problem:
        return found
    right = [trial for trial in found.trials if trial.right]
    held = (Trial.of(each.call, each.result, replace(each.terms, reduction=str(kept)), each.exact) for each in right)
    return replace(found, problem=SignatureProblem.OTHER_REDUCTION) if any(each.failed for each in held) else found


def _acts_on_the_keyword(subject: Subject, case: Case) -> bool:
    """Whether `reduction` changes the shape of the loss. A kernel with **kwargs may also ignore it or refuse it."""
    trials = (subject.run(Call(case, reduction=each)) for each in ("", *REDUCTIONS))
    results = [trial.result for trial in trials if trial.obstacle is not Obstacle.REFUSED]
    return len({result.outputs[0].shape if result.outputs else None for result in results}) > 1
