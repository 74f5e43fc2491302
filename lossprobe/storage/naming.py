"""Which entry of a saved batch is which argument. Where that would be a guess, it asks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..core.arrays import as_array
from ..core.case import Field
from ..core.operation import Operation

_BARE_LENGTHS = "lengths", "length", "lens"


def leaves(saved: object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The entries of a dict, list or tuple. Those of a nested dict get dotted keys."""
    if isinstance(saved, list | tuple):
        saved = dict(enumerate(saved))
    if not isinstance(saved, Mapping):
        return
    for key, value in saved.items():
        if isinstance(value, Mapping) and depth < 4:
            yield from leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def check_names(op: Operation, names: Iterable[str]) -> None:
    """Refuse a name that is none of the operation's fields."""
    known = [declared.name for declared in op.case.declared()]
    if unknown := sorted(set(names) - set(known)):
        raise ValueError(f"{op.name} has no argument {unknown[0]!r}; it has {', '.join(known)}")


def find_arguments(op: Operation, saved: object, keys: Mapping[str, str], values: dict[str, Any]) -> dict[str, Any]:
    """The operation's arguments by name, leaving out those that are to take their default.

    keys: the file's name for an argument. values: arguments that go before the file's; None asks for the default.
    """
    check_names(op, [*keys, *values])
    fields = op.case.declared()
    entries = dict(leaves(saved if isinstance(saved, Mapping) else _by_position(fields, saved)))
    found = {}
    for declared in fields:
        if key := _key_of(declared, entries, keys, values):
            found[declared.name] = key
    missing = [declared.name for declared in fields if declared.name not in (*found, *values)]
    unknown = [key for key in entries if key not in found.values()]

    lengths = [name for name in missing if name.endswith("lengths")]
    bare = [key for key in unknown if _plain(key) in _BARE_LENGTHS]
    if len(lengths) == len(bare) == 1:
        found[lengths[0]] = bare[0]
        missing.remove(lengths[0])
        unknown.remove(bare[0])

    arguments = {name: entries[key] for name, key in found.items()} | values
    if (scores := arguments.get(fields[0].name)) is not None:
        for name in missing:
            if suspects := [key for key in unknown if _may_hold(name, key, entries[key], scores, len(fields[0].axes))]:
                raise ValueError(
                    f"it holds no {name}, unless that is {' or '.join(suspects)}. Name the key with keys= or "
                    f"--key {name}=KEY, or take the default with {name}=None or --set {name}=None"
                )
    return {name: value for name, value in arguments.items() if value is not None}


def _plain(key: str) -> str:
    return re.sub(r"[^a-z0-9]", "", key.rpartition(".")[2].lower())


def _by_position(fields: tuple[Field, ...], saved: object) -> dict[str, object]:
    names = [declared.name for declared in fields if not declared.variant]
    items = saved if isinstance(saved, list | tuple) else [saved]
    if len(items) > len(names):
        raise ValueError(f"it holds {len(items)} items, expected at most ({', '.join(names)})")
    return dict(zip(names, items))


def _key_of(declared: Field, entries: dict[str, Any], keys: Mapping[str, str], values: dict[str, Any]) -> str | None:
    """The key that the user chose, or else the field's own name, or else one of its aliases."""
    name = declared.name
    if name in keys:
        if keys[name] not in entries:
            raise ValueError(f"it has no key {keys[name]!r}; its keys are {', '.join(entries)}")
        return keys[name]
    if name in values:
        return None
    aliases = set(map(_plain, declared.aliases))
    matches = [key for key in entries if _plain(key) == _plain(name)]
    matches = matches or [key for key in entries if _plain(key) in aliases and key not in keys.values()]
    if len(matches) > 1:
        raise ValueError(f"{' and '.join(matches)} could each be {name}; choose with keys= or --key {name}=KEY")
    return matches[0] if matches else None


def _shape(name: str, value: Any) -> tuple[int, ...]:
    """A tensor's own, since `as_array` would copy a bfloat16 one."""
    return tuple(value.shape) if hasattr(value, "detach") else as_array(name, value)[0].shape


def _may_hold(name: str, key: str, value: object, scores: object, axes: int) -> bool:
    """Whether an entry that no argument took may be, or be a mask for, one that would otherwise be inferred."""
    if not name.endswith("lengths"):
        return len(name) > 1 and _plain(name) in _plain(key)
    try:
        shape = _shape(key, value)
    except ValueError:
        return str(getattr(value, "dtype", "")) == "bool"
    outer = _shape("the scores", scores)
    batches = outer[:2] if len(outer) == axes else (1, *outer[:1])
    return len(shape) <= 3 and any(size in batches for size in shape[:2] or (1,))
