"""A kernel under test, ready to be called and judged."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core import clock
from ..core.adapt import choices_named, options_of
from ..core.arrays import Array
from ..core.backend import Backend
from ..core.call import Call
from ..core.case import Case
from ..core.judge import Exact, Terms
from ..core.operation import Operation
from ..core.parameters import Parameters
from ..core.privacy import without_options
from ..core.result import Result, Status
from ..core.signature import Signature
from ..core.supports import Supports
from ..core.trial import Trial
from ..core.usage import Usage
from ..core.verdict import Obstacle
from ..running.copies import Copies
from ..running.invoke import Request
from ..running.runner import Runner

_PLAIN_TERMS = Terms()
DIRT = (math.nan, 1.0, -3e4, 0.37)  # what is left in freed memory


@dataclass
class Subject:
    """A backend with its runner. `run` is the one way to a judged call, for sweeps and checks alike.

    `set_up` gives it the first fields. `start` loads the kernel, and fills in those from `problem` on.
    """

    op: Operation
    backend: Backend
    device: str
    device_is_open: bool  # neither the user nor the backend has chosen it
    asked: dict[str, object]  # the options that the user gave
    timeout: float
    warmup: int
    runner: Runner
    signature: Signature  # as documented or stated, until another is worked out
    settings: tuple[str, ...] = ()  # of torch, that the user has changed. A built-in backend makes its own
    notice: str = ""  # why it runs in this process, if a child was asked for
    problem: str = "it had not been loaded yet"  # why it cannot run at all
    facts: dict[str, str] = field(default_factory=dict)  # versions and hardware
    parameters: Parameters = Parameters()
    stated: dict[str, Any] = field(default_factory=dict)  # the keywords of `adapt`
    reduction: str | None = None  # that a call which asks for none must give
    unwrapped: bool = False  # its file holds what `adapt` returned, and the function inside that is called

    # What `supports` says of it.
    declared: Supports = Supports()
    gradient: bool | None = None  # whether it has one, if that is known

    # What its answers have shown.
    built_in: Supports = Supports()  # the settings that a sweep found it to have, of those that it does not take
    signature_note: str | None = None  # what a sweep says of its signature, once it has searched for that
    rejected: frozenset[str] = frozenset()  # options that its open-ended signature turned out not to take
    unheeded: frozenset[str] = frozenset()  # those that it took in that way, and did not act on
    has_answered: bool = False
    has_graph: bool = False  # it has given a gradient of the operation's objective

    @property
    def version(self) -> str:
        """Of a built-in backend's library."""
        return self.facts.get(self.backend.library, "")

    @cached_property
    def keywords(self) -> set[str]:
        """The options that its parameters name."""
        return options_of(self.op, self.parameters)

    @property
    def input_kind(self) -> str:
        """What its first argument holds: "log-probs", "logits", or "hidden states" for a linear layer of its own."""
        return self.signature.choices.get("scores", "hidden states" if self.parameters.has_matrix else "logits")

    @property
    def named_choices(self) -> dict[str, str]:
        """The keywords of `adapt` that its parameters' names speak for. A built-in backend's names are only ours."""
        return {} if self.backend.library else choices_named(self.op, self.signature, self.parameters)

    @property
    def takes_logits(self) -> bool:
        """Whether it is held to a softmax of its own. To apply one to `log_probs`, as cuDNN does, promises nothing."""
        return self.input_kind == (self.named_choices | self.stated).get("scores", "logits") == "logits"

    @property
    def normalises(self) -> bool:
        """Whether its signature has a softmax that the documented one lacks. Behind it, all gradient forms are one."""
        return any(choice.convention for choice in self.op.choices.chosen(self.signature.choices))

    def takes(self, keyword: str) -> bool:
        """An option, or a variant under any of its names."""
        may_take = self.parameters.more_by_name or self.signature.keyword(keyword) in self.keywords
        return keyword in self.signature.unset or (may_take and keyword not in self.rejected)

    def variants(self, case: Case) -> dict[str, Any]:
        """Those that the kernel gets. A setting that it does not take is built into it."""
        return {name: value for name, value in case.variants.items() if self.takes(name) or name in case.dtypes}

    def dtypes(self, case: Case) -> dict[str, str]:
        """Of each tensor that the kernel gets. Integers are as the user held them, unless `adapt` states others."""
        ours = {name: dtype for name, dtype in self.signature.integers.items() if name in case.dtypes}
        return {**case.dtypes, **ours, **({} if "integers" in self.stated else case.given.integers)}

    def strides(self, case: Case) -> dict[str, tuple[int, ...]]:
        """The user's own, for the axes as the kernel gets them. A tensor that is made anew for it has none."""
        strides = {name: tuple(each) for name, each in case.strides.items()}
        for step in self.signature.for_variants(case.variants).steps:
            if (own := strides.pop(step.reads[0], None)) and step.swaps_axes:
                strides[step.reads[0]] = own[1], own[0], *own[2:]
        return strides

    @property
    def options(self) -> dict[str, object]:
        """Those that the kernel gets. A variant that it cannot do without is plain, unless a case sets it."""
        required = [each.name for each in self.parameters.listed if not each.default]
        plain = {
            self.signature.keyword(each.name): each.default
            for each in self.op.case.declared()
            if self.signature.variants.get(each.name) in required and each.name not in self.signature.unset
        }
        return plain | {name: value for name, value in self.asked.items() if self.takes(name)}

    @property
    def ignored(self) -> list[str]:
        """The options that have no effect on it."""
        return [name for name in self.asked if name not in self.options or name in self.unheeded]

    def run(
        self,
        call: Call,
        exact: Exact | None = None,
        *,
        terms: Terms = _PLAIN_TERMS,
        retry: bool = True,
        timeout: float | None = None,
        profile: bool = False,
    ) -> Trial:
        """Call the kernel and judge it: the first failure among the call's repeats, or else the last of them.

        exact: the reference, if it is at hand.
        retry: after a death or a hang, try again in a fresh child, since an earlier call may have done the damage.
            A call that runs out of memory is always tried again, since earlier calls may have leaked it.
        profile: look for torch's kernel with the profiler, which is slow but sees through a wrapper.
        """
        terms = self.as_stated(terms)
        if self.problem:
            return Trial.not_run(call, Obstacle.UNAVAILABLE, self.problem)
        if self.backend.library and (lacking := [name for name in call.case.variants if not self.takes(name)]):
            return Trial.not_run(call, Obstacle.UNAVAILABLE, f"it has no {lacking[0]}")
        if call.label is not None and not self.runner.isolated:
            return Trial.not_run(call, Obstacle.SKIPPED, "invalid labels never run in the caller's own process")
        if call.case.may_damage and call.dirt is None:  # a kernel may then read stray memory, which can look right once
            call = replace(call, repeats=max(call.repeats, 2 * len(DIRT)))
        judged: Result | None = None
        for repeat in range(call.repeats):
            result = self._result(self.request(call, repeat, profile), timeout or self.timeout, retry)
            if judged and _is_same(result, judged):
                continue
            trial, judged = self._judge(call, result, exact, terms), result
            if trial.failed or not trial.answered or result.earlier:
                break
            exact = trial.exact
        return trial

    def as_stated(self, terms: Terms) -> Terms:
        """With the conventions that `adapt` promises, and the reduction that the kernel is set to."""
        chosen = self.op.choices.chosen(self.stated)
        promised = frozenset(choice.convention for choice in chosen if choice.convention)
        return replace(terms, stated=promised, reduction=self.reduction)

    def request(self, call: Call, repeat: int = 0, profile: bool = False) -> Request:
        """The call as plain data, in this kernel's signature."""
        case = call.case
        dirt = repeat if call.repeats > 1 else call.dirt
        if dirt is None and self.device != "cpu":  # its allocator would hand back the last call's right answer
            dirt = 0
        has_gradient = not self.signature.buffers if self.gradient is None else self.gradient
        trains = has_gradient and call.usage is not Usage.NO_GRADIENT
        return Request(
            case.arguments if call.label is None else case.arguments_with_label(call.label),
            self.variants(case),
            self.dtypes(case),
            self.signature.for_variants(case.variants),
            self.device,
            gradient=self.op.differentiable and trains and call.label is None,  # after a bad label, backward does harm
            options=self.options | call.options,
            layout=call.layout,
            strides=self.strides(case),
            weights=call.weights,
            routes=dict(self.op.routes),
            profile=profile,
            warmup=self.warmup,
            dirt=None if dirt is None else DIRT[dirt % len(DIRT)],
            copies=copies_of(call) if call.copies > 1 else None,
            usage=call.usage,
            batch_axes={} if call.usage is Usage.ALONE else copies_of(call).input_axes,
            no_grad=call.usage is Usage.NO_GRADIENT or not self.op.differentiable,
            loss_only=self.op.differentiable and not trains,
            objective=self.op.objective if trains and call.copies == 1 else None,
        )

    def _result(self, request: Request, timeout: float, retry: bool) -> Result:
        """That of one call, or of a second in a fresh child if the first ran out of memory or, with `retry`, died."""
        first = self._send(request, timeout)
        is_hungry = first.status is Status.OUT_OF_MEMORY
        if not (self.runner.isolated and (is_hungry or (retry and first.fatal))):
            return first
        self.runner.restart()
        try:
            again = self._send(request, timeout)
        except clock.TimeIsUp:  # a crash counts whether or not it is repeated. The next call ends the check
            if first.status is not Status.DIED:
                raise
            return first
        if again.status is Status.ANSWERED or not (is_hungry or again.fatal):
            return replace(again, earlier=first)
        return first if first.status is Status.DIED else again  # a timeout must not stand in for a real crash

    def _send(self, request: Request, timeout: float) -> Result:
        clock.check()
        result = self.runner.call(request, timeout)
        if result.message and not self.backend.library:
            hidden = partial(without_options, options=self.asked)
            message, traceback, reason = map(hidden, (result.message, result.traceback, result.no_gradient))
            result = replace(result, message=message, traceback=traceback, no_gradient=reason)
        if result.rejected and result.rejected not in self.keywords and not self.has_answered:
            self.rejected |= {result.rejected}
            variants = {name: value for name, value in request.variants.items() if name != result.rejected}
            if result.rejected not in request.dtypes:
                return self._send(replace(request, variants=variants, options=self.options), timeout)
        if self.backend.library and result.error in ("ImportError", "ModuleNotFoundError"):
            return replace(result, status=Status.UNAVAILABLE)  # this version of the library has no such kernel
        self.has_answered |= result.status is Status.ANSWERED
        return result

    def _judge(self, call: Call, result: Result, exact: Exact | None, terms: Terms) -> Trial:
        if instead := self._other_kernel(call, result):
            return replace(Trial.not_run(call, Obstacle.OTHER_KERNEL, instead), result=result)
        trial = self._with_training(call, result, terms, exact)
        for other in result.other_copies:
            if not trial.failed:
                trial = trial.with_result(replace(other, earlier=result.earlier))
        if trial.failed:
            trial = self._without_unheeded_options(trial)
        return trial.remarked(f"Once, and not again: {result.earlier.message}") if result.earlier else trial

    def _with_training(self, call: Call, result: Result, terms: Terms, exact: Exact | None) -> Trial:
        """Judge the plain call first, and then the one that was made for the gradient."""
        training, plain = result.training, replace(result, training=None)
        if training is None:
            return Trial.of(call, plain, terms, exact)
        training = replace(training, earlier=result.earlier)
        self.has_graph |= training.gradient is not None
        if _is_same(plain, replace(training, gradient=None)):  # one judgement does for both
            return Trial.of(call, replace(training, trained=False, seconds=plain.seconds), terms, exact)
        trial = Trial.of(call, plain, terms, exact)
        return trial if trial.failed else trial.with_result(training)

    def _without_unheeded_options(self, failed: Trial) -> Trial:
        """**kwargs may swallow an option. A kernel that is right without it has not got that option, and no fault.

        That is no excuse for a reduction that the check asks for, since the kernel is known to take it.
        """
        options = failed.result.options
        loose = [name for name in options if name not in (*self.keywords, *failed.call.options)]
        if not loose:
            return failed
        for names in (*([name] for name in loose), loose):
            heeded = {name: value for name, value in options.items() if name not in names}
            trial = failed.with_result(replace(failed.result, options=heeded))
            if not trial.failed:
                self.unheeded |= set(names)
                return trial
        return failed

    def _other_kernel(self, call: Call, result: Result) -> str:
        """Why the result is not that of the torch kernel which the backend stands for, or "" if it is."""
        wanted = self.backend.route
        if not wanted or result.route == wanted:
            return ""
        rule = self.backend.dispatch_rule(call.case) if self.backend.dispatch_rule else ""
        reason = rule or "no known dispatch rule explains it"
        if result.route:
            return f"torch ran its {result.route} kernel: {reason}"
        should_have_shown = result.status is Status.ANSWERED and call.label is None
        predicted = rule and not result.fatal
        return f"the {wanted} kernel was not seen: {reason}" if should_have_shown or predicted else ""


def _is_same(result: Result, other: Result) -> bool:
    """Whether a repeat has nothing new to judge."""
    if (
        result.earlier
        or result.mutated
        or other.mutated
        or (result.route, result.dtypes) != (other.route, other.dtypes)
    ):
        return False
    return all(map(np.array_equal, _arrays(result), _arrays(other)))


def _arrays(result: Result) -> list[Array]:
    gradient = (result.training or result).gradient
    return [*result.outputs, gradient[0] if gradient else np.empty(0)]


def copies_of(call: Call) -> Copies:
    """Where a call's inputs and outputs have their batch axis."""
    case, batch = call.case, call.case.batch_name
    inputs = {each.name: each.axes.index(batch) for each in case.declared() if batch in each.axes}
    return Copies(
        call.copies, case.batch_size, inputs, tuple(each.axes.index(batch) for each in case.operation.outputs)
    )
