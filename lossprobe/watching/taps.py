"""Seeing every call of torch's CTC loss and torchaudio's RNN-T loss, and telling cheaply whether it went wrong.

Each tap replaces the one attribute that all of a library's wrappers look up at every call, so it sees functions that
were imported before it, and modules. It hands on the arguments and the result themselves, and adds nothing to a graph.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..sequence.fields import padded

_CTC = {"log_probs": None, "targets": None, "input_lengths": None, "target_lengths": None, "blank": 0}
_CTC_OPTIONS = {"reduction": 1, "zero_infinity": False}
_RNNT = {"logits": None, "targets": None, "logit_lengths": None, "target_lengths": None, "blank": 0}
_RNNT_OPTIONS = {"clamp": -1, "fused_log_softmax": True}
_REDUCTIONS = "none", "mean", "sum"


class Trouble(Enum):
    """What makes a batch bad."""

    LOSS = "the loss is {}"
    GRADIENT = "the loss is finite, and its gradient is not"
    NEGATIVE = "the loss is negative, {}"
    SCORES = "the loss is finite, but its scores hold NaN"
    HIDDEN = "zero_infinity hides a sample that has no alignment"


@dataclass(frozen=True)
class Seen:
    """One call, with exactly what it got."""

    number: int
    op: str
    library: str
    layout: str
    arguments: dict[str, Any]
    options: dict[str, Any]


class Listener(Protocol):
    """What a tap tells."""

    def count(self) -> int:
        """A call was made. Returns its number."""

    def report(self, seen: Seen, trouble: Trouble, loss: float) -> None:
        """It went wrong."""

    def guarded(self, look: Callable[[], None]) -> None:
        """Run this, and let nothing be raised."""


@contextlib.contextmanager
def tapped(listener: Listener) -> Iterator[None]:
    """torchaudio's operator is `rnnt_loss_forward` from 2.9 on, and `rnnt_loss` before."""
    places: list[tuple[Any, str, Callable[..., None]]] = [(torch, "ctc_loss", _look_at_ctc)]
    with contextlib.suppress(Exception):  # without torchaudio there are no such calls
        import torchaudio  # noqa: F401

        name = "rnnt_loss_forward" if hasattr(torch.ops.torchaudio, "rnnt_loss_forward") else "rnnt_loss"
        places += [(torch.ops.torchaudio, name, _look_at_rnnt)] if hasattr(torch.ops.torchaudio, name) else []
    with contextlib.ExitStack() as stack:
        for owner, name, look in places:
            stack.enter_context(_Tap(getattr(owner, name), look, listener).in_place_of(owner, name))
        yield


class _Tap:
    """It stands in for a function or an operator, and has that one's attributes."""

    def __init__(self, original: Callable[..., Any], look: Callable[..., None], listener: Listener) -> None:
        self._original, self._look, self._listener = original, look, listener

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        eager = torch.compiler.disable(self._watched) if torch.compiler.is_compiling() else self._watched
        return eager(*arguments, **keywords)

    def _watched(self, *arguments: Any, **keywords: Any) -> Any:
        number, result = self._listener.count(), self._original(*arguments, **keywords)
        self._listener.guarded(partial(self._look, self._listener, number, arguments, keywords, result))
        return result

    @contextlib.contextmanager
    def in_place_of(self, owner: Any, name: str) -> Iterator[None]:
        """TorchScript knows operators by identity, so it is told that this is the same one. Scripts then bypass it."""
        operators = torch.jit._builtins._get_builtin_table()
        operators[id(self)] = operators.get(id(self._original))
        setattr(owner, name, self)
        try:
            yield
        finally:
            setattr(owner, name, self._original)
            del operators[id(self)]


def _bound(
    fields: dict[str, Any], options: dict[str, Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> list[dict[str, Any]]:
    """The fields and the options of a call, by name, with their defaults where it gave none."""
    given = fields | options | dict(zip([*fields, *options], arguments)) | keywords
    given = {name: value.detach() if torch.is_tensor(value) else value for name, value in given.items()}
    return [{name: given[name] for name in names} for names in (fields, options)]


def _extremes(tensor: Tensor) -> tuple[float, float]:
    """In one pass. Both are NaN if any element is."""
    lowest, highest = torch.stack(torch.aminmax(tensor.detach())).tolist()
    return lowest, highest


def _is_finite(tensor: Tensor) -> bool:
    return all(map(math.isfinite, _extremes(tensor)))


def _trouble_of(loss: Tensor) -> tuple[Trouble | None, float]:
    lowest, highest = _extremes(loss)
    if not (math.isfinite(lowest) and math.isfinite(highest)):
        return Trouble.LOSS, highest if math.isfinite(lowest) else lowest
    return Trouble.NEGATIVE if lowest < 0 else None, lowest


def _look_at_rnnt(listener: Listener, number: int, arguments: Any, keywords: Any, result: Any) -> None:
    """The operator returns the gradient beside the losses."""
    gradient, (trouble, loss) = result[1], _trouble_of(result[0])
    if trouble is None and gradient is not None and not _is_finite(gradient):
        trouble = Trouble.GRADIENT
    if trouble:
        given = _bound(_RNNT, _RNNT_OPTIONS, arguments, keywords)
        listener.report(Seen(number, "rnnt", "torchaudio", "batch-first", *given), trouble, loss)


def _look_at_ctc(listener: Listener, number: int, arguments: Any, keywords: Any, result: Tensor) -> None:
    fields, options = _bound(_CTC, _CTC_OPTIONS, arguments, keywords)
    options["reduction"] = _REDUCTIONS[options["reduction"]]
    seen, (trouble, loss) = Seen(number, "ctc", "torch", "time-first", fields, options), _trouble_of(result)
    if trouble:
        listener.report(seen, trouble, loss)
        return
    lowest, _ = _extremes(fields["log_probs"])
    if math.isnan(lowest):
        listener.report(seen, Trouble.SCORES, loss)
    elif options["zero_infinity"] and _has_no_alignment(**fields, masked=lowest < -1e30):
        listener.report(seen, Trouble.HIDDEN, loss)
    if node := _ctc_node(result):
        _on_backward(node, listener, partial(listener.report, seen, Trouble.GRADIENT, loss))


def _has_no_alignment(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int, masked: bool
) -> bool:
    """For too few frames; or for -inf on every path, which only torch's own kernel can tell quickly."""
    frames, labels = (np.ravel(torch.as_tensor(each).tolist()) for each in (input_lengths, target_lengths))
    if (frames < 2 * labels - 1).any():
        rows = padded(targets, labels)
        repeats = (rows[:, 1:] == rows[:, :-1]) & (np.arange(1, rows.shape[1]) < labels[:, None])
        if (frames < labels + repeats.sum(1)).any():
            return True
    if not masked:
        return False
    losses = torch.ops.aten.ctc_loss(log_probs, targets, frames.tolist(), labels.tolist(), blank, 0)
    return bool(losses.isinf().any())


def _ctc_node(loss: Tensor) -> Any:
    """The kernel's own node, behind those that reduce the loss. The scores' gradient may also come from elsewhere."""
    node: Any = loss.grad_fn
    while node is not None and "CtcLoss" not in node.name():
        node = next((child for child, _ in node.next_functions if child is not None), None)
    return node


def _on_backward(node: Any, listener: Listener, report: Callable[[], None]) -> None:
    """A gradient that comes in infinite, as from a loss scale that is too large, is not the batch's doing."""

    def look(given: Tensor | None, incoming: Tensor | None) -> None:
        handle.remove()  # or a loss that is kept would keep its scores
        if given is not None and incoming is not None and not _is_finite(given) and _is_finite(incoming):
            report()

    handle = node.register_hook(lambda given, incoming: listener.guarded(partial(look, given[0], incoming[0])))
