"""The lines of a reproducer that call the kernel in its own convention, and read what it returns."""

from collections.abc import Iterator

from ..backend.subject import Subject, copies_of
from ..core.case import Case
from ..core.kernel import Kernel
from ..core.layouts import VIEWS
from ..core.signature import Signature
from ..core.trial import Trial


def variables(case: Case) -> dict[str, str]:
    """Each field's name in the script."""
    first, *others = case.arguments | case.variants
    return {first: "x"} | {name: name for name in others}


def arguments(subject: Subject, trial: Trial, other: bool = False) -> dict[str, str]:
    """The expression for each argument, in the form that the kernel takes; or for the `other` batch of its usage."""
    signature, call, (scores, *_) = subject.signature, trial.call, trial.call.case.arguments
    passed = variables(call.case) | {scores: "x.clone()"}
    passed |= {name: repr(plain) for name, plain in signature.unset.items() if name not in passed}
    if other:
        passed |= {name: f"{passed[name]}.flip({axis})" for name, axis in copies_of(call).input_axes.items()}
        passed[scores] += ".flip(-1)"
    if call.copies > 1:
        passed |= {name: repeated(name, axis, call.copies) for name, axis in copies_of(call).input_axes.items()}
        passed[scores] = "many"
    for step in signature.steps:
        passed[step.reads[0]] = f"{step.function.__name__}({', '.join(passed[name] for name in step.reads)})"
    for name, strides in subject.strides(call.case).items():
        passed[name] = f"strided({passed[name]}, {', '.join(map(str, strides))})"
    if call.layout in VIEWS:
        position, lay_out = VIEWS[call.layout]
        name = list(passed)[position]
        passed[name] = f"{lay_out.__name__}({passed[name]})"
    return passed


def call_text(subject: Subject, case: Case, passed: dict[str, str], options: dict[str, str]) -> str:
    signature = subject.signature
    arguments = [passed[name] for name in signature.positional]
    arguments += [f"{theirs}={passed[ours]}" for ours, theirs in signature.by_name.items()]
    variants = {signature.keyword(name): name for name in subject.variants(case) if name not in signature.unset}
    arguments += [f"{name}={value}" for name, value in (options | variants).items()]
    return f"kernel({', '.join(arguments)})"


def translations(signature: Signature, trial: Trial) -> Iterator[Kernel]:
    """The functions that `arguments` and `reading` name."""
    for step in signature.steps:
        yield step.function
        if step.back and trial.result.restored:
            yield step.back
    if signature.reader and signature.reader.function:
        yield signature.reader.function


def reading(signature: Signature, trial: Trial) -> Iterator[str]:
    """The lines that turn `out` into what the documented signature returns."""
    if reader := signature.reader:
        yield "out = list(out.values()) if isinstance(out, dict) else out if isinstance(out, (tuple, list)) else [out]"
        yield f"out = {', '.join(f'out[{position}]' for position in signature.picks)}  # {', '.join(reader.names)}"
        if reader.function:
            yield f"out = {reader.function.__name__}({', '.join(['*map(torch.as_tensor, out)', *reader.reads])})"
    for step in reversed(signature.steps):
        if step.back and trial.result.restored:
            scores = "many" if trial.call.copies > 1 else "x"
            yield "if isinstance(out, (tuple, list)):"
            yield f"    out = out[0], {step.back.__name__}(torch.as_tensor(out[1]), {scores})"


def repeated(tensor: str, axis: int, copies: int) -> str:
    return f"torch.cat([{tensor}] * {copies}, {axis})"
