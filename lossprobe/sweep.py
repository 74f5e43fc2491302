"""Cases x backends -> one tidy table, or one case on one backend."""

import collections
import inspect
import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from .backend.one_case import judge_case
from .backend.resolve import Given, Several, resolve, resolve_all
from .backend.setup import check_arguments, set_up, start
from .backend.subject import Subject
from .core.arrays import TooLarge, dtype_name
from .core.backend import Backend
from .core.call import Call
from .core.case import Case, require_case
from .core.distributions import flattened
from .core.kernel import Named
from .core.operation import Operation
from .core.progress import progress
from .core.trial import Trial
from .core.verdict import Obstacle
from .running.runner import InChild
from .running.worker import release
from .table import Row, pair_row, reference_row

Source = Case | Callable[[], Case]
_IN_FLIGHT = 256  # cases submitted to an executor and not yet collected


def run(
    case: Case,
    backend: Given,
    *,
    device: object = "auto",
    dtype: object = None,
    options: Mapping[str, object] | None = None,
    weights: Iterable[float] | None = None,
    invalid_label: int | None = None,
    isolate: bool | None = None,
    timeout: float = 300,
) -> Trial:
    """One backend on one case, keeping its outputs. The other arguments are those of `compare`.

    weights: the upstream gradient of the losses, [N].
    invalid_label: takes the place of the very first label, in a child that is then ended. Only a refusal is right.
    """
    case = require_case(case).cast(dtype)
    upstream = None if weights is None else tuple(map(float, weights))
    if upstream is not None and len(upstream) != case.batch_size:
        raise ValueError(f"there are {len(upstream)} weights for {case.batch_size} samples")
    if invalid_label is not None:
        if not case.has_first_label:
            raise ValueError("the first sample has no label for invalid_label to replace")
        isolate = True
    case.require_memory()
    subject = set_up(case.operation, resolve(case.operation, backend), device, options, isolate, timeout)
    try:
        check_arguments([subject], device)
        return judge_case(start(subject), Call(case, weights=upstream, label=invalid_label))
    finally:
        subject.runner.close()


def compare(
    cases: Source | Iterable[Source],
    backends: Several = None,
    *,
    device: object = "auto",
    dtype: object = None,
    options: Mapping[str, object] | None = None,
    pairs: bool = False,
    warmup: int = 0,
    isolate: bool | None = None,
    timeout: float = 300,
    executor: Executor | None = None,
    supports: Mapping[str, object] | str | None = None,
) -> pd.DataFrame:
    """One row per case and backend, judged against the exact reference. docs/reference.md lists the columns.

    cases: a case, or an iterable of cases or of `functools.partial(generate, ...)`, which are made one at a time.
    backends: names or functions, or a dict from label to either; by default every built-in one. A
        function may have any signature that `check` works out.
    options: the libraries' own keywords. Each backend gets those that it takes.
    pairs: add a row for each pair of backends, with the other one in the column `against`.
    isolate: False runs the backends in this process. Otherwise they run in children, and with True in new ones.
    executor: judges each case in a task of its own. Generated cases are made where the task runs.
    supports: what the backends were built for, as `check` takes it. A case outside it is not run.

    An interrupt returns the finished rows, with a warning and `attrs["interrupted"]`.

    A backend that refuses a case's integer types, strides or spare padding gets the same values in plain form, and
    `detail` says so. A case that is too large for the machine is not run; outside a sweep it raises MemoryError. With
    the default backends, a case is left out for a slow backend if it would take over ten seconds. A pair of backends is
    held to the sum of their budgets. Errors are taken after any convention is applied, and a failure's cause is
    "unexplained".
    """
    sources = cases if isinstance(cases, Iterable) else [cases]
    setting_up = partial(
        set_up, device=device, options=options, isolate=isolate, timeout=timeout, warmup=warmup, supports=supports
    )
    results = rows_by_case(sources, backends, setting_up, device, dtype_name(dtype) if dtype else None, pairs, executor)
    rows: list[Row] = []
    interrupted = False
    try:
        for finished in progress(results, "cases", len(sources) if isinstance(sources, Sized) else None):
            rows += finished
    except KeyboardInterrupt:
        interrupted = True
        release()
        warnings.warn(f"interrupted: the table holds only the {len(rows)} rows that were finished", stacklevel=2)
    finally:
        results.close()
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["case", "backend", "verdict", "cause", "detail"])
    table.attrs["interrupted"] = interrupted
    return table


def rows_by_case(
    sources: Iterable[Source],
    backends: Several,
    setting_up: Callable[[Operation, Backend], Subject],
    device: object,
    dtype: str | None = None,
    pairs: bool = False,
    executor: Executor | None = None,
) -> Generator[list[Row], None, None]:
    """The work of `compare`, as each case is finished. Closing it ends the children that it had to itself."""
    subjects: dict[Operation, list[Subject]] = {}

    def tasks() -> Iterator[_Task]:
        for index, given in enumerate(sources):
            op, source = _operation_and_source(given)
            if op not in subjects:
                subjects[op] = [setting_up(op, each) for each in resolve_all(op, backends)]
                check_arguments(subjects[op], device)
                subjects[op] = subjects[op] if executor else list(map(start, subjects[op]))
            yield _Task(index, op, source, subjects[op], dtype, pairs)

    try:
        yield from _remotely(executor, tasks()) if executor else map(_Task.rows, tasks())
    finally:
        for subject in itertools.chain(*subjects.values()):
            subject.runner.close()


@dataclass(frozen=True)
class _Task:
    """One case on every backend."""

    index: int
    op: Operation
    source: Source
    subjects: list[Subject]
    dtype: str | None
    pairs: bool

    def rows(self) -> list[Row]:
        """One for each backend, and one for each pair."""
        subjects = self.subjects
        params: Row = {"hazard": False}
        if isinstance(self.source, partial):  # for the row of a case that is too large to make
            bound = inspect.signature(self.op.generate).bind(*self.source.args, **self.source.keywords)
            bound.apply_defaults()
            params |= flattened(bound)
        try:
            case = (self.source() if callable(self.source) else self.source).cast(self.dtype)
            params = {**case.params, "dtype": case.dtype, "hazard": bool(case.hazard)}
            case.require_memory()
            exact = None if all(subject.problem for subject in subjects) else self.op.reference(case)
            trials = [judge_case(subject, Call(case), exact) for subject in subjects]
        except TooLarge as error:
            trials = [Trial.not_run(Call(self.op.generate()), Obstacle.TOO_LARGE, str(error))] * len(subjects)
        judged = list(zip(subjects, trials))
        rows = [reference_row(*each) for each in judged]
        if self.pairs:
            rows += itertools.starmap(pair_row, itertools.combinations(judged, 2))
        head: Row = {"case": self.index, "op": self.op.name}
        head |= {name: value for name, value in params.items() if name not in head}
        return [head | row for row in rows]

    def portable(self) -> "_Task":
        """For an executor: a generated case travels as its recipe."""
        source = getattr(self.source, "recipe", None) or self.source
        return replace(self, source=source, subjects=list(map(_without_function, self.subjects)))


def _without_function(subject: Subject) -> Subject:
    """An executor's pickler might refuse a user's function. Its runner has it pickled already."""
    if subject.backend.library or not subject.runner.isolated:
        return subject
    return replace(subject, backend=replace(subject.backend, kernel=Named("", subject.backend.name)))


def _operation_and_source(given: Source) -> tuple[Operation, Source]:
    """A call of one of our generators is left to be made later. Any other function is called now."""
    for op in Operation.loaded:
        if getattr(given, "func", given) is op.generate:
            return op, given
    case = require_case(given() if callable(given) else given)
    return case.operation, case


def _remotely(executor: Executor, tasks: Iterator[_Task]) -> Generator[list[Row], None, None]:
    pending: collections.deque[Future[list[Row]]] = collections.deque()
    try:
        for task in tasks:
            pending.append(executor.submit(_remote_rows, task.portable()))
            while pending and (len(pending) >= _IN_FLIGHT or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


_LAST_POOLS: set[str] = set()


def _remote_rows(task: _Task) -> list[Row]:
    """Nobody tells a remote worker that a sweep is over, so the next sweep ends the last one's children."""
    runners = [subject.runner for subject in task.subjects]
    if own := {each.pool for each in runners if isinstance(each, InChild) and not each.is_shared}:
        for pool in _LAST_POOLS - own:
            release(pool)
        _LAST_POOLS.intersection_update(own)
        _LAST_POOLS.update(own)
    return replace(task, subjects=list(map(start, task.subjects))).rows()
