"""Is this kernel right, and if not, why?"""

from collections.abc import Iterable, Mapping
from typing import Any

from .backend.resolve import Given, resolve
from .backend.setup import check_arguments, set_up
from .checking.huge import huge_probe
from .checking.record import run_check
from .core.arrays import dtype_name
from .core.case import Case, require_case
from .core.checks import Role
from .core.supports import read_supports
from .operations import operation
from .publish.report import Report
from .running.runner import refuse_inside_child


def check(
    op: str,
    kernel: Given,
    device: object = "cpu",
    dtype: object = None,
    cases: Case | Iterable[Case] | None = None,
    strict: bool = False,
    timeout: float = 60,
    *,
    options: Mapping[str, object] | None = None,
    seed: int = 0,
    isolate: bool = True,
    huge: bool = False,
    supports: Mapping[str, object] | None = None,
) -> Report:
    """Judge a kernel, find the cause of each failure by experiment, and shrink its input.

    kernel: a function, a backend's name, "file.py:function" or "module:function". Its signature is worked out.
    device: a torch device, or "auto" for the GPU if there is one.
    dtype: of every input. By default a user's case runs in its own, and the probes in float32 or with that case.
    cases: the user's own. They replace all but the basic probes, and each also runs as a low-loss twin.
    strict: let the hazard probes, such as -inf masks and invalid labels, change `ok`.
    timeout: seconds for one call, leaving out start-up and compilation.
    options: keywords for the kernel.
    huge: also probe an input of over 2**31 elements, which takes about 25 GiB on the device, or 13 in half precision.
    supports: the sizes and settings that it was built for, each a value, a list or a range, as in {"k": range(1, 9)}.
        Only those are probed, and to refuse one is a failure.
    """
    refuse_inside_child()
    chosen, wanted = operation(op), dtype_name(dtype) if dtype else None
    probes = [probe for probe in chosen.require_checks().probes(seed) if cases is None or probe.role is Role.BASIC]
    if huge:
        probes.append(huge_probe(chosen, seed))
    own = [] if cases is None else list(cases) if isinstance(cases, Iterable) else [cases]
    for case in own:
        if require_case(case).operation is not chosen:
            raise ValueError(f"a {case.op} case cannot check a {op} kernel")
    declared = read_supports(chosen, supports)
    setup = set_up(chosen, resolve(chosen, kernel), device, options, isolate, timeout)
    try:
        check_arguments(chosen, [setup], device)
        return Report(run_check(setup.start(), probes, own, wanted, strict, seed, declared))
    finally:
        setup.close()


def assert_correct(op: str, kernel: Given, *arguments: Any, **options: Any) -> Report:
    """`check`, for pytest: raise AssertionError with the report unless it is ok."""
    __tracebackhide__ = True
    report = check(op, kernel, *arguments, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report
