"""Is this kernel right, and if not, why?"""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .core.clock import Stop
from .running.runner import refuse_inside_child
from .running.worker import warm_up

if TYPE_CHECKING:
    from .backend.resolve import Given
    from .core.case import Case
    from .report.report import Report


def check(
    op: str,
    kernel: Given,
    device: object = "auto",
    dtype: object = None,
    cases: Case | Iterable[Case] | None = None,
    strict: bool = False,
    timeout: float = 60,
    *,
    options: Mapping[str, object] | None = None,
    seed: int = 0,
    isolate: bool = True,
    huge: bool = False,
    supports: Mapping[str, object] | str | None = None,
    seconds: float | None = None,
    quick: bool = False,
) -> Report:
    """Judge a kernel, find the cause of each failure by experiment, and shrink its input.

    kernel: a function, a backend's name, "file.py:function" or "module:function". Its signature is worked out.
    device: a torch device, or "auto": that of a module's own tensors, or else the GPU if there is one.
    dtype: of every input. By default a user's case runs in its own, and the probes in float32 or with that case.
    cases: the user's own. They replace all but the basic probes, and each also runs as a low-loss twin.
    strict: also count the hazards, which torch or torchaudio gets wrong too, such as invalid labels.
    timeout: seconds for one call, leaving out start-up and compilation.
    options: keywords for the kernel.
    huge: also probe an input of over 2**31 elements, which takes about 25 GiB on the device, or 13 in half precision.
    supports: the sizes and settings that it was built for, each a value, a list or a range, as in {"k": range(1, 9)}.
        Only those are probed, and to refuse one is a failure. Variants, such as a router's bias or a transducer's
        clamp, are probed only if they are named here. `lp.topk.MODELS` has those of well-known models.
        {"gradient": False} says that it has no backward pass, and {"reduction": [...]} which reductions it has.
        Your own cases run under those too.
    seconds: for the whole check. After that, as after Ctrl-C, the report so far comes back, marked as partial.
    quick: run only a fixed set of at most 50 small probes, as in a test suite or under an interpreter.

    If the kernel lacks an option that some built-in backend has, such as zero_infinity, it is judged without that
    option, and the report says so. Any other unknown option is an error.

    With a range of frames or labels in `supports`, every sample stays inside the range. With a list, only the longest
    sample has a listed length. A value of 0 or None leaves a variant plain. A router is called twice on each input,
    without and with autograd, and both answers are judged. It is LIMITED if it has a gradient on some inputs only.

    A call that runs out of memory is repeated in a fresh process, and the report says if the kernel seems to leak. A
    process that dies fails the check, even if that happens only once, but a timeout or SIGKILL must happen twice. A
    kernel that starts to refuse what it answered before has crashed too.

    A partial report is FAILED if a probe failed, and otherwise NOT CHECKED, unless every probe had run. `seconds` ends
    a call in a separate process where it is, but waits for a call in this process, and for the references to compile.
    """
    refuse_inside_child()
    if seconds is not None and not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise ValueError(f"seconds must be a positive number, not {seconds!r}")
    if isolate and not (isinstance(kernel, str) and "@" in kernel):  # that one names another interpreter
        warm_up()

    # Only now, since numba and the rest load while another process imports torch.
    from .backend.setup import set_up
    from .core.arrays import dtype_name
    from .core.case import require_case
    from .core.parse_supports import read_supports
    from .core.traits import Recipe
    from .operations import checks_of, operation
    from .steps import Plan, run_check

    chosen = operation(op)
    checks, declared = checks_of(chosen), read_supports(chosen, supports)
    try:
        checks.make(checks.inside(Recipe({}), declared), declared)
    except ValueError as error:
        raise ValueError(f"no test input fits supports: {error}") from None
    own = [] if cases is None else list(map(require_case, cases if isinstance(cases, Iterable) else [cases]))
    if others := [case.op for case in own if case.operation is not chosen]:
        raise ValueError(f"a {others[0]} case cannot check a {op} kernel")
    plan = Plan(
        op=chosen,
        setting_up=partial(
            set_up,
            device=device,
            options=dict(options or {}),
            isolate=isolate,
            timeout=timeout,
            supports=declared,
        ),
        device=device,
        dtype=dtype_name(dtype) if dtype else None,
        cases=None if cases is None else [case.given_as(replace(case.given, private=not case.recipe)) for case in own],
        strict=strict,
        seed=seed,
        huge=huge,
        quick=quick,
        seconds=seconds,
    )
    return run_check(plan, kernel)


def assert_correct(op: str, kernel: Given, *arguments: Any, **options: Any) -> Report:
    """`check`, for pytest: raise AssertionError with the report unless it is ok. Ctrl-C still ends the test run."""
    __tracebackhide__ = True
    report = check(op, kernel, *arguments, **options)
    if report._record.stop is Stop.INTERRUPT:
        raise KeyboardInterrupt(report.headline)
    if not report.ok:
        raise AssertionError(str(report))
    return report
