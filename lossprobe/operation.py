"""What an operation's folder supplies, and how the rest of the package finds it."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, TooLarge, dtype_name, frozen
from .verdict import Cause, Judgement

# Each folder has a frozen dataclass `Case`, with these members beside its own fields:
#   op, axes, batch_axis    class constants: the folder's name, the axes of `values`, and which one is the batch
#   values, dtype           the floating-point input
#   arguments               the kernel's arguments by name, in order, `values` first
#   sizes                   the keywords of `Operation.seeded` that give a case of this shape
#   hazard                  what a careful user would have avoided in it, or ""
#   params, recipe          its columns in a table, and the call that makes it again (or None)
#   take(samples)           a case of those samples
#   trim()                  the case without spare padding; the very same object if it has none
Case = Any
NO_FRAMES = "a sample with no frames"  # the one hazard of a case that can make a kernel leave its tensors


@dataclass(frozen=True, eq=False)
class Call:
    """A case, and what pickling or `clone` would erase, which is therefore applied last, on the device."""

    case: Case
    layout: str = "contiguous"
    weights: tuple[float, ...] | None = None  # of the losses, in backward
    label: int | None = None  # a deliberately invalid first label
    repeats: int = 1  # more than one, each on dirty memory
    dirt: int | None = None  # which kind of dirt a single call gets

    @property
    def hazard(self) -> str:
        return "an invalid label" if self.label is not None else self.case.hazard


@dataclass(frozen=True)
class Probe:
    group: str
    name: str
    make: Callable[[], Call]
    large: bool = False  # running out of time or memory on it accuses nobody
    essential: bool = True  # run even when the kernel is slow
    otherwise: Callable[[], Call] | None = None  # tried if the kernel refuses the first
    damaging: bool = False  # may corrupt the process that runs it


@dataclass(frozen=True)
class Feature:
    """Something in a call that may bring a failure on."""

    cause: Cause
    present: str
    absent: str
    remove: Callable[[Call], Call | None]  # None if the call has none; TooLarge if it would have to grow too much
    decisive: bool = True  # False if it takes a further experiment to name the cause

    def shows_in(self, call: Call) -> bool:
        try:
            return self.remove(call) is not None
        except TooLarge:
            return True

    def without(self, call: Call) -> Call | None:
        """None if there is no such experiment to run."""
        try:
            return self.remove(call)
        except TooLarge:
            return None


@dataclass(frozen=True)
class Backend:
    name: str
    kernel: Callable[..., Any] | None
    library: str = ""  # empty for a user's kernel
    device: str = ""  # the type of device it is tied to
    python: str = ""  # another environment's interpreter
    route: str = ""  # the torch kernel that must be seen to run
    obstacle: Callable[[Case], str] | None = None  # predicts why that kernel will not


@dataclass(frozen=True)
class Operation:
    name: str
    title: str
    definition: str  # why the expected value is right
    case: type[Case]
    generate: Callable[..., Case]
    distributions: tuple[str, ...]
    grid: Mapping[str, tuple[int, ...]]  # sizes that the explorer starts from; the first two are its axes
    reference: Callable[[Case], Any]
    judge: Callable[..., Judgement]  # (call, exact, result, options, unit)
    parts: tuple[str, str]
    memory: Callable[[Case], float]  # bytes to judge a typical backend
    backends: tuple[Backend, ...]
    probes: Callable[[int], Iterator[Probe]]  # from a seed
    seeded: Callable[..., tuple[Any, ...]]  # self-contained: sizes and a seed -> the arguments of a low-loss case
    smallest: Mapping[str, int]  # plain sizes for it, in the order in which axes are blamed
    fit: Callable[[dict[str, int]], dict[str, int]]  # raises the sizes that must keep up with the others
    features: tuple[Feature, ...]  # most specific first
    explanations: Mapping[Cause, Callable[..., str]]  # (lab, trial) -> the evidence, or ""
    passes: tuple[Callable[[Case], Iterator[Case]], ...]  # simpler cases, for shrinking
    assertions: Callable[..., list[str]]  # (trial, call, form) -> the end of a reproducer
    keys: Mapping[str, tuple[str, ...]]  # what people call each argument
    from_saved: Callable[..., Case]  # (arguments by name, layout) -> case
    advice: Callable[[Case], list[str]]  # what is amiss with the user's own call
    not_covered: tuple[str, ...]
    routes: Mapping[str, str] = field(default_factory=dict)  # autograd node or profiler event -> torch kernel


@cache
def operation_names() -> tuple[str, ...]:
    return tuple(sorted(path.parent.name for path in Path(__file__).parent.glob("*/reference.py")))


def operation(name: str) -> Operation:
    if name not in operation_names():
        raise ValueError(f"unknown operation {name!r}; choose from {', '.join(operation_names())}")
    return importlib.import_module(f"{__package__}.{name}")._OPERATION


def operation_of(case: Case) -> Operation:
    if not hasattr(case, "recipe"):
        raise ValueError(f"expected a Case, not {type(case).__name__}")
    return operation(case.op)


def reference(case: Case) -> Any:
    """The exact answer for a case, in float64, with its rounding budget."""
    return operation_of(case).reference(case)


def assign(case: Case, **fields: Any) -> None:
    """Set a frozen case's fields while it is being built."""
    for name, value in fields.items():
        object.__setattr__(case, name, value)


def restore(case: Case, state: dict[str, Any]) -> None:
    """A case's `__setstate__`: pickling and copying make arrays writeable."""
    assign(case, **{name: frozen(value) if isinstance(value, np.ndarray) else value for name, value in state.items()})


def with_values(case: Case, values: Array) -> Case:
    return type(case)(values, *list(case.arguments.values())[1:], dtype=case.dtype)


def cast(case: Case, dtype: Any) -> Case:
    if dtype is None or dtype_name(dtype) == case.dtype:
        return case
    params = {name: dtype_name(dtype) if name == "dtype" else value for name, value in case.params.items()}
    return type(case)(*case.arguments.values(), dtype=dtype, params=params)


def seeded_case(op: str, seed: int = 0, dtype: Any = "float32", **sizes: int) -> Case:
    """The low-loss case of these sizes, which a reproducer can remake in a few lines."""
    chosen = operation(op)
    case = chosen.case(*chosen.seeded(**sizes, seed=seed), dtype=dtype)
    assign(case, recipe=partial(seeded_case, op, seed, **sizes))
    return case


def is_seeded(case: Case) -> bool:
    return case.recipe is not None and case.recipe.func is seeded_case


def batch_size(case: Case) -> int:
    return case.values.shape[case.batch_axis]
