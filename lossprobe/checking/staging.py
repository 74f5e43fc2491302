"""Getting a probe ready for a kernel: inside its domain, in its dtype, and with the exact answer at hand."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial

from ..backend.subject import Subject
from ..core import clock
from ..core.arrays import TooLarge
from ..core.call import Call
from ..core.checks import Probe, Role
from ..core.domain import Domain, Outside
from ..core.judge import Exact
from ..core.mixes import Trait
from ..core.operation import Operation
from ..core.verdict import Obstacle, Verdict
from ..core.words import counted
from .outcome import Outcome

_AHEAD = 4  # probes


@dataclass(frozen=True, eq=False)
class Staged:
    """A probe, under a name that says what was changed, and its call."""

    probe: Probe
    call: Call
    exact: Exact | None = None


Job = Callable[[], Staged | Outcome]  # it gives the outcome if the probe cannot be made


def stage(
    subject: Subject, probe: Probe, dtype: str, domain: Domain, refused: frozenset[Trait] = frozenset()
) -> Staged | Outcome:
    """A mix goes without the traits that the kernel is known to refuse. A kernel that takes logits gets logits."""
    try:
        if probe.mix and not probe.again:
            probe = _reordered(subject.op, probe, domain, refused)
        probe, call = inside(probe, domain)
        case = call.case.as_logits() if subject.takes_logits and probe.role is not Role.OWN else call.case
        return Staged(probe, call.on(case.cast(dtype)))
    except Outside as error:
        return Outcome(probe, Verdict.NOT_RUN, str(error), Obstacle.OUTSIDE)
    except TooLarge as error:
        return Outcome(probe, Verdict.NOT_RUN, str(error), Obstacle.SKIPPED)


def _reordered(op: Operation, probe: Probe, domain: Domain, refused: frozenset[Trait]) -> Probe:
    checks, mix = op.require_checks(), probe.mix
    assert mix and checks.mixer
    sizes = checks.fit(domain.snapped(mix.sizes))
    if checks.work(sizes) > max(checks.work(mix.sizes), 2 * checks.mixer.most_work):
        raise Outside("at the sizes that the kernel is built for, it would be too large")
    mix = mix.at(sizes).without(*refused)
    overruled = [trait for trait in mix.traits if checks.mixer.factor_of(trait).setting in domain]
    return replace(probe, name=str(mix.without(*overruled)), make=partial(checks.mixer.make, mix), mix=mix)


def inside(probe: Probe, domain: Domain) -> tuple[Probe, Call]:
    """The probe's call within the domain, and the probe under a name that says where it was moved to."""
    call = probe.make()
    if probe.role in (Role.OWN, Role.TWIN) or not domain:
        return probe, call
    if set(domain.strays(call.case)) & {probe.axis, *probe.about}:
        raise Outside("the kernel is not built for what this probe is about")
    moved = domain.moved(call)
    if any(size > domain.allowed[axis][-1] for axis, size in moved.case.padded_sizes.items() if axis in domain):
        moved = moved.on(moved.case.trim())
    sizes = [counted(size, axis) for axis, size in moved.case.sizes.items() if size != call.case.sizes[axis]]
    if sizes and not probe.requested:
        probe = replace(probe, name=f"{probe.name} (moved to {', '.join(sizes)})")
    return probe, moved


def in_advance(jobs: Iterable[Job]) -> Iterator[Staged | Outcome]:
    """Each job's result. While a child works on that, a thread does the next few jobs and finds their exact answers."""
    thread, waiting = ThreadPoolExecutor(1), deque[Future[Staged | Outcome]]()
    try:
        for job in jobs:
            waiting.append(thread.submit(_solved, job))
            if len(waiting) > _AHEAD:
                yield _awaited(waiting.popleft())
        while waiting:
            yield _awaited(waiting.popleft())
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def _awaited(future: Future[Staged | Outcome]) -> Staged | Outcome:
    while not wait([future], 0.1).done:
        clock.check()
    return future.result()


def _solved(job: Job) -> Staged | Outcome:
    staged = job()
    if isinstance(staged, Staged) and staged.call.label is None:
        with contextlib.suppress(TooLarge):  # its call will say so
            return replace(staged, exact=staged.call.case.operation.reference(staged.call.case))
    return staged
