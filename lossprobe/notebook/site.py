"""The folder that `lossprobe report` writes into, and its index. Several commands may share it."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..report import html, keeping

_SUFFIXES = {"html": ".html", "table": ".csv", "notebook": ".ipynb", "failed notebook": ".failed.ipynb"}
_INDEX, _RECORD = "index.html", "index.json"
_TITLE, _SEAL = "lossprobe reports", "\n<!-- digest "
Entry = dict[str, Any]  # of one notebook, as index.json has it


@dataclass(frozen=True)
class Site:
    """A page is replaced only by its successor. A file that a report did not leave as it is now is the user's."""

    folder: Path
    sources: Sequence[Path]  # the notebooks of this command, which are never written over

    def announce(self) -> None:
        """List the notebooks that have no page yet, so that an interrupt leaves no doubt about them."""
        with self._entries() as entries:
            for path in self.sources:
                waiting = {"title": path.stem, "error": "It has not finished.", "time": html.now(), "files": {}}
                entries.setdefault(path.stem, waiting)

    def publish(self, name: str, entry: Entry, texts: Mapping[str, str]) -> None:
        """Replace a notebook's files by these texts, which go by their kinds."""
        with self._entries() as entries:
            earlier = entries.get(name, {"files": {}})
            entries[name] = entry | {"error": "", "time": html.now(), "files": {}}
            for kind in _SUFFIXES:
                self._replace(name, kind, texts.get(kind), earlier, entries[name])

    def fail(self, name: str, title: str, error: str, notebook: str | None) -> None:
        """Record a run that failed. An earlier page stays, and says that it is stale."""
        with self._entries() as entries:
            earlier = entries.get(name, {"files": {}})
            entry = entries[name] = {**earlier, "title": title, "error": error, "files": dict(earlier["files"])}
            entry["digests"] = dict(earlier.get("digests", {}))
            self._replace(name, "failed notebook", notebook, earlier, entry)
            if "html" not in entry["files"]:
                entry["time"] = html.now()
                return
            page = self.folder / f"{name}.html"
            if not earlier.get("stale") and self._is_ours(page, earlier):
                marked = page.read_text(encoding="utf-8").replace("<body>", f"<body>\n{html.fill('stale.html')}", 1)
                self._replace(name, "html", marked, earlier, entry)
            entry["stale"] = html.now()

    def _replace(self, name: str, kind: str, text: str | None, earlier: Entry, entry: Entry) -> None:
        """Write one file, or with no text remove it, and note that in `entry`."""
        path = self.folder / f"{name}{_SUFFIXES[kind]}"
        is_source = path.resolve() in map(Path.resolve, self.sources)
        if text is None:
            entry["files"].pop(kind, None)
            if self._is_ours(path, earlier) and not is_source:
                path.unlink()
            return
        entry["files"][kind] = path.name
        if not is_source:
            if os.path.lexists(path) and not self._is_ours(path, earlier):
                keeping.set_aside(path)
            keeping.write(path, text)
        entry.setdefault("digests", {})[path.name] = "" if is_source else keeping.digest(path.read_bytes())

    @staticmethod
    def _is_ours(path: Path, entry: Entry) -> bool:
        """An entry without digests has only its names to go by."""
        if not (path.name in entry["files"].values() and path.is_file()):
            return False
        return entry.get("digests", {}).get(path.name) in (None, keeping.digest(path.read_bytes()))

    @contextlib.contextmanager
    def _entries(self) -> Iterator[dict[str, Entry]]:
        """As they are now, to be changed and written back while no other command can."""
        self.folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(self.folder, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # a network drive may have no locks
                fcntl.flock(handle, fcntl.LOCK_EX)
            entries = self._read()
            yield entries
            entries, current = dict(sorted(entries.items())), {path.stem for path in self.sources}
            keeping.write(self.folder / _RECORD, json.dumps(entries, indent=1))
            index = html.fill(_INDEX, title=_TITLE, pages=entries, current=current)
            if os.path.lexists(self.folder / _INDEX) and not _is_our_index(self.folder / _INDEX):
                keeping.set_aside(self.folder / _INDEX)
            keeping.write(self.folder / _INDEX, f"{index}{_SEAL}{keeping.digest(index.encode())} -->")
        finally:
            os.close(handle)

    def _read(self) -> dict[str, Entry]:
        """Without the files that are gone, and the pages that have lost them all."""
        try:
            entries = json.loads((self.folder / _RECORD).read_text(encoding="utf-8"))
            listed = {name: dict(entry["files"]) for name, entry in entries.items() if entry["time"]}
        except (OSError, ValueError, KeyError, AttributeError, TypeError):
            entries, listed = {}, {}
        if not listed and os.path.lexists(self.folder / _RECORD):
            keeping.set_aside(self.folder / _RECORD)
        kept = {}
        for name, files in listed.items():
            present = {kind: file for kind, file in files.items() if (self.folder / file).exists()}
            if present or not files:
                kept[name] = entries[name] | {"files": present}
        return kept


def _is_our_index(path: Path) -> bool:
    """It ends in its own digest. One without has only its title to go by."""
    page, sealed, digest = path.read_bytes().partition(_SEAL.encode())
    return digest == f"{keeping.digest(page)} -->".encode() if sealed else f"<title>{_TITLE}</title>".encode() in page
