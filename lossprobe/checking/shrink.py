"""Shrinking a finished call: fewer samples, shorter lengths and plainer values, while it still fails."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..core.call import Call
from ..core.case import Case, GivenForm
from ..core.checks import Checks
from ..core.trial import Trial
from .experiments import Experiments

LITERAL = 1500  # the most values that a reproducer spells out
_FEW = 100  # values, which are easier to read than the code that would remake them


def complexity(case: Case) -> tuple[int, ...]:
    """The one definition of "simpler": fewer values, then remade by a seed, then shorter, then fewer digits."""
    numbers = 0
    for declared in case.declared()[1:]:
        value = getattr(case, declared.name)
        is_count = isinstance(value, int) or declared.axes == (case.batch_name,)  # a setting, or lengths
        numbers += np.size(value) + (int(np.sum(value)) if is_count else 0)
    distinct = np.unique(case.values) if case.values.size <= LITERAL else ()
    return case.values.size, case.plain_seed is None, numbers, len(distinct), sum(len(str(value)) for value in distinct)


def drop_samples(trial: Trial) -> Iterator[Call]:
    """A wrong sample alone, then with a neighbour, then ever more of the batch."""
    batch = trial.call.case.batch_size
    suspects = trial.samples[:2] or range(min(batch, 6))
    choices = [[one] for one in suspects]
    choices += [sorted({one, other % batch}) for one in suspects[:2] for other in (one - 1, one + 1, 0, -1)]
    choices += [list(range(stop)) for stop in (suspects[0] + 1, batch // 2, batch - batch // 4, batch - 1)]
    choices.append(list(range(batch // 2, batch)))
    if batch <= 16:
        choices += [[each for each in range(batch) if each != gone] for gone in range(batch)]
    for kept in dict.fromkeys(map(tuple, choices)):
        if 0 < len(kept) < batch:
            yield trial.call.take(kept)


def remade_by_a_seed(call: Call, checks: Checks) -> Iterator[Call]:
    """The operation's plain case of the same sizes and settings, which a reproducer remakes in a few lines."""
    case = call.case
    if checks.plain and case.values.size > _FEW and min(case.sizes.values()) and not case.given.private:
        built_in = {name: value for name, value in case.settings.items() if name in case.arguments}
        plain = type(case)(*checks.plain(**case.sizes | built_in, seed=0), dtype=case.dtype).given_as(GivenForm())
        varied = plain.with_settings(case.variant_settings)
        if np.array_equal(varied.values, plain.values):
            varied.assign(plain_seed=0)
            yield call.on(varied)


def _simpler_calls(trial: Trial, checks: Checks) -> Iterator[Call]:
    """Every pass in turn. A large plain case is not edited, which would lose the few lines that remake it."""
    if trial.call.case.plain_seed is None or trial.call.case.values.size <= 2 * _FEW:
        yield from remade_by_a_seed(trial.call, checks)
        yield from drop_samples(trial)
        for simpler_cases in checks.passes:
            yield from map(trial.call.on, simpler_cases(trial.call.case))


def shrink(experiments: Experiments, trial: Trial, holds: Callable[[Trial], bool], fixed: Iterable[str] = ()) -> Trial:
    """Take the first simpler call that `holds`, and start again, until none does or the calls are spent.

    No step brings in a trait, which the reader would blame, or changes a size that is `fixed`.
    """
    start, tried = trial.call, set()
    absent = [trait for trait in experiments.caller.traits if not (trait.usual or trait.shows(start))]

    def first_simpler(current: Trial) -> Trial | None:
        limit = complexity(current.call.case)
        for call in _simpler_calls(current, experiments.caller.checks):
            if experiments.spent:
                break
            moved = any(call.case.sizes[axis] != start.case.sizes[axis] for axis in fixed)
            if moved or complexity(call.case) >= limit or (key := call.fingerprint) in tried:
                continue
            tried.add(key)
            if not any(trait.shows(call) for trait in absent) and holds(other := experiments.run(call)):
                return other
        return None

    while simpler := first_simpler(trial):
        trial = simpler
    return trial
