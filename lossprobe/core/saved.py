"""A batch that somebody saved, once it is known which entry is which argument."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .case import plain_name


@dataclass(frozen=True)
class Saved:
    """What `Case.from_saved` makes a case of."""

    arguments: dict[str, Any]  # by field. One that the batch lacks is absent
    keys: Mapping[str, str]  # the batch's own name for each
    entries: Mapping[str, Any]  # all that it holds, by its own names
    layout: str | None

    def lacking(self, name: str) -> str:
        """The message for an argument that nothing can stand in for."""
        spare = ", ".join(key for key in self.entries if key not in self.keys.values())
        how = f"; if it is one of {spare}, name that with keys={{{name!r}: KEY}} or --key {name}=KEY" if spare else ""
        return f"it holds no {name}{how}"

    def called(self, names: tuple[str, ...]) -> Any:
        """The entry with the first of these names that there is, or None."""
        by_name = {plain_name(key): value for key, value in self.entries.items()}
        return next((by_name[name] for name in map(plain_name, names) if name in by_name), None)
