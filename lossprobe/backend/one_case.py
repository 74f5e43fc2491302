"""One case on one kernel, as `compare` and `run` judge it."""

import contextlib
from functools import reduce

from ..core.adapt import keywords_of
from ..core.arrays import USUAL_DTYPE
from ..core.call import Call
from ..core.case import Case
from ..core.judge import Exact, Terms
from ..core.supports import Supports
from ..core.traits import OWN_STRIDES, SPARE, without
from ..core.trial import Trial
from ..core.verdict import Obstacle
from ..core.words import joined
from .discover import SignatureProblem, discover
from .forms import own_integers, second_try
from .given import as_set_up
from .guesses import is_understood
from .subject import Subject

_SLOW = 10  # seconds that a backend may take on one case, unless it was asked for by name
_NOT_ADOPTED = {
    SignatureProblem.FITS_NONE: "it is wrong under every usual signature",
    SignatureProblem.CONTRADICTED: "it is right only if called against its parameters' names, as `lp.check` shows",
}


def judge_case(subject: Subject, call: Call, exact: Exact | None = None) -> Trial:
    """The trial of one call. The first time that a user's kernel fails or raises, its signature is worked out.

    A kernel that is right as documented is therefore called once for each case, and on no other input.
    """
    trial = _as_set_up(subject, call, exact)
    is_open = subject.signature_note is None and not (subject.backend.library or subject.problem)
    does_not_bind = trial.obstacle is Obstacle.UNAVAILABLE and not trial.result.error
    if is_open and (trial.failed or trial.obstacle is Obstacle.REFUSED or does_not_bind):
        called_as = subject.signature
        _work_out_signature(subject, trial.call.case)
        if subject.signature != called_as or subject.built_in.strays(trial.call.case):
            subject.runner.restart()  # a kernel that misreads its input may write where it should not
            trial = _as_set_up(subject, call, exact)
    return trial if trial.obstacle is Obstacle.OUTSIDE else trial.remarked(subject.signature_note or "")


def _work_out_signature(subject: Subject, case: Case) -> None:
    """Search as `check` does, and if that settles nothing, as `check` does beside this case.

    The case comes second, since it alone cannot tell a blank that is always last from one at a fixed index.
    """
    subject.signature_note, stated = "", keywords_of(subject.signature)
    dtypes, terms = list(dict.fromkeys([case.dtype, USUAL_DTYPE])), subject.as_stated(Terms(may_narrow=True))
    with contextlib.suppress(ValueError):  # the operation has no probes, or none fits `supports`
        for own in ([], [case]):
            found = discover(subject, own, dtypes, terms, seed=0)
            is_right = any(map(is_understood, found.trials))
            if not found.problem and (is_right or not found.built_in):
                break
        if found.problem not in (None, SignatureProblem.OTHER_VARIANT):  # here the case says which variant is meant
            subject.signature_note = _NOT_ADOPTED.get(found.problem, "")
            return
        subject.signature, subject.built_in = found.signature, found.built_in if is_right else Supports()
        adopted = keywords_of(found.signature)
        changes = [f"{name}={value!r}" for name, value in adopted.items() if value != stated.get(name)]
        subject.signature_note = f"its signature was worked out: {', '.join(changes)}" if changes else ""


def _as_set_up(subject: Subject, call: Call, exact: Exact | None) -> Trial:
    """Judge the call as this kernel is to get it, and say what was changed or assumed.

    A variant in its options or in a partial, such as a clamp, changes the right answer too. A batch of logits gets its
    log-softmax, unless the kernel's signature or the name of its parameter says that it takes logits.
    """
    try:
        case = as_set_up(subject, call.case)
    except ValueError as error:
        return Trial.not_run(call, Obstacle.OUTSIDE, f"as it was set up, {error}")
    if left_out := _left_out(subject, case):
        return Trial.not_run(call, *left_out)
    added = [f"{name} = {value}" for name, value in case.variant_settings.items() if name not in call.case.variants]
    remarks = [f"judged with {joined(added)}, as it was set up" if added else "", case.assumption]
    if case.given.choices.get("scores") == "logits":
        case, change = case.for_kernel({**subject.signature.choices, **subject.named_choices, **subject.stated})
        if change and case.values is not call.case.values:
            remarks.append("it was given the log-softmax of the logits")

    trial = _in_a_form_it_takes(subject, call.on(case), exact if case is call.case else None)
    if trial.failed and case.may_damage:
        subject.runner.restart()
    passed = [*subject.signature.fields, *subject.variants(case)]
    built_in = [f"{name} = {value}" for name, value in (case.arguments | case.variants).items() if name not in passed]
    if trial.failed and built_in:
        trial = trial.remarked(f"it was taken to have {joined(built_in)} built in")
    return reduce(Trial.remarked, remarks, trial) if trial.parts else trial


def _left_out(subject: Subject, case: Case) -> tuple[Obstacle, str] | None:
    """Why the kernel is not to get this case, if it is not."""
    if subject.problem:
        return None
    if not subject.backend.named and subject.backend.seconds_for(case, subject.device) > _SLOW:
        return Obstacle.SKIPPED, "it is slow on a case of this size; name it to run it anyway"
    if strays := subject.declared.strays(case):
        return Obstacle.OUTSIDE, f"the case is outside `supports` in its {joined(strays)}"
    if strays := subject.built_in.strays(case):
        fixed = joined(f"{name} = {subject.built_in.allowed[name][0]}" for name in strays)
        return Obstacle.OUTSIDE, f"it has {fixed} built in"
    return None


def _in_a_form_it_takes(subject: Subject, call: Call, exact: Exact | None) -> Trial:
    """The call as it is, or in a plainer form if the kernel refuses that. A wrong answer stays, with a remark."""
    plainer = {
        OWN_STRIDES: "on a contiguous copy",
        own_integers(subject): f"with {subject.signature.integer_words}",
        SPARE: "without the padding beyond its longest sample",
    }
    if call.label is not None:  # to refuse a form would pass for refusing the label
        return subject.run(without(call, plainer))
    trial = subject.run(call, exact)
    is_refused = trial.obstacle is Obstacle.REFUSED
    worth_trying = is_refused or (trial.failed and not trial.result.fatal)
    if not (found := worth_trying and second_try(call, trial.verdict, plainer, subject.run)):
        return trial
    again, how = found[0], joined(plainer[form] for form in found[1])
    if is_refused:
        return again.remarked(f"run {how}, since it refused the case as it was")
    return trial.remarked(f"{how}, the verdict is {again.verdict}")
