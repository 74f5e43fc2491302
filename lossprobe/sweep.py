"""Cases x backends -> one tidy table."""

import collections
import inspect
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .arrays import TooLarge, dtype_name, require_memory
from .backend import resolve_all
from .operation import NO_FRAMES, Call, Case, Operation, cast, operation, operation_names, operation_of
from .progress import progress
from .running.worker import release
from .trial import Runner, Trial, check_options, make_runner, not_run
from .verdict import Cause, Judgement, Part, Verdict, measure

Row = dict[str, Any]
_MEASURES = ("error", "rel_error", "mean_error", "budget", "ratio")
_IN_FLIGHT = 256  # cases submitted to an executor and not yet collected


def compare(
    cases: Any,
    backends: Any = None,
    *,
    device: Any = None,
    dtype: Any = None,
    options: Mapping[str, Any] | None = None,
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
    cases = cases if isinstance(cases, Iterable) else [cases]
    dtype, runners, rows = dtype and dtype_name(dtype), {}, []

    def tasks() -> Iterator[tuple[Any, ...]]:
        for index, item in enumerate(cases):
            op, item = _operation_and_case(item)
            if op.name not in runners:
                chosen = resolve_all(op, backends)
                check_options(op, chosen, options, device)
                runners[op.name] = [make_runner(op, each, device, options, isolate, timeout, warmup) for each in chosen]
            if executor and not callable(item):
                item = item.recipe if item.recipe and item.params else item
            yield index, item, runners[op.name], dtype, dict(options or {}), pairs

    interrupted = False
    results = _remotely(executor, tasks()) if executor else itertools.starmap(_rows, tasks())
    try:
        for finished in progress(results, "cases", len(cases) if isinstance(cases, Sized) else None):
            rows += finished
    except KeyboardInterrupt:
        interrupted = True
        release()
        warnings.warn(f"interrupted: the table holds only the {len(rows)} rows that were finished", stacklevel=2)
    finally:
        getattr(results, "close", lambda: None)()
        for runner in itertools.chain(*runners.values()):
            runner.close()
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["case", "backend", "verdict", "cause", "detail"])
    table.attrs["interrupted"] = interrupted
    return table


def _operation_and_case(item: Any) -> tuple[Operation, Any]:
    for op in map(operation, operation_names()) if callable(item) else ():
        if getattr(item, "func", item) is op.generate:
            return op, item
    case = item() if callable(item) else item
    return operation_of(case), case


def _remotely(executor: Executor, tasks: Iterator[tuple[Any, ...]]) -> Iterator[list[Row]]:
    pending: collections.deque[Any] = collections.deque()
    try:
        for index, item, runners, *rest in tasks:
            # The parcel stands for a user's function, which the executor's own pickler might refuse.
            runners = [
                replace(r, backend=replace(r.backend, kernel=None)) if r.parcel and not r.backend.library else r
                for r in runners
            ]
            pending.append(executor.submit(_remote_rows, index, item, runners, *rest))
            while pending and (len(pending) >= _IN_FLIGHT or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _remote_rows(index: int, item: Any, runners: list[Runner], *rest: Any) -> list[Row]:
    """Nobody tells a remote worker that a sweep is over, so the next sweep ends the last one's children."""
    own = {runner.family for runner in runners if runner.family != runner.backend.library}
    if own and own != _REMOTE_FAMILIES:
        for family in _REMOTE_FAMILIES - own:
            release(family)
        _REMOTE_FAMILIES.intersection_update(own)
        _REMOTE_FAMILIES.update(own)
    return _rows(index, item, runners, *rest)


_REMOTE_FAMILIES: set[str] = set()


def _rows(index: int, item: Any, runners: list[Runner], dtype: str, options: Row, pairs: bool) -> list[Row]:
    op = operation(runners[0].op)
    params = {"hazard": False}
    if isinstance(item, partial):  # for the row of a case that is too large to make
        params |= inspect.signature(op.generate).bind(*item.args, **item.keywords).arguments
    try:
        case = cast(item() if callable(item) else item, dtype)
        params = {**case.params, "dtype": case.dtype, "hazard": bool(case.hazard)}
        require_memory(op.memory(case), f"judging a case of shape {list(case.values.shape)}")
        exact = op.reference(case) if any("reason" not in runner.facts for runner in runners) else None
        trials = [_trial(runner, case, exact) for runner in runners]
    except TooLarge as error:
        trials = [not_run(Call(None), str(error))] * len(runners)
    head = {"case": index, "op": op.name}
    rows = [_row(op, runner, trial, options) for runner, trial in zip(runners, trials)]
    if pairs:
        rows += [_pair_row(op, *first, *second) for first, second in itertools.combinations(zip(rows, trials), 2)]
    return [head | {name: value for name, value in params.items() if name not in head} | row for row in rows]


def _trial(runner: Runner, case: Case, exact: Any) -> Trial:
    frameless = case.hazard == NO_FRAMES  # a kernel may then read stray memory, which can look right once
    trial = runner.run(Call(case, repeats=8 if frameless else 1), exact)
    if trial.verdict is Verdict.REFUSED and (trimmed := case.trim()) is not case:
        again = runner.run(Call(trimmed))
        if again.verdict is not Verdict.REFUSED:
            detail = "; ".join(
                filter(None, [again.judgement.detail, "run without the spare padding, which it refused"])
            )
            trial = replace(again, judgement=replace(again.judgement, detail=detail))
    if trial.failed and frameless and runner.parcel:
        runner.worker.renew()
    return trial


def _measures(op: Operation, parts: Mapping[str, Part], judgement: Judgement) -> Row:
    row: Row = {}
    for name in op.parts:
        verdict = parts[name].verdict if name in parts else Verdict.NOT_RUN if parts else judgement.verdict
        if verdict is Verdict.MATCH and judgement.conventions:
            verdict = Verdict.CONVENTION
        if verdict is not Verdict.WRONG and name == "grad" and name in parts and parts[name].coarse:
            verdict = Verdict.INCONCLUSIVE
        row[f"{name}_verdict"] = verdict
        row |= {f"{name}_{each}": getattr(parts.get(name), each, np.nan) for each in _MEASURES}
    return row


def _row(op: Operation, runner: Runner, trial: Trial, options: Row) -> Row:
    judgement, first = trial.judgement, trial.parts.get(op.parts[0])
    ignored = "; ".join(f"it has no {name}" for name in options if name not in runner.options and trial.parts)
    cause: Any = next(iter(judgement.conventions), "")
    if trial.failed:  # naming any other cause takes the experiments of `check`
        cause = Cause.MUTATES_INPUT if judgement.symptom == "input" else Cause.UNEXPLAINED
    with np.errstate(invalid="ignore"):
        total = float(first.observed.sum()) if first else np.nan
    return {
        "backend": runner.backend.name,
        "against": "reference",
        "verdict": trial.verdict,
        "cause": cause,
        "detail": "; ".join(filter(None, [trial.detail, ignored, runner.notice])),
        "kernel": trial.result.route or (runner.backend.library if trial.parts else ""),
        "form": judgement.form,
        "device": runner.device,
        "version": (runner._facts or {}).get(runner.backend.library, ""),
        f"{op.parts[0]}_sum": total,
        **_measures(op, trial.parts, judgement),
        "non_finite": sum(output.size - np.count_nonzero(np.isfinite(output)) for output in trial.outputs),
        "seconds": trial.result.seconds if trial.parts else np.nan,
    }


def _pair_row(op: Operation, row: Row, a: Trial, other: Row, b: Trial) -> Row:
    """Two outputs against each other, within the sum of their budgets. The verdict is the worse of their own."""
    parts = {}
    for name, mine in a.parts.items():
        if (theirs := b.parts.get(name)) and mine.observed.shape == theirs.observed.shape:
            with np.errstate(invalid="ignore"):
                target = theirs.observed.astype(np.float64)
                if a.judgement.conventions.keys() == b.judgement.conventions.keys():  # forms and ties do not count
                    target += np.nan_to_num(mine.expected - theirs.expected, posinf=0, neginf=0)
                budgets = mine.budgets + theirs.budgets
            counted = np.where(np.isnan(mine.scale + theirs.scale), np.nan, 1.0)
            parts[name] = measure(mine.observed, target, np.asarray(budgets), (0.0, 1e-300), counted)
    worse = max(row, other, key=lambda each: list(Verdict).index(each["verdict"]))
    detail = f"{worse['backend']}: {worse['detail']}" if worse["detail"] else ""
    pair = {"against": other["backend"], "verdict": worse["verdict"], "cause": worse["cause"], "detail": detail}
    measures = _measures(op, parts, Judgement(worse["verdict"]))
    measures |= {name: worse["verdict"] for name in measures if name.endswith("_verdict")}
    return {"backend": row["backend"], **pair, "kernel": "", "form": "", "device": "", "version": "", **measures}
