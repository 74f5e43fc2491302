"""A standalone script for one finding. templates/reproducer.jinja has its shape, and this file its parts."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backend.subject import Subject
from ..checking.outcome import walk
from ..checking.record import Finding, Record
from ..checking.shrink import LITERAL
from ..core.arrays import HALVES
from ..core.case import Case
from ..core.privacy import scrub
from ..core.result import Status
from ..core.trial import Trial, first_line
from ..core.usage import Usage
from ..core.verdict import Cause, Output, Symptom, Verdict
from ..operations import checks_of
from ..running.outputs import from_dlpack
from . import html
from .locating import Locator
from .script_call import CallWriter, Code, repeated
from .source import function_source, literal

_TEMPLATE_LINE = "kernel = None  # TEMPLATE: define or import the kernel here"
_LONGEST_LITERAL, _LONGEST_VARIANT = 4000, 600  # characters
_KNOWN_DEVICES = "cpu", "cuda", "mps", "xpu"


@dataclass(frozen=True)
class Script:
    """A reproducer's source."""

    text: str
    is_template: bool  # the kernel could not be imported
    variables: dict[str, str]  # for its environment, which lead it to the user's files wherever it is run


def script(record: Record, finding: Finding, case_file: str, folder: Path = Path()) -> Script:
    """For a file in `folder`. It fails while the fault is there, on the very rows that the report's table shows."""
    subject, trial, locator = record.subject, finding._trial, Locator(folder)
    op, call, derive = subject.op, trial.call, record.checks.script
    kernel = locator.kernel_lines(subject.backend)
    options: dict[str, object] = {name: Code(locator.option(name, value)) for name, value in subject.options.items()}
    writer = CallWriter(replace(subject.request(call), options=options | call.options))
    passed, reading = writer.passed(), list(writer.reading(trial.result.restored))
    other = writer.call(writer.passed(other_batch=True))
    mutated = trial.result.mutated[-1] if finding.cause is Cause.MUTATES_INPUT else ""

    with_graph = op.differentiable and not any(outcome.detached for outcome in walk(record.outcomes))
    objective = op.objective if _needs_backward(subject, trial) else None
    trains = (with_graph and call.usage is not Usage.NO_GRADIENT) or trial.result.trained or bool(objective)
    definitions = kernel or [_TEMPLATE_LINE]
    if subject.unwrapped and kernel:
        definitions.append("kernel = kernel.kernel  # the function inside lp.adapt")
    helpers = [*writer.functions, from_dlpack if trial.result.dlpack else None, objective]
    definitions += [function_source(each) for each in helpers if each]
    may_crash = bool(finding._labels) or trial.verdict is Verdict.CRASH
    body = html.fill(
        "reproducer.jinja",
        definitions=definitions,
        inputs=[
            *_dirt(call.case, subject.device),
            *_inputs(subject, call.case, case_file, trains),
            *map(scrub, subject.settings),
        ],
        call=writer.call(passed | ({mutated: Code("given")} if mutated else {})),
        before=other if call.usage is Usage.AFTER_ANOTHER else "",
        between=other if call.usage is Usage.INTERLEAVED else "",
        no_grad=not trains and (call.usage is Usage.NO_GRADIENT or not op.differentiable),
        twice=call.usage is Usage.TWICE,
        reading=reading,
        reshaped=_reshaped(trial),
        many=repeated("x.detach()", call.case.batch_axis, call.copies) if call.copies > 1 else "",
        outputs={each.name: _one_copy(trial, each) for each in op.outputs if op.differentiable or not each.gradient},
        objective=objective.__name__ if objective else "",
        dlpack=trial.result.dlpack,
        accelerator=subject.device if subject.device != "cpu" and may_crash else "",
        differentiable=op.differentiable,
        lone_loss=_gave_a_lone_loss(subject, trial),
        needs=locator.needs,
        upstream=trial.result.weights if trial.parts else call.weights,
        derived=derive(trial).strip().splitlines() if derive and trial.failure.numerical else [],
        expectations=list(_assertions(trial)),
        form=record.checks.forms.get(trial.form, "") if trial.failure.in_gradient else "",
        labels=finding._labels,
        label_field=call.case.label_field,
        mutated=passed.get(mutated, ""),
        may_refuse=trial.verdict is not Verdict.CRASH and (finding.cause is Cause.STRIDES or call.case.may_damage),
        may_exit=trial.result.status is Status.BROKE,
        repeated=call.repeats > 1,
        hangs_for=subject.timeout if trial.failure.symptom is Symptom.HANG else 0,
    )
    comment = _comment(f"{subject.backend.name} ({finding.cause}): {finding.summary}")
    if finding.verdict is Verdict.CONVENTION:
        comment += _comment("That is no fault. This script only shows the difference from the exact answer.")
    elif finding.hazard and not record.strict:
        comment += _comment("torch or torchaudio mishandles such input too, so this does not count as a fault.")
    if trial.failure.output and trial.failure.output.discrete:  # what is asserted of it is indirect
        comment += _comment(f"Here, {first_line(trial.detail)}.")
    text = "\n".join([*comment, *_imports(body, subject.device), body, ""])
    return Script(text, is_template=kernel is None, variables=locator.variables)


def expected_values(trial: Trial) -> dict[str, list[Any]]:
    """What the script for a user's own batch reads from the case's file, since it must not spell it out."""
    of_shapes = any(isinstance(each.expected, tuple) for each in trial.expectations)
    if of_shapes or not trial.call.case.given.private:
        return {}
    names = "index", "expected", "tolerance"
    return {name: [getattr(each, name) for each in trial.expectations] for name in names}


def _assertions(trial: Trial) -> Iterator[tuple[str, str]]:
    """The line for each expectation, and the condition under which another value is right too."""
    for row, each in enumerate(trial.expectations):
        element, observed, expected, tolerance = each.cells
        line = f"expect({element}, {expected}, {tolerance})  # it gave {observed}"
        or_else = each.or_else
        if expected_values(trial):
            element = f"{each.output}[tuple(saved['index'][{row}])]" if each.index else each.output
            line = f"expect({element}, saved['expected'][{row}], saved['tolerance'][{row}])"
            or_else = or_else.replace(f"<= {expected}", f"<= saved['expected'][{row}]")
        yield line, or_else


def _gave_a_lone_loss(subject: Subject, trial: Trial) -> bool:
    """One tensor with a graph, so that the script need not look at what came back."""
    graphs = [item.has_graph for item in trial.result.items]
    return graphs == [True] and trial.failure.numerical and not (subject.signature.reader or trial.result.dlpack)


def _needs_backward(subject: Subject, trial: Trial) -> bool:
    """A process that died does not say in which of the two calls."""
    if trial.result.fatal:
        return trial.result.trained or subject.has_graph
    raised = trial.result.status is not Status.ANSWERED and (trial.result.trained or bool(trial.result.no_gradient))
    return trial.failure.in_gradient or raised


def _comment(text: str) -> list[str]:
    harmless = re.sub(r"[\x00-\x1f]|coding[:=]", " ", scrub(text))
    return [f"# {line}" for line in textwrap.wrap(harmless, 100)]


def _imports(body: str, device: str) -> Iterator[str]:
    modules = [
        name for name in ("faulthandler", "importlib", "os", "pathlib", "sys") if re.search(rf"\b{name}\.", body)
    ]
    modules += ["numpy as np", "torch"]
    if (kind := device.partition(":")[0]) not in _KNOWN_DEVICES:
        modules.append(f"torch_{kind}")
    yield f"import {', '.join(modules)}"
    if re.search(r"\b(inf|nan)\b", body):
        yield "from numpy import inf, nan"


def _dirt(case: Case, device: str) -> Iterator[str]:
    """An accelerator's fresh memory holds zeros, which would hide an output that is never written."""
    if device != "cpu":
        sizes = 2**20 // (2 if case.dtype in HALVES else case.values.itemsize), max(case.values.size, 2**20)
        junk = f"torch.full((n,), nan, dtype=torch.{case.dtype}, device={device!r})"
        yield f"[{junk} for n in {sizes} * 4]  # leaves NaN in freed memory"


def _inputs(subject: Subject, case: Case, case_file: str, with_graph: bool) -> Iterator[str]:
    """Remade from a seed, spelt out, or read from the case's file; then put on the device."""
    given = case.arguments | case.variants
    names = dict(zip(given, ["x", *list(given)[1:]]))
    device, dtypes = subject.device, subject.dtypes(case)
    why = "from the reporter's own batch" if case.given.private else "too large to spell out"
    load = f"saved = np.load(os.path.join(os.path.dirname(__file__), {case_file!r}))  # {why}"
    extras = [name for name in case.variants if name in case.dtypes]
    long_extras = [name for name in extras if len(literal(given[name])) > _LONGEST_VARIANT]
    if (plain := checks_of(case.operation).plain) and case.plain_seed is not None and case.values.size > 100:
        defaults = {each.name: each.default for each in case.declared() if not each.variant}
        settings = {name: value for name, value in case.settings.items() if defaults.get(name, value) != value}
        sizes = ", ".join(f"{name}={size}" for name, size in (case.sizes | settings).items())
        yield function_source(plain, "inputs")
        yield f"{', '.join(names[name] for name in case.arguments)} = inputs({sizes}, seed={case.plain_seed})"
        if long_extras:
            yield load
        for name, value in case.variants.items():
            spelt_out = literal(value) if name in extras else repr(value)
            yield f"{name} = saved[{name!r}]" if name in long_extras else _wrapped(f"{name} = {spelt_out}")
    elif (
        case.given.private or long_extras or case.values.size > LITERAL or len(literal(case.values)) > _LONGEST_LITERAL
    ):
        yield load
        for name, value in given.items():
            yield f"{names[name]} = saved[{name!r}]" if name in case.dtypes else f"{name} = {value!r}"
    else:
        values = f"x = {literal(case.values)}" if case.values.size else f"x = np.zeros({case.values.shape})"
        yield _wrapped(values)
        yield from (_wrapped(f"{name} = {literal(given[name])}") for name in extras)
        _, *others = (name for name in given if name not in extras)
        spelt = [literal(given[name]) if name in case.dtypes else repr(given[name]) for name in others]
        if others:
            yield f"{', '.join(others)} = {', '.join(spelt)}"

    placed = "" if device == "cpu" else f", device={device!r}"
    graph = ", requires_grad=True" if with_graph else ""
    exact = f"np.array(x, {case.values.dtype.name!r})"
    yield f"x = torch.tensor({exact}, dtype=torch.{case.dtype}{placed}{graph})  # [{', '.join(case.axes)}]"
    _, *tensors = dtypes
    for dtype in dict.fromkeys(dtypes[name] for name in tensors):
        alike = [name for name in tensors if dtypes[name] == dtype]
        listed, moved = ", ".join(alike), "" if device == "cpu" else f".to({device!r})"
        made = f"torch.tensor({'v' if alike[1:] else listed}, dtype=torch.{dtype}){moved}"
        yield f"{listed} = ({made} for v in ({listed}))" if alike[1:] else f"{listed} = {made}"


def _wrapped(assignment: str) -> str:
    return textwrap.fill(assignment, 200, subsequent_indent="     ", break_on_hyphens=False)


def _reshaped(trial: Trial) -> dict[str, tuple[int, ...]]:
    """The outputs that were judged in another shape than they came in, as a reduced loss of shape [1] is."""
    given = zip(trial.call.case.operation.outputs, trial.outputs)
    judged = {
        output.name: (array.shape, trial.parts[output.name].observed.shape) for output, array in given if trial.parts
    }
    return {name: shape for name, (came_in, shape) in judged.items() if came_in != shape}


def _one_copy(trial: Trial, output: Output) -> str:
    """The index that cuts an output down to the copy of the batch that was judged."""
    case = trial.call.case
    if trial.call.copies == 1 or not trial.parts:
        return ""
    start = trial.result.copy * case.batch_size
    return f"[{':, ' * output.axes.index(case.batch_name)}{start}:{start + case.batch_size}]"
