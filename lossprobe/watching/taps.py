"""Seeing every call of torch's CTC loss and torchaudio's RNN-T loss.

Each tap replaces the one attribute that all of a library's wrappers look up at every call, so it sees functions that
were imported before it, and modules. It hands on the arguments and the result themselves, and adds nothing to a graph.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

WATCHED = "torch's ctc_loss and CTCLoss, and torchaudio's rnnt_loss and RNNTLoss"
_CTC = {"log_probs": None, "targets": None, "input_lengths": None, "target_lengths": None, "blank": 0}
_CTC_OPTIONS = {"reduction": 1, "zero_infinity": False}
_RNNT = {"logits": None, "targets": None, "logit_lengths": None, "target_lengths": None, "blank": 0}
_RNNT_OPTIONS = {"clamp": -1, "fused_log_softmax": True}
_REDUCTIONS = "none", "mean", "sum"


@dataclass(frozen=True)
class Seen:
    """One call, with exactly what it got."""

    number: int
    op: str
    library: str
    layout: str
    arguments: dict[str, Any]
    options: dict[str, Any]
    loss: torch.Tensor
    node: str = ""  # the name of the kernel's autograd node, if a CTC loss has a graph

    @property
    def device(self) -> torch.device:
        return next(iter(self.arguments.values())).device


Reader = Callable[[int, tuple[Any, ...], dict[str, Any], Any], Seen]  # of a call's number, arguments and result
Listener = Callable[[Reader, tuple[Any, ...], dict[str, Any], Any], None]


@contextlib.contextmanager
def tapped(listener: Listener) -> Iterator[None]:
    """torchaudio's operator is `rnnt_loss_forward` from 2.9 on, and `rnnt_loss` before."""
    places: list[tuple[Any, str, Reader]] = [(torch, "ctc_loss", _read_ctc)]
    with contextlib.suppress(Exception):  # without torchaudio there are no such calls
        import torchaudio  # noqa: F401

        name = "rnnt_loss_forward" if hasattr(torch.ops.torchaudio, "rnnt_loss_forward") else "rnnt_loss"
        places += [(torch.ops.torchaudio, name, _read_rnnt)] if hasattr(torch.ops.torchaudio, name) else []
    with contextlib.ExitStack() as stack:
        for owner, name, reader in places:
            stack.enter_context(_Tap(getattr(owner, name), partial(listener, reader)).in_place_of(owner, name))
        yield


class _Tap:
    """It stands in for a function or an operator, and has that one's attributes."""

    def __init__(self, original: Callable[..., Any], after: Callable[..., None]) -> None:
        self._original, self._after = original, after

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        eager = torch.compiler.disable(self._watched) if torch.compiler.is_compiling() else self._watched
        return eager(*arguments, **keywords)

    def _watched(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._original(*arguments, **keywords)
        self._after(arguments, keywords, result)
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
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields and the options of a call, by name, with their defaults where it gave none."""
    given = fields | options | dict(zip([*fields, *options], arguments)) | keywords
    given = {name: value.detach() if torch.is_tensor(value) else value for name, value in given.items()}
    return {name: given[name] for name in fields}, {name: given[name] for name in options}


def _read_rnnt(number: int, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Seen:
    fields, options = _bound(_RNNT, _RNNT_OPTIONS, arguments, keywords)
    return Seen(number, "rnnt", "torchaudio", "batch-first", fields, options, result[0].detach())


def _read_ctc(number: int, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Seen:
    fields, options = _bound(_CTC, _CTC_OPTIONS, arguments, keywords)
    options["reduction"] = _REDUCTIONS[options["reduction"]]
    node = ctc_node(result)
    return Seen(number, "ctc", "torch", "time-first", fields, options, result.detach(), node.name() if node else "")


def ctc_node(loss: torch.Tensor) -> Any:
    """The kernel's own autograd node, behind those that reduce the loss. None if the loss has no graph."""
    node: Any = loss.grad_fn
    while node is not None and "CtcLoss" not in node.name():
        node = next((child for child, _ in node.next_functions if child is not None), None)
    return node


def ctc_node_name(seen: Seen) -> str:
    """A call that left no graph is made again with one, which does not change torch's choice of kernel."""
    if seen.node:
        return seen.node
    with torch.inference_mode(False), torch.enable_grad():
        log_probs, *others, blank = (
            each.clone() if torch.is_tensor(each) else each for each in seen.arguments.values()
        )
        untapped: Any = torch._C._VariableFunctions.ctc_loss
        return ctc_node(untapped(log_probs.requires_grad_(), *others, blank)).name()
