"""Saving and explaining the bad batches that the taps see."""

import collections
import contextlib
import itertools
import math
import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any

import torch

from .. import shipped
from ..core.case import Case, Params
from ..operations import checks_of, operation
from ..running.invoke import route_among
from ..storage.batch import Batch
from ..storage.own_format import save
from .inspector import Inspector, Trouble
from .taps import WATCHED, Reader, Seen, ctc_node_name, tapped

KEPT = 3  # batches for each kind of trouble, so that early harmless ones leave room for the one that ends the run
_PADDING = (
    "The loss and its gradient are then meaningless. A usual cause is padding that is counted as labels, as when it is "
    "not set to -100 for a model of transformers."
)
_FUNCTIONS = {"ctc": "torch.nn.functional:ctc_loss", "rnnt": "torchaudio.functional:rnnt_loss"}


class Watcher:
    """`saved` has the paths of the bad batches, and `calls` counts the calls of a loss."""

    def __init__(self, folder: Path) -> None:
        self.saved: list[Path] = []
        self.calls = 0
        self._folder = folder
        self._bad: collections.Counter[Trouble] = collections.Counter()
        self._kept: collections.Counter[Trouble] = collections.Counter()
        self._complained = False
        self._inspector = Inspector(self._report, self._guarded)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Watcher":
        self._stack.enter_context(tapped(self._called))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stack.close()
        self._guarded(self._inspector.finish)
        if not self.calls:
            _say(
                f"no call of a loss was seen, so nothing was checked. It watches {WATCHED}, in this process and "
                "outside TorchScript. For another loss, save a bad batch with torch.save, and give it to lp.load."
            )
        elif (bad := self._bad.total()) > len(self.saved):
            _say(f"{bad:,} of {self.calls:,} calls were bad, and {len(self.saved)} of their batches were saved.")

    def _called(self, read: Reader, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
        self.calls += 1
        self._guarded(lambda: self._inspector.inspect(read(self.calls, arguments, keywords, result), result))

    def _guarded(self, look: Callable[[], None]) -> None:
        """Nothing that goes wrong here may end a training run."""
        try:
            look()
        except Exception as error:
            if not self._complained:
                self._complained = True
                _say(f"call {self.calls} could not be watched ({type(error).__name__}: {error}). Training goes on.")

    def _report(self, seen: Seen, trouble: Trouble) -> None:
        """Only a batch that was saved counts towards the limit. The first few that were not are told of too."""
        self._bad[trouble] += 1
        if self._kept[trouble] >= KEPT:
            return
        case, sentences = _read(seen)
        try:
            self.saved.append(path := self._save(seen, case))
        except (OSError, RuntimeError) as error:  # torch.save raises the second on a full disk
            if self._bad[trouble] > KEPT:
                return
            fate = f"The batch could not be saved: {error}"
        else:
            self._kept[trouble] += 1
            fate = f"The batch is in {path}.{_how_to_check(seen, path) if case else ''}"
        losses = seen.loss.flatten().tolist()
        worst = next((each for each in losses if not math.isfinite(each)), min(losses))
        heading = f"call {seen.number} of {seen.library}'s {seen.op} loss: {trouble.value.format(f'{worst:.4g}')}."
        if trouble is Trouble.LABELS:
            sentences.append(_PADDING)
        _say("\n  ".join([heading, *(_advice(case) if case else sentences), fate]))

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

    A batch is bad if its loss or gradient is not finite, its loss is negative, a label is invalid, or `zero_infinity`
    hides a sample that has no alignment. No result changes, and nothing is raised.

    It also works under autocast, checkpointing and `torch.compile`. A loss is negative if it is so as returned, after
    any reduction. A CTC gradient is judged at the next call or at the end, so that the host waits for a GPU only once a
    call.

    The watcher's `saved` lists the files. Each case has torchaudio's `clamp` and `fused_log_softmax`, and the call's
    number and options in `params`. A call that makes no valid case, as when a label is the blank, is written by
    `torch.save`. If no call was seen, the watcher says so at the end.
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
    """With the built-in backend of the kernel that ran, or else with the library's own function on that device."""
    op = operation(seen.op)
    route = route_among(dict(op.routes), [ctc_node_name(seen)]) if op.routes else ""
    ran = seen.library, seen.device.type, route
    kernel = next((each.name for each in op.backends() if (each.library, each.device, each.route) == ran), "")
    device = "" if seen.device.type == "cpu" else f" --device {seen.device}"
    arguments = f"{seen.op} {kernel or _FUNCTIONS[seen.op]}{device} --case {shlex.quote(str(path))}"
    return f" To check the kernel on it: {shipped.command()} check {arguments}"


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # nobody is listening
        print(f"lossprobe: {text}", flush=True)
