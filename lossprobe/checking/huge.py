"""The probe of more than 2**31 elements, where a 32-bit offset overflows: copies of a small case, end to end.

The copies are made on the device. Only a few are judged: the first, the last two, and for each output the copy that
differs most from the first. A failure is traced to the number of copies that it needs. If the kernel reduces its
losses, only a crash can show, so the check is LIMITED.
"""

from dataclasses import replace

from ..core.traits import Recipe
from ..core.trial import Trial
from .boundary import bisect
from .caller import Caller
from .experiments import Experiments
from .probes import Probe

OVERFLOW = 2**31


def huge_probe(caller: Caller, dtype: str, seed: int) -> Probe:
    """Its last copy lies wholly beyond the limit."""
    if not caller.checks.repeatable:
        raise ValueError(f"{caller.subject.op.name} has no probe of 2**31 elements")
    call = caller.build(Recipe(caller.checks.repeatable, seed=seed), dtype)
    copies = OVERFLOW // call.case.values.size + 2
    return Probe("huge", "over 2**31 elements", replace(call, copies=copies), requested=True)


def find_overflow(experiments: Experiments, failed: Trial) -> tuple[Trial, str]:
    """The failure with the fewest copies, and a sentence on it. Any other experiment would cost gigabytes."""
    trials, size, failure = {failed.call.copies: failed}, failed.call.case.values.size, failed.failure

    def fails(copies: int) -> bool | None:
        trial = trials[copies] = experiments.run(replace(failed.call, copies=copies))
        experiments.caller.subject.runner.restart()  # its memory may be damaged, and is certainly full
        return trial.failed if trial.failed or trial.right else None

    good, bad = bisect(fails, 0, failed.call.copies, guess=(OVERFLOW - 1) // size)
    said = f"{failure.complaint} on an input of {bad * size:,} elements"
    said += f", and {failure.relief} on {good * size:,}." if good else "."
    if all(abs(copies * size - OVERFLOW) <= 2 * size for copies in (good, bad)):
        said += " That is at 2**31, where a 32-bit offset overflows."
    return trials[bad], said
