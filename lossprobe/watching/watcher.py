"""Saving and explaining the bad batches that the taps see."""

import collections
import contextlib
import itertools
import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import TracebackType

import torch

from ..core.case import Case, Params
from ..operations import checks_of, operation
from ..storage.batch import Batch
from ..storage.own_format import save
from .taps import Seen, Trouble, tapped

KEPT = 3  # batches for each kind of trouble, so that early harmless ones leave room for the one that ends the run


class Watcher:
    """`saved` has the paths of the bad batches, and `calls` counts the calls of a loss."""

    def __init__(self, folder: Path) -> None:
        self.saved: list[Path] = []
        self.calls = 0
        self._folder = folder
        self._troubles: collections.Counter[Trouble] = collections.Counter()
        self._complained = False
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Watcher":
        self._stack.enter_context(tapped(self))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stack.close()
        if (bad := self._troubles.total()) > len(self.saved):
            _say(f"{bad:,} of {self.calls:,} calls were bad, and {len(self.saved)} of their batches were saved.")

    def count(self) -> int:
        self.calls += 1
        return self.calls

    def guarded(self, look: Callable[[], None]) -> None:
        """Nothing that goes wrong here may end a training run."""
        try:
            look()
        except Exception as error:
            if not self._complained:
                self._complained = True
                _say(f"call {self.calls} could not be watched ({type(error).__name__}: {error}). Training goes on.")

    def report(self, seen: Seen, trouble: Trouble, loss: float) -> None:
        self._troubles[trouble] += 1
        if self._troubles[trouble] > KEPT:
            return
        case, sentences = _read(seen)
        try:
            self.saved.append(path := self._save(seen, case))
            fate = f"The batch is in {path}.{_how_to_check(seen, path) if case else ''}"
        except OSError as error:
            fate = f"The batch could not be saved: {error}"
        if case:
            sentences = _advice(case)
        what = trouble.value.format(f"{loss:.4g}")
        _say("\n  ".join([f"call {seen.number} of {seen.library}'s {seen.op} loss: {what}.", *sentences, fate]))

    def _save(self, seen: Seen, case: Case | None) -> Path:
        """Under a name that no earlier run and no other rank has taken."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for copy in itertools.count(1):
            stem = f"{seen.op}_call_{seen.number}" + (f"_{copy}" if copy > 1 else "")
            path = self._folder / f"{stem}.{'npz' if case else 'pt'}"
            with contextlib.suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        try:
            if case:
                save(case, path)
            else:
                torch.save({**seen.arguments, **seen.options}, path)
        except BaseException:
            path.unlink()
            raise
        return path


def watch(folder: str | os.PathLike[str]) -> Watcher:
    """Inside `with watch(folder):`, save and explain the first bad batches of torch's CTC and torchaudio's RNN-T loss.

    A batch is bad if its loss or gradient is not finite, its loss is negative, or `zero_infinity` hides a sample that
    has no alignment. No result changes, and nothing is raised.
    """
    return Watcher(Path(folder).expanduser().absolute())


def _read(seen: Seen) -> tuple[Case | None, list[str]]:
    """The case; or if the arguments make none, as with a label that is out of range, why not."""
    try:
        case = Batch.of(operation(seen.op), seen.arguments | seen.options, seen.layout, {}, {}, declared={}).case()
    except ValueError as error:
        text = str(error)
        return None, [f"{text[0].upper()}{text[1:]}."]
    case.assign(params=Params({"call": seen.number, **seen.options}))
    if seen.options.get("fused_log_softmax") is False:
        case.assign(given=replace(case.given, choices={**case.given.choices, "scores": "log-probs"}))
    return case, []


def _advice(case: Case) -> list[str]:
    """The sentences of `diagnose`, and those on what is harmless."""
    found = checks_of(case.operation).advice(case)
    return [each.text for each in found] or ["Nothing is amiss with the call, so the kernel may be at fault."]


def _how_to_check(seen: Seen, path: Path) -> str:
    """The built-in backend is the kernel that ran."""
    device = next(iter(seen.arguments.values())).device
    backend = f"{seen.library}-cuda --device {device}" if device.type == "cuda" else f"{seen.library}-cpu"
    return f" To check the kernel on it: lossprobe check {seen.op} {backend} --case {shlex.quote(str(path))}"


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # nobody is listening
        print(f"lossprobe: {text}", flush=True)
