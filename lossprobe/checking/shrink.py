"""The last step of a check: the simplest call that still fails in the same way."""

from collections.abc import Callable, Iterator

import numpy as np

from ..core.call import Call
from ..core.case import Case
from ..core.trial import Trial
from .experiments import Experiments

LITERAL = 1500  # the most values that a reproducer spells out
Pass = Callable[[Trial], Iterator[Call]]


def complexity(case: Case) -> tuple[int, int, int, int]:
    """The one definition of "simpler": fewer values, then smaller lengths, then fewer distinct values and digits."""
    numbers = 0
    for declared in case.declared()[1:]:
        value = getattr(case, declared.name)
        is_count = isinstance(value, int) or declared.axes == (case.batch_name,)  # a setting, or lengths
        numbers += np.size(value) + (int(np.sum(value)) if is_count else 0)
    distinct = np.unique(case.values) if case.values.size <= LITERAL else ()
    return case.values.size, numbers, len(distinct), sum(len(str(value)) for value in distinct)


def drop_samples(trial: Trial) -> Iterator[Call]:
    """A wrong sample alone, then with a neighbour, then ever more of the batch."""
    batch = trial.call.case.batch_size
    suspects = trial.judgement.samples[:2] or range(min(batch, 6))
    choices = [[one] for one in suspects]
    choices += [sorted({one, other % batch}) for one in suspects[:2] for other in (one - 1, one + 1, 0, -1)]
    choices += [list(range(stop)) for stop in (suspects[0] + 1, batch // 2, batch - batch // 4, batch - 1)]
    choices.append(list(range(batch // 2, batch)))
    if batch <= 16:
        choices += [[each for each in range(batch) if each != gone] for gone in range(batch)]
    for kept in dict.fromkeys(map(tuple, choices)):
        if 0 < len(kept) < batch:
            yield trial.call.take(kept)


def lower_sizes(trial: Trial) -> Iterator[Call]:
    """A plain case of smaller sizes, in place of a plain case."""
    case = trial.call.case
    if case.plain_seed is None:
        return
    # Variants at their plain value are left out, since the domain supplies those.
    settings = {name: value for name, value in case.settings.items() if name in case.arguments}
    for axis, size in case.sizes.items():
        for lower in sorted({1, 2, size // 2, size - 1}):
            if 0 < lower < size:
                smaller = case.operation.plain_case({**case.sizes, axis: lower}, case.plain_seed, case.dtype, settings)
                yield trial.call.on(smaller)


def simplify(trial: Trial) -> Iterator[Call]:
    """Every pass in turn. A large plain case is not edited, which would lose the few lines that remake it."""
    case = trial.call.case
    yield from lower_sizes(trial)
    if case.plain_seed is not None and case.values.size > 200:
        return
    yield from drop_samples(trial)
    for simpler_cases in case.operation.require_checks().passes:
        yield from map(trial.call.on, simpler_cases(case))


def shrink(
    experiments: Experiments, trial: Trial, holds: Callable[[Trial], bool], candidates: Pass = simplify
) -> Trial:
    """Take the first simpler candidate that `holds`, and start again, until none does or the calls are spent."""
    tried: set[int] = set()

    def first_simpler(current: Trial) -> Trial | None:
        limit = complexity(current.call.case)
        for call in candidates(current):
            if experiments.spent:
                return None
            if complexity(call.case) >= limit or (key := call.fingerprint) in tried:
                continue
            if call.case.may_damage and not current.call.case.may_damage:
                continue
            tried.add(key)
            other = experiments.run(call)
            if complexity(other.call.case) < limit and holds(other):  # it may have been changed to be accepted
                return other
        return None

    while simpler := first_simpler(trial):
        trial = simpler
    return trial
