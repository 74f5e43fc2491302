"""Which entry of a saved batch is which argument. Where that would be a guess, it asks."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .arrays import as_array
from .operation import Operation

_BARE_LENGTHS = "lengths", "length", "lens"


def leaves(saved: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in (
        saved.items() if isinstance(saved, Mapping) else enumerate(saved) if isinstance(saved, list | tuple) else ()
    ):
        if isinstance(value, Mapping) and depth < 4:
            yield from leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _plain(key: str) -> str:
    return re.sub(r"[^a-z0-9]", "", key.rpartition(".")[2].lower())


def find_arguments(op: Operation, saved: Any, keys: Mapping[str, str], values: dict[str, Any]) -> dict[str, Any]:
    """Every argument of the operation by name; None for one that is to take its default."""
    for name in {*keys, *values} - set(op.keys):
        raise ValueError(f"{op.name} has no argument {name!r}; it has {', '.join(op.keys)}")
    if not isinstance(saved, Mapping):
        items = saved if isinstance(saved, list | tuple) else [saved]
        if len(items) > len(op.keys):
            raise ValueError(f"it holds {len(items)} items, expected at most ({', '.join(op.keys)})")
        saved = dict(zip(op.keys, items))
    entries, found = dict(leaves(saved)), {}
    for name, aliases in op.keys.items():
        matches = [key for key in entries if _plain(key) == _plain(name)]
        matches = matches or [
            key for key in entries if _plain(key) in map(_plain, aliases) and key not in keys.values()
        ]
        matches = [keys[name]] if name in keys else [] if name in values else matches
        if len(matches) > 1:
            raise ValueError(f"{' and '.join(matches)} could each be {name}; choose with keys= or --key {name}=KEY")
        if matches and matches[0] not in entries:
            raise ValueError(f"it has no key {matches[0]!r}; its keys are {', '.join(entries)}")
        if matches:
            found[name] = matches[0]
    missing = [name for name in op.keys if name not in found and name not in values]
    unknown = [key for key in entries if key not in found.values()]
    lengths, bare = [n for n in missing if n.endswith("lengths")], [k for k in unknown if _plain(k) in _BARE_LENGTHS]
    if len(lengths) == len(bare) == 1:
        found[lengths[0]] = bare[0]
        missing.remove(lengths[0])
        unknown.remove(bare[0])
    arguments = {name: entries[found[name]] if name in found else None for name in op.keys} | values
    scores = next(iter(arguments.values()))
    for name in missing if scores is not None else ():
        if suspects := [key for key in unknown if _may_hold(name, key, entries[key], scores, len(op.case.axes))]:
            raise ValueError(
                f"it holds no {name}, unless that is {' or '.join(suspects)}. Name the key with keys= or "
                f"--key {name}=KEY, or take the default with {name}=None or --set {name}=None"
            )
    return arguments


def _shape(name: str, value: Any) -> tuple[int, ...]:
    """A tensor's own, since `as_array` would copy a bfloat16 one."""
    return tuple(value.shape) if hasattr(value, "detach") else as_array(name, value)[0].shape


def _may_hold(name: str, key: str, value: Any, scores: Any, axes: int) -> bool:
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
