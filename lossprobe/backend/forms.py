"""The second try: a kernel may refuse a form of its input, such as a view, if it is right on the same values."""

from collections.abc import Callable, Iterable

from ..core.call import Call
from ..core.traits import Trait, without
from ..core.trial import Trial
from ..core.verdict import Cause, Verdict
from .subject import Subject


def own_integers(subject: Subject) -> Trait:
    """The trait that a user's case has other integer types than the kernel's signature."""
    return Trait(
        "the integer types of your batch",
        subject.signature.integer_words,
        Cause.INTEGER_TYPE,
        shows=lambda call: subject.dtypes(call.case) != subject.dtypes(call.case.without_integer_types()),
        remove=lambda call: call.on(call.case.without_integer_types()),
        optional=True,
    )


def second_try(
    call: Call, verdict: Verdict, forms: Iterable[Trait], run: Callable[[Call], Trial]
) -> tuple[Trial, list[Trait]] | None:
    """The trial without the fewest of these forms that gets another verdict, and those forms; None if there is none.

    All are taken out, and then each is put back in turn. A failure that was measured is never given up for that.
    """
    dropped = [form for form in forms if form.remove and form.shows(call)]
    if not dropped or (trial := run(without(call, dropped))).verdict is verdict:
        return None
    for form in list(dropped):
        if fewer := [each for each in dropped if each is not form]:
            other = run(without(call, fewer))
            if other.verdict is not verdict and (other.failed or not trial.failed):
                trial, dropped = other, fewer
    return trial, dropped
