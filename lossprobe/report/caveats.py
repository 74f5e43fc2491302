"""What qualifies a verdict without changing it."""

from collections.abc import Iterator

from ..backend.guesses import is_understood
from ..checking.outcome import CheckVerdict, walk
from ..checking.probes import Role
from ..checking.record import Record
from ..core.verdict import Cause
from .calling import variants_assumed, was_worked_out
from .unanswered import refused_forms
from .wording import easier_batch


def warnings(record: Record) -> Iterator[str]:
    """What bears on how far the verdict can be trusted. It comes right after the finding."""
    outcomes, has_failed = list(walk(record.outcomes)), record.verdict is CheckVerdict.FAILED
    if has_failed and record.dtype == "bfloat16" and "TRITON_INTERPRET" in record.subject.facts:
        yield "Triton's interpreter is on, and its own bfloat16 arithmetic is wrong, so confirm this on a GPU."
    if record.discovery and was_worked_out(record) and not any(map(is_understood, record.discovery.trials)):
        yield "It is right under no usual signature, so check that it was called as you intend."
    if not (record.has_gradient or record.unanswered or has_failed) and any(each.right for each in outcomes):
        yield "Forward only: no gradient was checked."
    for own in record.own:
        if own.outcome.twin and own.outcome.twin.final.right and not own.outcome.answered:
            yield f"The kernel is right on {easier_batch(record, own.outcome)}."
            break
    again = [each.final for each in record.outcomes if each.probe.again and each.role is not Role.HAZARD]
    if again and record.verdict is not CheckVerdict.OK:
        said = f"Of {len(again)} inputs that it failed on before, it now fails on {sum(each.failed for each in again)}"
        silent = sum(not each.answered for each in again)
        yield f"{said}, and gives no answer on {silent}." if silent else f"{said}."
    if leaks := sum(each.leaked for each in outcomes):
        inputs = f"{leaks} inputs" if leaks > 1 else "one input"
        yield f"It seems to leak memory: on {inputs} it ran out, and then answered in a fresh process."


def assumptions(record: Record) -> Iterator[str]:
    """The settings and the dtype that the kernel was judged with, and what it was allowed to refuse."""
    yield from variants_assumed(record)
    yield from dict.fromkeys(own.change for own in record.own if own.change)
    recast = {own.case.dtype: own.dtype for own in record.own if own.case.typed and own.case.dtype != own.dtype}
    yield from (f"Your {given} batch ran as {dtype}, as you asked." for given, dtype in recast.items())
    is_float64 = any(own.case.dtype == own.dtype == "float64" for own in record.own)
    if any(outcome.narrowed for outcome in walk(record.outcomes)):
        yield "It answers float64 input in float32, so it was allowed float32's rounding."
    elif is_float64 and any(finding.cause is Cause.LOW_PRECISION for finding in record.findings):
        yield 'Your batch is float64, which is numpy\'s default. If you use float32, check with dtype="float32".'
    yield from refused_forms(record)
