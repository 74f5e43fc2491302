"""Choosing where a backend runs, and loading it there."""

import importlib.util
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..core.adapt import options_of, signature_of
from ..core.backend import AUTO, Backend
from ..core.kernel import Named
from ..core.operation import Operation
from ..core.parameters import parameters_of
from ..core.parse_supports import read_supports
from ..core.privacy import scrub
from ..core.supports import REDUCTIONS, Supports
from ..operations import operation, operation_names
from ..running.child import Loaded
from ..running.runner import InChild, Runner, refuse_inside_child
from ..running.settings import changed_settings
from ..running.shipping import pack, pack_by_file
from .resolve import resolve_all
from .subject import Subject


def set_up(
    op: Operation,
    backend: Backend,
    device: object = None,
    options: Mapping[str, object] | None = None,
    isolate: bool | None = None,
    timeout: float = 300,
    warmup: int = 0,
    supports: Supports | Mapping[str, object] | str | None = None,
) -> Subject:
    """A backend with its device, options and runner. Nothing is started yet, so it can go to an executor.

    isolate: False runs it in this process, and True in a new child, which sees the user's latest code. None does
        too, except that the built-in backends of one library share a long-lived child.
    """
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if not (isinstance(warmup, int) and warmup >= 0):
        raise ValueError(f"warmup must be a number of calls, not {warmup!r}")
    here, is_open = Runner(backend.kernel), str(device or AUTO) == AUTO and not backend.device
    subject = Subject(
        op, backend, backend.device_for(device), is_open, dict(options or {}), timeout, warmup, here, signature_of(op)
    )
    subject.declared = read_supports(op, supports)
    subject.gradient = subject.declared.gradient
    subject.settings = () if backend.library or backend.python else tuple(changed_settings())
    if isolate is False and not backend.python:
        return subject
    if backend.library:
        pickled = pack_by_file(backend.kernel)
    else:
        refuse_inside_child()
        try:
            pickled = pack(backend.kernel, bool(backend.python), subject.settings)
        except Exception as error:
            return _in_this_process(subject, f"{type(error).__name__}: {error}")
    is_shared = bool(backend.library) and not isolate
    pool = backend.library if is_shared else uuid.uuid4().hex
    return replace(subject, runner=InChild(pickled, backend.python, pool, backend.variables, is_shared))


def start(subject: Subject) -> Subject:
    """Find the device, load the kernel, and read its parameters. A module runs where its tensors are."""
    backend, runner = subject.backend, subject.runner
    facts, problem = _describe(subject)
    if backend.library:
        loaded = Loaded(parameters_of(backend.kernel), versions=dict(backend.variables))
    else:
        may_move = subject.device_is_open and not backend.python
        loaded = runner.load() if may_move or not problem else Loaded()
    if loaded.problem and runner.isolated and not (backend.python or isinstance(backend.kernel, Named)):
        runner.close()
        return start(_in_this_process(subject, loaded.problem))
    lacks_gpu = backend.python and problem  # another environment may have no torch for it
    if subject.device_is_open and (home := "cpu" if lacks_gpu else loaded.parameters.device):
        return start(replace(subject, device=home, device_is_open=False))
    if subject.settings:
        facts = facts | {"torch's settings": "; ".join(subject.settings)}
    stated = {**(loaded.stated or {}), **backend.stated}
    subject = replace(
        subject,
        facts={name: scrub(value) for name, value in {**facts, **loaded.versions}.items()},
        problem=scrub(f"the kernel could not be loaded: {loaded.problem}" if loaded.problem else problem),
        parameters=loaded.parameters,
        stated=stated,
        unwrapped=loaded.stated is not None,
        signature=signature_of(subject.op, stated, loaded.parameters),
    )
    return replace(subject, asked=_declared_options(subject) | subject.asked, reduction=_set_reduction(subject))


def _set_reduction(subject: Subject) -> str | None:
    """The one that a partial binds, or that `supports` confirms: as a module's attribute, or as built in."""
    kept, declared = subject.parameters.attributes.get("reduction"), subject.declared.reductions or ()
    if kept in REDUCTIONS and "reduction" in subject.parameters.bound:
        return str(kept)
    if len(declared) == 1 and not subject.takes("reduction"):
        return declared[0]
    return str(kept) if kept in declared else None


def _declared_options(subject: Subject) -> dict[str, object]:
    """The keywords that `supports` implies.

    A variant at its default is not passed unless it is declared, since the kernel's default may be another. A default
    of None says that it is off already, and such a kernel may divide by a 0. A built-in backend that has
    code for each model is told which.
    """
    signature, allowed = subject.signature, subject.declared.allowed
    off = [each.name for each in subject.parameters.listed if each.default == "NoneType"]
    options = {
        signature.keyword(each.name): each.default
        for each in subject.op.case.declared()
        if each.name in signature.variants.keys() - signature.unset and each.default in allowed.get(each.name, ())
        if signature.keyword(each.name) not in off
    }
    model = subject.declared.model
    knows_models = model and subject.backend.library and subject.takes("model")
    return options | ({"model": model} if knows_models else {})


def _describe(subject: Subject) -> tuple[dict[str, str], str]:
    """The versions and hardware where it runs, and why it cannot run there, if so."""
    library, python = subject.backend.library, subject.backend.python
    if library and not python and not importlib.util.find_spec(library):
        return {}, f"{library} is not installed"
    if python and not Path(python).is_file():
        return {}, f"there is no Python at {python}"
    return subject.runner.describe(library, subject.device)


def _in_this_process(subject: Subject, problem: str) -> Subject:
    """The fallback for a kernel that does not reach a child, with a warning."""
    name = subject.backend.name
    notice = scrub(
        f"{name} runs in this process, with no time limit: it cannot be sent to a separate process ({problem})"
    )
    warnings.warn(notice, stacklevel=2)
    return replace(subject, runner=Runner(subject.backend.kernel), notice=notice)


def check_arguments(subjects: Sequence[Subject], device: object) -> None:
    """Warn of a device that nothing runs on, and refuse an option that no backend takes."""
    op = subjects[0].op
    if str(device or "cpu") not in ("cpu", AUTO, *(each.device for each in subjects)):
        tied = ", ".join(f"{each.backend.name} runs on {each.backend.device}" for each in subjects)
        warnings.warn(f"nothing runs on device {str(device)!r}: {tied}", stacklevel=3)
    known = {name for backend in op.backends() for name in options_of(op, parameters_of(backend.kernel))}
    for name in sorted(set(subjects[0].asked) - known):
        own = [start(each) for each in subjects if not each.backend.library]
        if not any(each.problem or each.takes(name) for each in own):
            taken = ", ".join(sorted(known.union(*(each.keywords for each in own)))) or "none"
            raise ValueError(f"no {op.name} backend takes the option {name!r}; they take {taken}")


def backends() -> pd.DataFrame:
    """Every built-in backend: op, backend, available, reason, version. The libraries are imported in a child."""
    subjects = [start(set_up(op, each)) for op in map(operation, operation_names()) for each in resolve_all(op, None)]
    rows = [(each.op.name, each.backend.name, not each.problem, each.problem, each.version) for each in subjects]
    return pd.DataFrame(rows, columns=["op", "backend", "available", "reason", "version"])
