"""From somebody's batch to a case. Where that would be a guess, it asks, and offers only answers that work."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import has_float_dtype
from ..core.case import Case, Field, Kind, plain_name
from ..core.operation import Operation
from ..core.saved import Saved
from .naming import check_names, entries_of, find_keys

_TELLING = "len|mask|blank"  # in the key of an entry that was surely meant for the loss


@dataclass(frozen=True)
class Batch:
    """Its entries, and which of them is which argument."""

    op: Operation
    entries: dict[str, Any]
    layout: str | None
    keys: dict[str, str]  # the entry for each argument that has one
    values: dict[str, Any]  # arguments that go before those; None asks for the default
    declared: Mapping[str, Any]  # the sizes and settings that `supports` fixes

    @staticmethod
    def of(
        op: Operation,
        saved: object,
        layout: str | None,
        keys: Mapping[str, str],
        values: dict[str, Any],
        declared: Mapping[str, Any],
    ) -> "Batch":
        check_names(op, [*keys, *values])
        entries = entries_of(op, saved)
        return Batch(op, entries, layout, find_keys(op, entries, keys, values), values, declared)

    def case(self) -> Case:
        """An argument that no entry gives takes its default, unless an entry that is left over may be it."""
        suspects = self._suspects()
        if usable := [(name, key) for name, key in suspects if replace(self, keys=self.keys | {name: key})._works()]:
            raise ValueError(self._question(usable, offer_keys=True))
        case = self._built()
        guessed = [each.name for each in self.op.case.declared() if not each.implied]
        if telling := [(name, key) for name, key in suspects if name in guessed and re.search(_TELLING, key.lower())]:
            raise ValueError(self._question(telling, offer_keys=False))
        return case

    def _built(self) -> Case:
        given = {name: self.entries[key] for name, key in self.keys.items()} | self.values
        arguments = {name: value for name, value in given.items() if value is not None}
        case = self.op.case.from_saved(Saved(arguments, self.keys, self.entries, self.layout, self.declared))
        case.assign(typed=has_float_dtype(arguments[case.declared()[0].name]))
        return case

    def _works(self) -> bool:
        try:
            self._built()
        except (ValueError, TypeError):
            return False
        return True

    def _suspects(self) -> list[tuple[str, str]]:
        """Each missing argument with each spare entry that may be it. To decline one of the lengths declines both."""
        fields = self.op.case.declared()
        missing = [each for each in fields if each.name not in (*self.keys, *self.values)]
        if any(each.kind is Kind.INTEGERS and self.values.get(each.name, ...) is None for each in fields):
            missing = [each for each in missing if each.kind is not Kind.INTEGERS]
        spare = {key: value for key, value in self.entries.items() if key not in self.keys.values()}
        return [(each.name, key) for each in missing for key, value in spare.items() if self._may_be(each, key, value)]

    def _may_be(self, field: Field, key: str, value: Any) -> bool:
        if field.variant:  # a setting counts only under one of its names, as `loss_scale` is no router's scale
            return field.kind is Kind.SCORES and has_float_dtype(value) and self._calls_for(field, key)
        if field.kind is Kind.SETTING:
            if plain_name(key) in map(plain_name, field.lookalikes):
                return hasattr(value, "__index__") and value > 0
            return len(field.name) > 1 and plain_name(field.name) in plain_name(key)
        if field.axes != (self.op.case.batch_name,):
            return False
        if hasattr(value, "shape") and len(value.shape) > 1:  # a mask, if it has only two values
            return "float" not in str(value.dtype) and len(np.unique(value.tolist())) <= 2
        return not isinstance(value, str | int | float) or "len" in key.lower()

    def _calls_for(self, tensor: Field, key: str) -> bool:
        """Whether it is declared, or else the key speaks of it in a batch that is some variant already."""
        if tensor.name in self.declared:
            return bool(self.declared[tensor.name])
        variants = {*self.keys, *self.values}.intersection(self.op.case.variant_names())
        return bool(variants) and tensor.name in plain_name(key) and not tensor.is_called(key)

    def _question(self, suspects: list[tuple[str, str]], offer_keys: bool) -> str:
        names, keys = (list(dict.fromkeys(column)) for column in zip(*suspects))
        said = f"it holds no {' or '.join(names)}"
        if offer_keys:
            said += f", unless that is {' or '.join(keys)}"
            ways = [f"say so with keys={{{name!r}: {key!r}}} or --key {name}={key}" for name, key in suspects]
        else:
            said += f", and {' and '.join(keys)} cannot be that, for it does not fit the scores and targets"
            ways = [f"give it as {name}=... or --set {name}=..." for name in names]
        if self._works():
            declined = [f"{name}=None" for name in names]
            ways.append(f"take the default with {', '.join(declined)} or --set {' --set '.join(declined)}")
        return f"{said}. You can {'; or '.join(ways)}"
