"""From somebody's batch to a case. Where that would be a guess, it asks, and offers only answers that work."""

import math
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

_TELLING = "len|mask|paddings|boundary|blank"  # in the key of an entry that was surely meant for the loss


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
        case, fields = self._built(), {each.name: each for each in self.op.case.declared()}
        if telling := [(name, key) for name, key in suspects if self._is_telling(fields[name], key)]:
            raise ValueError(self._question(telling, offer_keys=False))
        for name in self._missing():
            if fields[name].kind is Kind.SCORES and self.declared.get(name):
                raise ValueError(f"`supports` needs a {name} ({name}=...), but {self._saved().lacking(name)}")
        return case

    def _saved(self) -> Saved:
        """A setting that the batch lacks is as `supports` fixes it. The check adds the variants that it fixes."""
        given = {name: self.entries[key] for name, key in self.keys.items()} | self.values
        arguments = {name: self.declared[name] for name in self._settings() if name in self.declared}
        arguments |= {name: value for name, value in given.items() if value is not None}
        return Saved(arguments, self.keys, self.entries, self.layout)

    def _built(self) -> Case:
        saved = self._saved()
        case = self.op.case.from_saved(saved)
        assumed = tuple(name for name in self._settings() if name not in saved.arguments)
        unread = tuple(key for key in self.entries if key not in self.keys.values())
        case.assign(
            typed=has_float_dtype(saved.arguments[case.declared()[0].name]),
            given=replace(case.given, assumed=assumed, unread=unread),
        )
        return case

    def _settings(self) -> list[str]:
        """Those that every kernel has, such as the blank."""
        return [each.name for each in self.op.case.declared() if each.kind is Kind.SETTING and not each.variant]

    def _missing(self) -> list[str]:
        return [each.name for each in self.op.case.declared() if each.name not in (*self.keys, *self.values)]

    def _works(self) -> bool:
        try:
            self._built()
        except (ValueError, TypeError):
            return False
        return True

    def _suspects(self) -> list[tuple[str, str]]:
        """Each missing argument with each spare entry that may be it. To decline one of the lengths declines both."""
        fields = self.op.case.declared()
        missing = [each for each in fields if each.name in self._missing()]
        if any(each.kind is Kind.INTEGERS and self.values.get(each.name, ...) is None for each in fields):
            missing = [each for each in missing if each.kind is not Kind.INTEGERS]
        spare = {key: value for key, value in self.entries.items() if key not in self.keys.values()}
        return [(each.name, key) for each in missing for key, value in spare.items() if self._may_be(each, key, value)]

    def _may_be(self, field: Field, key: str, value: Any) -> bool:
        """By its key, and by what it holds. Any spare flag may be the flag that is missing."""
        if field.kind is Kind.SCORES:
            is_vector = has_float_dtype(value) or isinstance(value, list | tuple)
            return field.variant and is_vector and bool(self.declared.get(field.name, _resembles(field, key)))
        if field.kind is Kind.SETTING:
            single = value.item() if math.prod(getattr(value, "shape", (0,))) == 1 else value
            if not isinstance(single, int | float | str) or single == field.default:
                return False
            if isinstance(single, bool):
                is_open = field.convert is bool and not field.variant and field.name not in self.declared
                is_open &= not any(each.is_called(key) for each in self.op.case.declared())
                return is_open or (_resembles(field, key) and single != (field.default is True))
            is_off = (single == 0 and field.variant) or (
                field.convert is not bool and not isinstance(single, str) and single < 0
            )
            return _resembles(field, key) and not (is_off and not re.search(_TELLING, key.lower()))
        if field.axes != (self.op.case.batch_name,):
            return False
        if hasattr(value, "shape") and len(value.shape) > 1:  # a mask has only two values
            if "float" in str(value.dtype):
                return bool(((value == 0) | (value == 1)).all())
            return len(np.unique(value.tolist())) <= 2 or bool(re.search(_TELLING, key.lower()))
        return not isinstance(value, str | int | float) or "len" in key.lower()

    def _is_telling(self, field: Field, key: str) -> bool:
        """Whether an entry that does not fit as this argument must still be asked about."""
        if field.variant:
            return field.kind is Kind.SETTING and isinstance(self.entries[key], bool | np.bool_ | str)
        return not field.implied and bool(re.search(_TELLING, key.lower()))

    def _question(self, suspects: list[tuple[str, str]], offer_keys: bool) -> str:
        names, keys = (list(dict.fromkeys(column)) for column in zip(*suspects))
        said = f"it holds no {' or '.join(names)}"
        if offer_keys:
            said += f", unless that is {' or '.join(keys)}"
            ways = [f"say so with keys={{{name!r}: {key!r}}} or --key {name}={key}" for name, key in suspects]
        else:
            said += f", and {' and '.join(keys)} cannot be that, for it does not fit"
            ways = [f"give it as {name}=... or --set {name}=..." for name in names]
        if self._works():
            declined = [f"{name}=None" for name in names]
            ways.append(f"take the default with {', '.join(declined)} or --set {' --set '.join(declined)}")
        return f"{said}. You can {'; or '.join(ways)}"


def _resembles(field: Field, key: str) -> bool:
    """The key of a nested entry counts in full, so that `scaler.scale` is known for a loss scale."""
    names = plain_name(key.replace(".", "")), plain_name(key)
    return bool(field.resembles and re.search(field.resembles, names[field.name not in field.vague]))
