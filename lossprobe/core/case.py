"""The input of a kernel. An operation declares its fields, and the rest follows from that.

Taking samples, casting, saving, loading, moving to a device and writing a reproducer all read the declarations.
"""

import copy
import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, replace
from enum import Enum, auto
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from . import arrays
from .arrays import Array

if TYPE_CHECKING:
    from .operation import Operation
    from .saved import Saved

Sizes = dict[str, int]


class Kind(Enum):
    """What a field holds."""

    SCORES = auto()  # a floating-point tensor
    INTEGERS = auto()  # an int32 tensor
    SETTING = auto()  # a Python number, flag or word


@dataclass(frozen=True)
class Field:
    """One argument of a kernel. A variant has a plain default, and reaches the kernel as a keyword only when set."""

    kind: Kind
    axes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # what people call it in the batches that they save
    variant: bool = False
    convert: Callable[[Any], Any] = bool  # of a setting; of a variant tensor, a domain says only whether there is one
    default: object = field(default_factory=lambda: MISSING)
    name: str = ""
    among: tuple[str, ...] = ()  # the words that a setting can be
    spellings: Mapping[str, object] = field(default_factory=dict, hash=False)  # words for some of its values
    last_resorts: tuple[str, ...] = ()  # entries of a saved batch that give it, if nothing else does
    resembles: str = ""  # a pattern for the plain names of entries that may or may not be it
    implied: bool = False  # other fields show it, so that its default is no guess
    vague: tuple[str, ...] = ()  # its names that inside a nested dict mean something else, as `scaler.scale` does
    optional: bool = False  # a kernel may have no such setting at all, for which a domain has the value None
    overwritable: bool = False  # kernels save memory by writing over this tensor, so that is a convention

    @property
    def is_setting(self) -> bool:
        """Whether a domain can name it."""
        return self.kind is Kind.SETTING or self.variant

    def is_called(self, name: str) -> bool:
        """Whether a key or a parameter of this name usually holds it."""
        return plain_name(name) in map(plain_name, (self.name, *self.aliases))

    def is_vague(self, name: str) -> bool:
        """Whether this name for it may mean something else."""
        return plain_name(name) in map(plain_name, self.vague)

    def is_set_by(self, given: Any) -> bool:
        """A variant stays plain for the 0 that libraries turn it off with, and for a flag that only shares its name."""
        if not self.variant or isinstance(self.default, bool):
            return True
        value = given.item() if getattr(given, "shape", None) == () else given
        return not (isinstance(value, int | float) and (value == 0 or value is True))

    def read(self, given: Any) -> Any:
        """The value of a setting."""
        if isinstance(given, str):
            given = self.spellings.get(given, given)
        if given is None and self.optional:
            return None
        if given is None and self.variant:
            return self.default if self.kind is Kind.SETTING else False
        if self.convert is int:
            return arrays.integer(self.name, given)
        if self.convert is bool and (np.ndim(given) or given not in (True, False)):
            raise ValueError(f"{self.name} must be True or False, not {given!r}")
        if self.among and str(given) not in self.among:
            raise ValueError(f"{self.name} must be one of {', '.join(self.among)}, not {given!r}")
        try:
            return self.convert(given)
        except ValueError as error:
            raise ValueError(f"{self.name} {error}") from None


def number(given: Any) -> float:
    """The `convert` of a setting that is any finite number."""
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if isinstance(given, bool) or not math.isfinite(value):
        raise ValueError(f"must be a finite number, not {given!r}")
    return value


@cache
def plain_name(key: str) -> str:
    """Its last part, without letter case and punctuation."""
    return re.sub(r"[^a-z0-9]", "", key.rpartition(".")[2].lower())


def _declare(declared: Field) -> Any:
    return field(default=declared.default, kw_only=declared.variant, metadata={"declared": declared})


def scores(*axes: str, variant: bool = False, **naming: Any) -> Any:
    """Declare a floating-point tensor. The first one is a case's `values`; any other keeps its own dtype."""
    return _declare(Field(Kind.SCORES, axes, variant=variant, default=None if variant else MISSING, **naming))


def integers(*axes: str, **naming: Any) -> Any:
    """Declare a tensor of whole numbers. The keywords are those of `Field`."""
    return _declare(Field(Kind.INTEGERS, axes, **naming))


def setting(convert: Callable[[Any], Any], default: object = MISSING, **more: Any) -> Any:
    """Declare an int, a bool, a str or a `number`. The keywords are those of `Field`."""
    return _declare(Field(Kind.SETTING, convert=convert, default=default, **more))


class Params(Mapping[str, Any]):
    """A read-only mapping that can be pickled."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True)
class GivenForm:
    """The form in which the user gave a batch, which the arrays of a case do not show. A generated case has none."""

    integers: Mapping[str, str] = field(default_factory=dict)  # the dtype of each integer tensor that had one
    choices: Mapping[str, str] = field(default_factory=dict)  # as `adapt` words them: {"targets": "concatenated"}
    strides: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of each view, followed by its offset
    assumed: tuple[str, ...] = ()  # the settings that its file lacked
    unread: tuple[str, ...] = ()  # the keys of its file that are no argument
    private: bool = False  # it is the user's data or was made from that, so it stays out of what is shared


@dataclass(frozen=True, eq=False)
class Case:
    """A frozen, validated copy of a kernel's arguments. Each operation subclasses it and declares those, in order."""

    _: KW_ONLY
    dtype: str = ""  # of `values`
    params: Mapping[str, Any] = field(default_factory=dict)  # columns of a table
    dtypes: Mapping[str, str] = field(init=False, repr=False)  # of every tensor
    typed: bool = field(init=False, repr=False)  # False for plain lists, which are float64 only for want of a dtype
    given: GivenForm = field(default=GivenForm(), init=False, repr=False)
    recipe: partial[Self] | None = field(default=None, init=False, repr=False)  # the generator's call that made it
    plain_seed: int | None = field(default=None, init=False, repr=False)  # if `Checks.plain` remakes it

    operation: ClassVar["Operation"]
    batch_name: ClassVar[str] = "batch"  # the axis of independent samples
    label_field: ClassVar[str] = ""  # the field that an invalid label can be put into

    def __post_init__(self) -> None:
        main, *others = self.declared()
        self.assign(given=self.given_form())
        typed = bool(self.dtype) or arrays.has_float_dtype(self.values)
        values, dtype = arrays.floats(main.name, self.values, main.axes, self.dtype)
        dtypes = {main.name: dtype}
        self.assign(**{main.name: values}, dtype=dtype, typed=typed, params=Params(self.params))
        for declared in others:
            given = getattr(self, declared.name)
            if declared.kind is Kind.SETTING:
                self.assign(**{declared.name: declared.read(given)})
            elif given is not None or not declared.variant:
                array, dtypes[declared.name] = self.read_tensor(declared, given)
                self.assign(**{declared.name: array})
        self.assign(dtypes=Params(dtypes))

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():  # pickling and copying make arrays writeable
            self.assign(**{name: arrays.frozen(value) if isinstance(value, np.ndarray) else value})

    def assign(self, **fields: object) -> None:
        """Set fields of a case that is still being built."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def given_form(self) -> GivenForm:
        """From the fields as they were given."""
        names = [declared.name for declared in self.declared() if declared.kind is Kind.INTEGERS]
        given = {declared.name: getattr(self, declared.name) for declared in self.declared()}
        return GivenForm(
            integers={name: dtype for name in names if (dtype := arrays.integer_dtype(given[name]))},
            strides={name: strides for name in given if (strides := arrays.strides_of(given[name]))},
        )

    def read_tensor(self, declared: Field, given: object) -> tuple[Array, str]:
        """A read-only copy of one tensor, and its dtype. An axis that `values` has too must be as long as there."""
        if declared.kind is Kind.SCORES:
            array, dtype = arrays.floats(declared.name, given, declared.axes, None)
        else:
            array, dtype = arrays.frozen(np.atleast_1d(arrays.integers(declared.name, given))), "int32"
        found = f"{declared.name} has shape {list(array.shape)}"
        if array.ndim != len(declared.axes):
            raise ValueError(f"{found}, but its axes are {', '.join(declared.axes)}")
        known = dict(zip(self.axes, self.values.shape))
        for axis, size in zip(declared.axes, array.shape):
            if known.get(axis, size) != size:
                count = f"the batch has {known[axis]} samples" if axis == "batch" else f"there are {known[axis]} {axis}"
                raise ValueError(f"{found}, but {count} (axes: {', '.join(self.axes)})")
        return array, dtype

    @classmethod
    @cache
    def declared(cls) -> tuple[Field, ...]:
        """The kernel's arguments, in order."""
        fields = [each for each in dataclasses.fields(cls) if "declared" in each.metadata]
        return tuple(replace(each.metadata["declared"], name=each.name) for each in fields)

    @classmethod
    def variant_names(cls) -> list[str]:
        """Of all its variant fields, in order."""
        return [each.name for each in cls.declared() if each.variant]

    @classmethod
    def from_saved(cls, saved: "Saved") -> Self:
        """A case of what somebody saved."""
        return cls(**saved.arguments)

    @property
    def op(self) -> str:
        return self.operation.name

    @property
    def values(self) -> Array:
        """The main floating-point input, which a gradient is taken with respect to."""
        return getattr(self, self.declared()[0].name)

    @property
    def axes(self) -> tuple[str, ...]:
        return self.declared()[0].axes

    @property
    def batch_axis(self) -> int:
        return self.axes.index(self.batch_name)

    @property
    def batch_size(self) -> int:
        return self.values.shape[self.batch_axis]

    @property
    def arguments(self) -> dict[str, Any]:
        """What the kernel gets by position."""
        return {each.name: getattr(self, each.name) for each in self.declared() if not each.variant}

    @property
    def variants(self) -> dict[str, Any]:
        """What the kernel gets by keyword: the variant fields that are set."""
        given = [(each, getattr(self, each.name)) for each in self.declared() if each.variant]
        return {each.name: value for each, value in given if each.name in self.dtypes or value != each.default}

    @property
    def sizes(self) -> Sizes:
        """The sizes at which a kernel may break, with the batch first."""
        return dict(zip(self.axes, self.values.shape))

    @property
    def settings(self) -> dict[str, Any]:
        """All of them, whether or not they are at their default; and of a variant tensor, whether there is one."""
        return {
            each.name: getattr(self, each.name) if each.kind is Kind.SETTING else each.name in self.dtypes
            for each in self.declared()
            if each.is_setting
        }

    @property
    def variant_settings(self) -> dict[str, Any]:
        """The `variants`, as a domain names them."""
        return {name: value for name, value in self.settings.items() if name in self.variants}

    @property
    def sizes_and_settings(self) -> dict[str, Any]:
        """All that a domain can name."""
        return self.sizes | self.settings

    def keeps_to(self, name: str, values: Sequence[Any]) -> bool:
        """Whether a size or a setting is one of these."""
        return self.sizes_and_settings[name] in values

    @property
    def strides(self) -> dict[str, Sequence[int]]:
        """The user's strides and offset, for each tensor that they still fit."""
        held = {name: each for name, each in self.given.strides.items() if name in self.dtypes}
        return {name: each for name, each in held.items() if arrays.fits_strides(getattr(self, name), each[:-1])}

    @property
    def assumption(self) -> str:
        """What its file lacked, in a clause; or ""."""
        assumed = [f"{name} = {getattr(self, name)}" for name in self.given.assumed]
        return f"{' and '.join(assumed)} was assumed, since the batch did not say" if assumed else ""

    @property
    def ragged(self) -> bool:
        """Whether the samples differ in length."""
        return False

    @property
    def has_first_label(self) -> bool:
        """Whether there is a first label in `label_field`, for an invalid one to replace."""
        return False

    @property
    def memory(self) -> float:
        """About how many bytes it takes to judge a typical backend on this case."""
        return 48.0 * self.values.size

    @property
    def hazard(self) -> str:
        """What it holds that the operation's standard kernel gets wrong too, in words; or "" if nothing."""
        return ""

    @property
    def may_damage(self) -> bool:
        """Whether kernels are known to reach outside their memory on such input."""
        return False

    def arguments_with_label(self, label: int) -> dict[str, Any]:
        """Its `arguments` with another first label, which may be one that no case can hold."""
        labels = np.array(self.arguments[self.label_field])
        labels.flat[0] = label
        return self.arguments | {self.label_field: labels}

    def require_memory(self) -> None:
        """Raise `TooLarge` if this machine cannot judge the case."""
        arrays.require_memory(self.memory, f"judging a case of shape {list(self.values.shape)}")

    def changed(self, **fields: Any) -> Self:
        """Another case, in the same dtypes. It has no `params`, since those describe this one."""
        _, *others = self.dtypes.items()
        kept = {name: dtype for name, dtype in others if fields.get(name, ...) is not None}
        for name in kept.keys() & fields.keys():
            if "float" in kept[name]:
                fields[name] = arrays.rounded(arrays.as_array(name, fields[name])[0], kept[name])
        other = replace(self, **{"params": {}, **fields})
        other.assign(dtypes=Params({**other.dtypes, **kept}), typed=self.typed, given=self.given)
        return other

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """The like case for these `settings`. Only an operation's own class can make a tensor that they call for."""
        plain = [each.name for each in self.declared() if each.kind is Kind.SETTING]
        dropped = {name: None for name, wanted in settings.items() if name not in plain and not wanted}
        return self.changed(**{name: settings[name] for name in plain if name in settings}, **dropped)

    def given_as(self, form: GivenForm) -> Self:
        """The same case, as if the user had given it in this form."""
        other = copy.copy(self)
        vars(other).pop("hazard", None)  # which is cached, and depends on what the scores are meant as
        other.assign(given=form)
        return other

    def contiguous(self) -> Self:
        """The same case without the user's strides."""
        return self.given_as(replace(self.given, strides={}))

    def without_integer_types(self) -> Self:
        """The same case, to be passed in whichever integer types a kernel's signature has."""
        return self.given_as(replace(self.given, integers={}))

    def with_values(self, values: Array) -> Self:
        """The same case with other `values`, rounded to its dtype."""
        return self.changed(**{self.declared()[0].name: values})

    def cast(self, dtype: object) -> Self:
        """The same case with `values` rounded to `dtype`; the very same object if that is None or its own."""
        name = arrays.dtype_name(dtype or self.dtype)
        if not dtype or (name == self.dtype and self.typed):
            return self
        params = {**self.params, "dtype": name} if "dtype" in self.params else self.params
        other = self.changed(dtype=name, params=params)
        other.assign(plain_seed=self.plain_seed, typed=True)
        return other

    def take(self, samples: Iterable[int]) -> Self:
        """A case of these samples, in this order."""
        chosen = list(samples)
        batched = [each for each in self.declared() if self.batch_name in each.axes and each.name in self.dtypes]
        taken = {each.name: getattr(self, each.name).take(chosen, each.axes.index(self.batch_name)) for each in batched}
        return self.changed(**taken)

    def for_kernel(self, choices: Mapping[str, str]) -> tuple[Self, str]:
        """The user's case as a kernel with these choices of signature needs it, and a sentence if that is a change."""
        return self, ""

    def as_logits(self) -> Self:
        """The same problem in scores that only a softmax normalises; the very same object if they are such already."""
        return self

    def trim(self) -> Self:
        """The case without the padding that no sample needs; the very same object if it has none."""
        return self


def reaches(sizes: Sizes, least: Sizes) -> bool:
    """Whether `sizes` is at least as large on every axis."""
    return all(sizes[axis] >= size for axis, size in least.items())


def require_case(thing: object) -> Case:
    """`thing` itself, or an error that says what was given in place of a case."""
    if not isinstance(thing, Case):
        raise ValueError(f"expected a Case, not {type(thing).__name__}")
    return thing
