"""How one kernel wants to be called, as plain data that a child can act on and a reproducer can spell out."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .kernel import Kernel
from .translations import by_position, with_outputs


def called(function: Kernel, /, *arguments: Any, **keywords: Any) -> Any:
    """What a function returns. Where a reproducer is written, the text of the call takes the place of this."""
    return function(*arguments, **keywords)


@dataclass(frozen=True)
class Step:
    """One argument, put into the form that the kernel takes."""

    function: Kernel
    reads: tuple[str, ...]  # the fields that it is given. Its result takes the place of the first
    back: Kernel | None = None  # for a gradient that the kernel returns: (that gradient, *reads) -> ours
    unless: str = ""  # a variant that, once set, says that the argument has that form already
    swaps_axes: bool = False  # the first two


@dataclass(frozen=True)
class Returns:
    """Some things that a kernel may return, from which the operation's outputs can be had."""

    names: tuple[str, ...]
    function: Kernel | None = None  # of those tensors and `reads`; None if they are the outputs
    reads: tuple[str, ...] = ()


@dataclass(frozen=True)
class Buffer:
    """An output parameter: a tensor that the caller allocates, and the kernel fills."""

    name: str
    function: Kernel  # allocates it, from `reads` and for integers their dtype
    reads: tuple[str, ...]
    named: str  # a pattern for the names of the parameters that take it, without capitals and underscores
    holds_integers: bool = False
    is_output: bool = True  # and not only room to work in

    def is_called(self, name: str) -> bool:
        """Whether a parameter of this name usually takes it."""
        return bool(re.search(self.named, name.lower().replace("_", "")))


@dataclass(frozen=True)
class Signature:
    """Its arguments, their forms and types, and what it returns."""

    arguments: tuple[str, ...]  # the fields and buffers that the kernel gets, in its order
    by_name: Mapping[str, str] = field(default_factory=dict)  # those that go as keywords, with its names for them
    variants: Mapping[str, str] = field(default_factory=dict)  # its names for those that it calls otherwise
    unset: Mapping[str, Any] = field(default_factory=dict)  # the default of each variant among `arguments`
    choices: Mapping[str, str] = field(default_factory=dict)  # as in {"layout": "batch-first"}
    steps: tuple[Step, ...] = ()  # that those choices take
    after: tuple[Kernel, ...] = ()  # that those choices apply to what it returns
    is_autograd_apply: bool = False  # so that it takes no keywords, although its parameters have names
    integers: Mapping[str, str] = field(default_factory=dict)  # the dtype of each integer tensor
    returns: tuple[str | None, ...] = ()  # what each returned item is; empty if that is as documented
    reader: Returns | None = None  # of those items
    buffers: tuple[Buffer, ...] = ()  # those among `arguments`, in the order of the operation's outputs

    @property
    def fields(self) -> set[str]:
        """The names of all that the kernel is told, be it only by the shape of a buffer."""
        return set(self.arguments).union(*(each.reads for each in self.buffers))

    @property
    def positional(self) -> list[str]:
        return [name for name in self.arguments if name not in self.by_name]

    @property
    def integer_words(self) -> str:
        """As in "int32 integers"."""
        return f"{' and '.join(dict.fromkeys(self.integers.values()))} integers"

    @property
    def picks(self) -> list[int]:
        """The positions of the returned items that count."""
        return [self.returns.index(name) for name in self.reader.names] if self.reader else []

    def keyword(self, variant: str) -> str:
        return self.variants.get(variant, variant)

    def for_variants(self, variants: Container[str]) -> Signature:
        """Without the steps that these make needless."""
        return replace(self, steps=tuple(step for step in self.steps if step.unless not in variants))

    def translated(self, inputs: Mapping[str, Any], apply: Kernel = called) -> dict[str, Any]:
        """The inputs, by field, as the kernel takes them."""
        passed = {**inputs, **{name: value for name, value in self.unset.items() if name not in inputs}}
        for step in self.steps:
            passed[step.reads[0]] = apply(step.function, *(passed[name] for name in step.reads))
        for buffer in self.buffers:
            dtype = [self.integers[buffer.name]] if buffer.holds_integers else []
            passed[buffer.name] = apply(buffer.function, *(inputs[name] for name in buffer.reads), *dtype)
        return passed

    def call(
        self, kernel: Kernel, passed: Mapping[str, Any], keywords: Mapping[str, object], apply: Kernel = called
    ) -> Any:
        """What the kernel returns for translated inputs, or what it wrote into its buffers."""
        arguments = [passed[name] for name in self.positional]
        named = {theirs: passed[ours] for ours, theirs in self.by_name.items()}
        if self.is_autograd_apply and (named or keywords):
            kernel = apply(by_position, kernel)
        if places := [self.positional.index(each.name) for each in self.buffers if each.is_output]:
            return apply(with_outputs, kernel, places, *arguments, **named, **keywords)
        returned = kernel(*arguments, **named, **keywords)
        for function in self.after:
            returned = apply(function, returned)
        return returned

    def picked(self, returned: Any) -> Any:
        """Only the items that count, in our order. If some are missing, all that there are."""
        items = items_of(returned)
        if self.reader is None or max(self.picks) >= len(items):
            return returned
        chosen = tuple(items[position] for position in self.picks)
        return chosen if len(chosen) > 1 else chosen[0]

    @property
    def converts_outputs(self) -> bool:
        return bool(self.reader and self.reader.function) or any(step.back for step in self.steps)

    def restored(self, outputs: list[Any], inputs: Mapping[str, Any], apply: Kernel = called) -> Any:
        """The tensors that the kernel returned, as the documented signature has them. The second may be a gradient."""
        if self.reader and self.reader.function:
            return apply(self.reader.function, *outputs, *(inputs[name] for name in self.reader.reads))
        for step in reversed(self.steps):
            if step.back and len(outputs) == 2:
                outputs = [outputs[0], apply(step.back, outputs[1], *(inputs[name] for name in step.reads))]
        return outputs


def items_of(returned: Any) -> list[Any]:
    """The things that a kernel returned: one, or those of a tuple, a list or a dict."""
    if isinstance(returned, Mapping):
        return list(returned.values())
    return list(returned) if isinstance(returned, (tuple, list)) else [returned]


@dataclass(frozen=True)
class Adapted:
    """A kernel whose signature the user has stated. Called directly, it has the documented one."""

    kernel: Kernel
    op: str
    keywords: Mapping[str, Any]  # those of `adapt` that were given
    documented: tuple[str, ...] = field(repr=False)  # the arguments of the documented signature
    signature: Signature = field(repr=False)

    def __call__(self, *arguments: Any, **options: Any) -> object:
        import torch

        inputs = {name: options.pop(name) for name in self.documented if name in options}
        inputs.update(zip(self.documented, arguments))
        if "integers" in self.keywords:
            for name in inputs.keys() & self.signature.integers.keys():
                inputs[name] = inputs[name].to(getattr(torch, self.signature.integers[name]))
        signature = self.signature.for_variants(options)
        inputs.update({name: options.pop(name) for name in signature.unset if name in options})
        keywords = {signature.keyword(name): value for name, value in options.items()}
        returned = signature.picked(signature.call(self.kernel, signature.translated(inputs), keywords))
        if not (isinstance(returned, (tuple, list)) and signature.converts_outputs):
            return returned
        return tuple(signature.restored(list(map(torch.as_tensor, returned)), inputs))
