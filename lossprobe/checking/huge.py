"""The probe of more than 2**31 elements, where a 32-bit offset overflows: copies of a small case, end to end."""

from dataclasses import replace

from ..core.call import Call
from ..core.checks import Answer, Probe
from ..core.operation import Operation
from ..core.trial import Trial
from .experiments import Experiments
from .sizes import bisect

OVERFLOW = 2**31


def huge_probe(op: Operation, seed: int) -> Probe:
    """Its last copy lies wholly beyond the limit."""
    sizes = op.require_checks().repeatable
    if not sizes:
        raise ValueError(f"{op.name} has no probe of 2**31 elements")

    def make() -> Call:
        case = op.plain_case(sizes, seed)
        return Call(case, copies=OVERFLOW // case.values.size + 2)

    return Probe("huge", "over 2**31 elements", make, damaging=True, requested=True)


def find_overflow(experiments: Experiments, failed: Trial) -> tuple[Trial, str]:
    """The failure with the fewest copies, and a sentence on it, given that one copy alone is right."""
    trials, size = {failed.call.copies: failed}, failed.call.case.values.size

    def answer_at(copies: int) -> Answer:
        trials[copies] = experiments.run(replace(failed.call, copies=copies))
        experiments.ledger.caller.subject.runner.restart()  # its memory may be damaged, and is certainly full
        return experiments.answer(failed, trials[copies])

    good, bad = bisect(answer_at, 1, failed.call.copies, guess=(OVERFLOW - 1) // size)
    failure = failed.failure
    said = f"{failure.complaint} on an input of {bad * size:,} elements, and {failure.relief} on {good * size:,}."
    if all(abs(copies * size - OVERFLOW) <= 2 * size for copies in (good, bad)):
        said += " That is at 2**31, where a 32-bit offset overflows."
    return trials[bad], said
