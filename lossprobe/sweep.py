"""Cases x backends -> one tidy table, or one case on one backend."""

import collections
import inspect
import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial, reduce

import pandas as pd

from .backend.builtin import Backend
from .backend.given import as_set_up
from .backend.resolve import Given, Several, resolve, resolve_all
from .backend.setup import Setup, check_arguments, set_up
from .backend.subject import Subject
from .core.arrays import TooLarge, dtype_name
from .core.call import Call
from .core.case import Case, require_case
from .core.distributions import flattened
from .core.judge import Exact
from .core.operation import Operation
from .core.progress import progress
from .core.trial import Trial
from .core.verdict import Obstacle
from .core.words import joined
from .operations import operation, operation_names
from .running.worker import release
from .table import Row, pair_row, reference_row

Source = Case | Callable[[], Case]
_IN_FLIGHT = 256  # cases submitted to an executor and not yet collected
_SLOW = 10  # seconds that a backend may take on one case, unless it was asked for by name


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
    setup = set_up(case.operation, resolve(case.operation, backend), device, options, isolate, timeout)
    try:
        check_arguments(case.operation, [setup], device)
        subject = setup.start()
        return _as_set_up(subject, Call(case, weights=upstream, label=invalid_label), _in_either_form)
    finally:
        setup.close()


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
) -> pd.DataFrame:
    """One row per case and backend, judged against the exact reference. docs/sweeps.md lists the columns.

    cases: a case, or an iterable of cases or of `functools.partial(generate, ...)`, which are made one at a time.
    backends: names or functions, or a dict from label to either; by default every built-in one.
    options: the libraries' own keywords. Each backend gets those that it takes.
    pairs: add a row for each pair of backends, with the other one in the column `against`.
    isolate: run in child processes: True always, False never, None all but torch on the CPU with ordinary input.
    executor: judges each case in a task of its own. Generated cases are made where the task runs.

    An interrupt returns the finished rows, with a warning and `attrs["interrupted"]`.
    """
    sources = cases if isinstance(cases, Iterable) else [cases]
    setting_up = partial(set_up, device=device, options=options, isolate=isolate, timeout=timeout, warmup=warmup)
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
    setting_up: Callable[[Operation, Backend], Setup],
    device: object,
    dtype: str | None = None,
    pairs: bool = False,
    executor: Executor | None = None,
) -> Generator[list[Row], None, None]:
    """The work of `compare`, as each case is finished. Closing it ends the children that it had to itself."""
    setups: dict[Operation, list[Setup]] = {}

    def tasks() -> Iterator[_Task]:
        for index, given in enumerate(sources):
            op, source = _operation_and_source(given)
            if op not in setups:
                setups[op] = [setting_up(op, each) for each in resolve_all(op, backends)]
                check_arguments(op, setups[op], device)
            yield _Task(index, op, source, setups[op], dtype, pairs)

    try:
        yield from _remotely(executor, tasks()) if executor else _here(tasks())
    finally:
        for setup in itertools.chain(*setups.values()):
            setup.close()


@dataclass(frozen=True)
class _Task:
    """One case on every backend."""

    index: int
    op: Operation
    source: Source
    setups: list[Setup]
    dtype: str | None
    pairs: bool

    def rows(self, subjects: list[Subject]) -> list[Row]:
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
            trials = [_as_set_up(subject, Call(case), _trial, exact) for subject in subjects]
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
        source = self.source
        if isinstance(source, Case) and source.recipe:
            source = source.recipe
        return replace(self, source=source, setups=[setup.portable() for setup in self.setups])


def _operation_and_source(given: Source) -> tuple[Operation, Source]:
    """A call of a known generator is left to be made later. Any other function is called now."""
    if callable(given):
        for op in map(operation, operation_names()):
            if getattr(given, "func", given) is op.generate:
                return op, given
    case = require_case(given() if callable(given) else given)
    return case.operation, case


def _as_set_up(
    subject: Subject, call: Call, judged: Callable[[Subject, Call, Exact | None], Trial], exact: Exact | None = None
) -> Trial:
    """Judge the call as this kernel is to get it, and say what was changed or assumed.

    A variant in its options or in a partial, such as a clamp, changes the right answer too. A batch of logits gets its
    log-softmax, unless the kernel's signature or the name of its parameter says that it takes logits.
    """
    try:
        case = as_set_up(subject, call.case)
    except ValueError as error:
        return Trial.not_run(call, Obstacle.OUTSIDE, f"as it was set up, {error}")
    added = [f"{name} = {value}" for name, value in case.variant_settings.items() if name not in call.case.variants]
    remarks = [f"judged with {joined(added)}, as it was set up" if added else "", case.assumption]
    if case.held.choices.get("scores") == "logits":
        case, change = case.for_kernel({**subject.signature.choices, **subject.named_choices, **subject.stated})
        remarks.append(
            "it was given the log-softmax of the logits" if change and case.values is not call.case.values else ""
        )
    trial = judged(subject, call.on(case), exact if case is call.case else None)
    return reduce(Trial.remarked, remarks, trial) if trial.parts else trial


def _trial(subject: Subject, call: Call, exact: Exact | None) -> Trial:
    case, backend = call.case, subject.backend
    if not (backend.named or subject.problem) and backend.seconds_for(case, subject.device) > _SLOW:
        return Trial.not_run(call, Obstacle.SKIPPED, "it is slow on a case of this size; name it to run it anyway")
    frameless = case.may_damage  # a kernel may then read stray memory, which can look right once
    trial = _in_either_form(subject, replace(call, repeats=8 if frameless else 1), exact)
    if trial.obstacle is Obstacle.REFUSED and (trimmed := case.trim()) is not case:
        again = _in_either_form(subject, Call(trimmed))
        if again.obstacle is not Obstacle.REFUSED:
            trial = again.remarked("run without the spare padding, which it refused")
    if trial.failed and frameless:
        subject.hazard_runner.restart()
    unpassed = [
        f"{name} = {value}" for name, value in case.arguments.items() if name not in subject.signature.arguments
    ]
    unpassed += [f"{name} = {value}" for name, value in case.variants.items() if name not in subject.variants(case)]
    if trial.failed and unpassed:
        return trial.remarked(f"it was taken to have {' and '.join(unpassed)} built in")
    return trial


def _in_either_form(subject: Subject, call: Call, exact: Exact | None = None) -> Trial:
    """With the case's own strides, or as a contiguous copy if the kernel refuses those."""
    if not call.case.strides:
        return _in_either_integers(subject, call, exact)
    contiguous = call.on(call.case.contiguous())
    if call.label is not None:  # to refuse the strides would pass for refusing the label
        return _in_either_integers(subject, contiguous, exact)
    trial = _in_either_integers(subject, call, exact)
    if trial.right or trial.result.fatal:
        return trial
    again = _in_either_integers(subject, contiguous, exact)
    if again.verdict is trial.verdict:
        return trial
    if trial.obstacle is Obstacle.REFUSED:
        return again.remarked("run on a contiguous copy, since it refused the case's own strides")
    return trial.remarked(f"on a contiguous copy, the verdict is {again.verdict}")


def _in_either_integers(subject: Subject, call: Call, exact: Exact | None = None) -> Trial:
    """In the case's own integer types. A kernel may raise an error on any but those of its signature."""
    usual = subject.in_its_integers(call)
    if usual is None:
        return subject.run(call, exact)
    if call.label is not None:  # to refuse the types would pass for refusing the label
        return subject.run(usual, exact)
    trial = subject.run(call, exact)
    if not (trial.failed or trial.obstacle is Obstacle.REFUSED):
        return trial
    again = subject.run(usual, exact)
    if again.verdict is trial.verdict:
        return trial
    if trial.result.error and not trial.result.fatal:
        return again.remarked(f"run with {subject.signature.integer_words}, since it refused the case's own")
    return trial.remarked(f"with {subject.signature.integer_words}, the verdict is {again.verdict}")


def _here(tasks: Iterator[_Task]) -> Generator[list[Row], None, None]:
    subjects: dict[Operation, list[Subject]] = {}
    for task in tasks:
        if task.op not in subjects:
            subjects[task.op] = [setup.start() for setup in task.setups]
        yield task.rows(subjects[task.op])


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


_REMOTE_POOLS: set[str] = set()


def _remote_rows(task: _Task) -> list[Row]:
    """Nobody tells a remote worker that a sweep is over, so the next sweep ends the last one's children."""
    own = {setup.private_pool for setup in task.setups if setup.private_pool}
    if own and own != _REMOTE_POOLS:
        for pool in _REMOTE_POOLS - own:
            release(pool)
        _REMOTE_POOLS.intersection_update(own)
        _REMOTE_POOLS.update(own)
    return task.rows([setup.start() for setup in task.setups])
