"""Which entry of a saved batch is which argument, going by their names."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..core.case import Field, Kind, plain_name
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
        elif value is not None:
            yield f"{prefix}{key}", value


def entries_of(op: Operation, saved: object) -> dict[str, Any]:
    """By key. The items of a tuple get the names of the arguments, in order."""
    if isinstance(saved, Mapping):
        return dict(leaves(saved))
    fields = [declared for declared in op.case.declared() if not declared.variant]
    names = [declared.name for declared in fields]
    items = saved if isinstance(saved, list | tuple) else [saved]
    if len(items) > len(names):
        raise ValueError(f"it holds {len(items)} items, expected at most ({', '.join(names)})")
    for declared, item in zip(fields, items):
        if declared.kind is Kind.SETTING and math.prod(getattr(item, "shape", ())) > 1:
            raise ValueError(f"a tuple is read as ({', '.join(names)}), but {declared.name} is no tensor; use a dict")
    return dict(leaves(dict(zip(names, items))))


def check_names(op: Operation, names: Iterable[str]) -> None:
    """Refuse a name that is none of the operation's fields."""
    known = [declared.name for declared in op.case.declared()]
    if unknown := sorted(set(names) - set(known)):
        raise ValueError(f"{op.name} has no argument {unknown[0]!r}; it has {', '.join(known)}")


def find_keys(
    op: Operation, entries: dict[str, Any], chosen: Mapping[str, str], given: Iterable[str]
) -> dict[str, str]:
    """The key of each argument that has one: the user's choice, its name, an alias, or else a last resort.

    given: arguments that the user has supplied, and that need no key.
    """
    if lacking := [key for key in chosen.values() if key not in entries]:
        raise ValueError(f"it has no key {lacking[0]!r}; its keys are {', '.join(entries)}")
    found = dict(chosen)
    wanted = [each for each in op.case.declared() if each.name not in (*chosen, *given)]
    for declared in wanted:
        open_keys = [key for key, value in entries.items() if key not in chosen.values() and declared.is_set_by(value)]
        if key := _key_of(declared, open_keys):
            found[declared.name] = key

    spare = [key for key in entries if key not in found.values()]
    lengths = [each.name for each in wanted if each.name.endswith("lengths") and each.name not in found]
    bare = [key for key in spare if plain_name(key) in _BARE_LENGTHS]
    if len(lengths) == len(bare) == 1:
        found[lengths[0]] = bare[0]
    for declared in wanted:
        resorts = [key for name in declared.last_resorts for key in spare if plain_name(key) == plain_name(name)]
        if declared.kind is Kind.SETTING:
            resorts = [key for key in resorts if hasattr(entries[key], "__index__") and entries[key] >= 0]
        else:  # of a mask over the model's input and one over its output, the second is the narrower
            resorts.sort(key=lambda key: tuple(getattr(entries[key], "shape", ()))[-1:])
        if resorts:
            found.setdefault(declared.name, resorts[0])
    return found


def _key_of(declared: Field, keys: list[str]) -> str | None:
    name = declared.name
    keys = [key for key in keys if "." not in key or not declared.is_vague(key)]
    matches = [key for key in keys if plain_name(key) == plain_name(name)] or list(filter(declared.is_called, keys))
    if len(matches) > 1:
        ways = "; or ".join(f"keys={{{name!r}: {key!r}}} or --key {name}={key}" for key in matches)
        raise ValueError(f"{' and '.join(matches)} could each be {name}; choose with {ways}")
    return matches[0] if matches else None
