"""The simplest call that still fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..operation import Call, Case, batch_size, is_seeded, seeded_case
from ..trial import Trial
from .lab import Lab

LITERAL = 1500  # the most values that a reproducer spells out


def complexity(case: Case) -> tuple[int, ...]:
    """The one definition of "simpler": fewer values, then smaller lengths, then fewer distinct values and digits."""
    _, *rest = case.arguments.values()
    small = case.values.size <= LITERAL
    distinct = np.unique(case.values) if small else ()
    numbers = sum(np.size(each) + (int(np.sum(each)) if np.ndim(each) < 2 else 0) for each in rest)
    return case.values.size, numbers, len(distinct), sum(len(str(value)) for value in distinct)


def drop_samples(trial: Trial) -> Iterator[Call]:
    call, batch = trial.call, batch_size(trial.call.case)
    suspects = trial.judgement.samples[:2] or range(min(batch, 6))
    choices = [[one] for one in suspects]
    choices += [sorted({one, other % batch}) for one in suspects[:2] for other in (one - 1, one + 1, 0, -1)]
    choices += [list(range(stop)) for stop in (suspects[0] + 1, batch // 2, batch - batch // 4, batch - 1)]
    choices += [list(range(batch // 2, batch))]
    choices += [[each for each in range(batch) if each != gone] for gone in range(batch * (batch <= 16))]
    for kept in dict.fromkeys(map(tuple, choices)):
        if 0 < len(kept) < batch:
            weights = call.weights and tuple(call.weights[each] for each in kept)
            yield replace(call, case=call.case.take(kept), weights=weights)


def _lower_sizes(lab: Lab, trial: Trial) -> Iterator[Call]:
    case = trial.call.case
    for axis, size in case.sizes.items() if is_seeded(case) else ():
        for lower in sorted({1, 2, size // 2, size - 1} & set(range(1, size))):
            sizes = lab.op.fit({**case.sizes, axis: lower})
            yield replace(trial.call, case=seeded_case(case.op, case.recipe.args[1], lab.dtype, **sizes))


def shrink(lab: Lab, trial: Trial, holds: Callable[[Trial], bool], samples_only: bool = False) -> Trial:
    """Run the passes until none helps, or until the lab's time is up."""

    def candidates() -> Iterator[Call]:
        if samples_only:
            yield from drop_samples(trial)
            return
        yield from _lower_sizes(lab, trial)
        if is_seeded(trial.call.case) and trial.call.case.values.size > 200:
            return  # an edit would lose the few lines that remake it
        yield from drop_samples(trial)
        for simplify in lab.op.passes:
            yield from (replace(trial.call, case=case) for case in simplify(trial.call.case))

    while True:
        current = complexity(trial.call.case)
        for call in candidates():
            if lab.out_of_time:
                return trial
            if complexity(call.case) < current and holds(tried := lab.run(call)):
                trial = tried
                break
        else:
            return trial
