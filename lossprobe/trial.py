"""One backend on one call, judged."""

import inspect
import math
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import require_memory, roundoff
from .backend import device_of, facts_of, resolve
from .operation import Backend, Call, Case, Operation, cast, operation, operation_of
from .privacy import scrub
from .running.invoke import Request, Result, invoke
from .running.shipping import Named, Parcel, pack, pack_builtin
from .running.worker import Worker, pooled, release
from .verdict import FAILURES, Judgement, Part, Verdict

_DIRT = (math.nan, 1.0, -3e4, 0.37)


@dataclass(frozen=True, eq=False)
class Trial:
    """`verdict`, `detail`, the backend's `outputs`, and `parts`: each output beside its expected value and budget."""

    call: Call = field(repr=False)
    exact: Any = field(repr=False)
    result: Result = field(repr=False)
    judgement: Judgement

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def detail(self) -> str:
        return scrub(self.judgement.detail)

    @property
    def form(self) -> str:
        return self.judgement.form

    @property
    def outputs(self) -> tuple[Any, ...]:
        return self.result.outputs

    @property
    def parts(self) -> dict[str, Part]:
        return self.judgement.parts

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def ratio(self) -> float:
        """The worst error / budget; inf for a failure that has no such measure."""
        worst = max([part.ratio for part in self.parts.values() if part.ratio >= 0], default=0.0)
        return math.inf if self.failed and worst <= 1 else worst


def not_run(call: Call, reason: str) -> Trial:
    return Trial(call, None, Result("not-run", reason), Judgement(Verdict.NOT_RUN, reason))


@dataclass
class Runner:
    """A backend with its device, options and process. It can be pickled, and finds a process wherever it lands."""

    op: str
    backend: Backend
    device: str
    options: dict[str, Any]
    isolate: bool | None
    timeout: float
    warmup: int
    parcel: Parcel | None
    family: str  # runners of one family share a child
    notice: str = ""
    profile: bool = False
    _facts: dict[str, str] | None = None

    @property
    def worker(self) -> Worker:
        return pooled(self.backend.python, self.family)

    @property
    def facts(self) -> dict[str, str]:
        if self._facts is None:
            own = self.isolate is None and self.backend.library == "torch" and not self.backend.python
            self._facts = facts_of(self.backend, self.device, None if own or not self.parcel else self.worker)
            if self.parcel and not self.backend.library and "reason" not in self._facts:
                self._load(self._facts, self.parcel)
        return self._facts

    def _load(self, facts: dict[str, str], parcel: Parcel) -> None:
        if problem := self.worker.load(self.backend.name, parcel):
            if self.backend.kernel is None or self.backend.python or isinstance(self.backend.kernel, Named):
                facts["reason"] = scrub(f"the kernel could not be loaded: {problem}")
            else:
                self.close()
                self.parcel, self.notice = None, _in_place_notice(self.backend, problem)

    def close(self) -> None:
        if self.family != self.backend.library:
            release(self.family)

    def run(self, call: Call, exact: Any = None, confirm: bool = True, timeout: float | None = None) -> Trial:
        """The first failure among the call's repeats, or else the last of them."""
        op = operation(self.op)
        if reason := self.facts.get("reason"):
            return not_run(call, reason)
        exact = op.reference(call.case) if exact is None else exact
        for repeat in range(call.repeats):
            dirt = repeat if call.repeats > 1 else call.dirt
            request = self._request(op, call, None if dirt is None else _DIRT[dirt % len(_DIRT)])
            result = self._send(call, request, timeout)
            if confirm and result.fatal and self.parcel:  # an earlier call may have done the damage
                first, result = result, self._send(call, request, timeout)
                if not result.fatal:
                    note = f"{result.message} Once, and not again: {first.message}".strip()
                    result = replace(result, message=note, unconfirmed=first)
            trial = Trial(call, exact, result, self._judge(op, call, exact, result))
            if trial.failed or result.status != "ok":
                break
        return trial

    def _request(self, op: Operation, call: Call, dirt: float | None) -> Request:
        arguments = call.case.arguments
        if call.label is not None:
            name = list(arguments)[1]
            arguments[name] = np.array(arguments[name])
            arguments[name][0, 0] = call.label
        gradient = "grad" in op.parts and call.label is None  # accepting the label is the fault; backward only harms
        rest = self.options, call.layout, call.weights, dict(op.routes), self.profile, self.warmup, dirt
        return Request(arguments, call.case.dtype, self.device, gradient, *rest)

    def _send(self, call: Call, request: Request, timeout: float | None) -> Result:
        harmless = (self.backend.library, self.device, self.backend.python) == ("torch", "cpu", "")
        if self.parcel and not (self.isolate is None and harmless and not call.hazard):
            key = f"{self.op} {self.backend.kernel.__name__}" if self.backend.library else self.backend.name  # type: ignore[union-attr]
            return self.worker.call(key, self.parcel, request, timeout or self.timeout, patient=timeout is None)
        if call.label is not None:
            return Result("not-run", "invalid labels never run in the caller's own process")
        return invoke(self.backend.kernel, request)

    def _judge(self, op: Operation, call: Call, exact: Any, result: Result) -> Judgement:
        wanted, ran = self.backend.route, result.status == "ok"
        obstacle = self.backend.obstacle(call.case) if self.backend.obstacle else ""
        if (
            wanted
            and result.route != wanted
            and (result.route or obstacle and not result.fatal or ran and call.label is None)
        ):
            instead = f"torch ran its {result.route} kernel" if result.route else f"the {wanted} kernel was not seen"
            return Judgement(Verdict.NOT_RUN, f"{instead}: {obstacle or 'no known dispatch rule explains it'}")
        if not ran:
            symptom = {"crash": "crash", "wrong": "shape"}.get(result.status, "")
            return Judgement(Verdict(result.status), result.message, symptom=symptom)
        if call.label is not None:
            accepted = f"the label {call.label} was accepted, and gave {np.ravel(result.outputs[0])[:1]}"
            return Judgement(Verdict.WRONG, accepted, symptom="label")
        judgement = op.judge(call, exact, result, self.options, roundoff(call.case.dtype))
        if result.mutated and judgement.verdict not in FAILURES:
            return replace(judgement, verdict=Verdict.WRONG, detail=f"it wrote to {result.mutated}", symptom="input")
        return replace(judgement, detail="; ".join(filter(None, [judgement.detail, result.message])))


def _in_place_notice(backend: Backend, problem: str) -> str:
    notice = scrub(f"{backend.name} runs in this process, with no time limit: it cannot be sent to a child ({problem})")
    warnings.warn(notice, stacklevel=2)
    return notice


def keywords(backend: Backend) -> set[str]:
    """The options that a backend's function takes."""
    try:
        parameters = inspect.signature(backend.kernel).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return set()
    return {p.name for p in parameters if p.default is not p.empty or p.kind is p.KEYWORD_ONLY}


def make_runner(
    op: Operation,
    backend: Backend,
    device: Any = None,
    options: Mapping[str, Any] | None = None,
    isolate: bool | None = None,
    timeout: float = 300,
    warmup: int = 0,
) -> Runner:
    """Built-in backends share a long-lived child. A user's gets a new one, which sees their latest code."""
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if not (isinstance(warmup, int) and warmup >= 0):
        raise ValueError(f"warmup must be a number of calls, not {warmup!r}")
    parcel, notice = None, ""
    if backend.library and (isolate is not False or backend.python):
        parcel = pack_builtin(backend.kernel)
    elif isolate is not False or backend.python:
        try:
            parcel = pack(backend.kernel, foreign=bool(backend.python))
        except Exception as error:
            notice = _in_place_notice(backend, f"{type(error).__name__}: {error}")
    taken = {name: value for name, value in (options or {}).items() if name in keywords(backend)}
    family = backend.library if backend.library and not isolate else uuid.uuid4().hex
    return Runner(op.name, backend, device_of(backend, device), taken, isolate, timeout, warmup, parcel, family, notice)


def check_options(op: Operation, backends: list[Backend], options: Mapping[str, Any] | None, device: Any) -> None:
    if str(device or "cpu") not in ("cpu", *(device_of(backend, device) for backend in backends)):
        tied = ", ".join(f"{backend.name} runs on {backend.device}" for backend in backends)
        warnings.warn(f"nothing runs on device {str(device)!r}: {tied}", stacklevel=3)
    known = set().union(*map(keywords, [*op.backends, *backends]))
    for name in set(options or {}) - known:
        raise ValueError(f"no {op.name} backend takes the option {name!r}; they take {', '.join(sorted(known))}")


def run(
    case: Case,
    backend: Any,
    *,
    device: Any = None,
    dtype: Any = None,
    options: Mapping[str, Any] | None = None,
    weights: Any = None,
    invalid_label: int | None = None,
    isolate: bool | None = None,
    timeout: float = 300,
) -> Trial:
    """One backend on one case, keeping its outputs.

    weights: the upstream gradient of the losses, [N].
    invalid_label: takes the place of the very first label, in a child that is then ended. Only a refusal is right.
    """
    op, case = operation_of(case), cast(case, dtype)
    if weights is not None and len(weights := tuple(map(float, weights))) != case.values.shape[case.batch_axis]:
        raise ValueError(f"there are {len(weights)} weights for {case.values.shape[case.batch_axis]} samples")
    chosen = resolve(op, backend)
    check_options(op, [chosen], options, device)
    require_memory(op.memory(case), f"judging a case of shape {list(case.values.shape)}")
    if invalid_label is not None and not (hasattr(case, "targets") and case.target_lengths[0]):
        raise ValueError("the first sample has no label for invalid_label to replace")
    runner = make_runner(op, chosen, device, options, isolate if invalid_label is None else True, timeout)
    try:
        return runner.run(Call(case, weights=weights, label=invalid_label))
    finally:
        runner.close()
