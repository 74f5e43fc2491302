"""From a name or a function to a backend, and `adapt`, which states a function's signature."""

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import shipped
from ..core.adapt import with_signature
from ..core.backend import Backend
from ..core.kernel import Kernel, Named
from ..core.operation import Operation
from ..core.signature import Adapted
from ..operations import operation

Given = str | Kernel | Backend
Several = Given | Iterable[Given] | Mapping[str, Given] | None


def adapt(
    op: str,
    function: Kernel | str,
    *,
    arguments: Sequence[str] | None = None,
    layout: str | None = None,
    scores: str | None = None,
    targets: str | None = None,
    output: str | None = None,
    integers: object = None,
    returns: Sequence[str | None] | None = None,
) -> Kernel:
    """State how a function or "file.py:function" wants to be called, for `check`, `compare` and `run`.

    arguments: the fields that it takes, in its order. A setting that is left out is built into it; a variant
        that is left out goes by keyword. A router's output parameters are "weights", "ids" and
        "token_expert_indices". They are allocated for it as [rows, k].
    layout: "time-first" or "batch-first"; or for a transducer "packed", which is [sum of T*(U+1), V]. For a
        loss over independent rows, "rows" is [N, V] and "batch-first" is [B, T, V].
    scores: "log-probs" or "logits".
    targets: "padded" or "concatenated".
    output: "loss", or "log-prob" if it returns minus the loss.
    integers: "int32" or "int64", or a dict that gives some tensors their own, as in {"targets": "int64"}.
    returns: a name for each thing that it returns, or None for one to ignore, as in ("ids", "weights", None).

    What is not stated is as documented, unless the kernel's answers show another signature.

    A second result in the shape of the scores is taken for the gradient, unless it is those scores or their
    log-softmax. If it is something else, state `returns=("loss", None)`. A router may return ("weights", "mask"), both
    [rows, experts], or ("dense", "ids"). Only the weights under the mask are judged, and a row without k marks is
    reported with ids of -1.

    Output parameters are recognised by their names, or else tried first and last. They arrive full of NaN and -1, so an
    element that is never written, or only added to, is wrong. The weights are float32, or float64 for such input, and
    the ids int32 or int64; `token_expert_indices` is not judged. If the kernel also returns a tuple, the tuple is
    judged instead. Such a kernel is asked for a gradient only if `supports` has "gradient": True.

    Another layout, log-probs or concatenated targets need torch in the kernel's environment. A reproducer calls the
    function itself, in its own signature.
    """
    forms = dict(layout=layout, scores=scores, targets=targets, output=output)
    given = dict(arguments=arguments, **forms, integers=integers, returns=returns)
    return with_signature(operation(op), function, {name: value for name, value in given.items() if value is not None})


def resolve(op: Operation, given: Given) -> Backend:
    """A function, a backend's name, "file.py:function" or "module:function". A string may end in "@PYTHON"."""
    if isinstance(given, Backend):
        return given
    if isinstance(given, str):
        given = Named.parse(given)
    if isinstance(given, Adapted):
        if given.op != op.name:
            raise ValueError(f"the kernel was adapted for {given.op}, not for {op.name}")
        return replace(resolve(op, given.kernel), stated=given.keywords)
    if isinstance(given, Named):
        return _named(op, given)
    if not callable(given):
        raise ValueError(f"a backend is a name or a function, not {type(given).__name__}")
    function: object = given.func if isinstance(given, partial) else given
    return Backend(getattr(function, "__name__", getattr(function, "name", type(function).__name__)), given)


def resolve_all(op: Operation, given: Several) -> list[Backend]:
    """A list of backends, or a dict from label to backend; None means every built-in one. Labels come out distinct."""
    if given is None:
        given = [replace(resolve(op, backend.name), named=False) for backend in op.backends()]
    if isinstance(given, Mapping):
        backends = [replace(resolve(op, item), name=label) for label, item in given.items()]
    elif isinstance(given, str | Backend) or callable(given):
        backends = [resolve(op, given)]
    else:
        backends = [resolve(op, item) for item in given]
    if not backends:
        raise ValueError("there are no backends to compare")
    distinct: dict[str, Backend] = {}
    for backend in backends:
        name = f"{backend.name} #{len(distinct) + 1}" if backend.name in distinct else backend.name
        distinct[name] = replace(backend, name=name)
    return list(distinct.values())


def _named(op: Operation, named: Named) -> Backend:
    known = {backend.name: backend for backend in op.backends()}
    if named.where:
        backend = Backend(f"{Path(named.where).name}:{named.name}", named)
    elif named.name in known:
        backend = replace(known[named.name], python=_environment_for(known[named.name].library))
    else:
        choices = ", ".join(known)
        raise ValueError(f"unknown {op.name} backend {named.name!r}; choose from {choices}, or give file.py:function")
    if not named.python:
        return backend
    python = Path(named.python).expanduser().absolute()  # not resolved: a virtual environment's python is a link
    if python.is_dir():
        python = python / "bin" / "python"
    return replace(backend, name=f"{backend.name}@{python.parent.parent.name}", python=str(python))


def _environment_for(library: str) -> str:
    """The interpreter that has this library, if it is not this one."""
    if chosen := os.environ.get(f"LOSSPROBE_{library.upper()}_PYTHON"):
        return chosen
    built = shipped.ROOT / ".envs" / library / "bin" / "python"
    return str(built) if built.exists() and not importlib.util.find_spec(library) else ""
