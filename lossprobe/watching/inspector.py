"""Telling cheaply whether a call went wrong: the host waits for the device once for each healthy call."""

import math
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from ..sequence.fields import padded
from .taps import Seen, ctc_node

_MASKED = -1e30  # a score below this rules its class out


class Trouble(Enum):
    """What makes a batch bad."""

    LOSS = "the loss is {}"
    LABELS = "the loss is finite, but a label is invalid"
    NEGATIVE = "the loss is negative, {}"
    SCORES = "the loss is finite, but its scores hold NaN"
    HIDDEN = "zero_infinity hides a sample that has no alignment"
    GRADIENT = "the loss is finite, and its gradient is not"


class Inspector:
    """What is known only after that one wait, such as a CTC gradient, is read with the next call, or by `finish`."""

    def __init__(self, report: Callable[[Seen, Trouble], None], guarded: Callable[[Callable[[], None]], None]) -> None:
        self._report, self._guarded = report, guarded
        self._unread: list[tuple[Tensor, Seen, Trouble]] = []

    def inspect(self, seen: Seen, result: Any) -> None:
        """Report the first trouble of a call that has just returned."""
        scores, targets, frames, labels, blank = seen.arguments.values()
        # torchaudio's operator returns the gradient beside the losses.
        large = scores if seen.op == "ctc" else result[1]
        extremes = (0, 0) if large is None else torch.aminmax(large)
        losses, rows, frames, labels, lowest, highest = self._read(
            seen.device, seen.loss, targets, frames, labels, *extremes
        )

        frames, labels = frames.astype(int).ravel(), labels.astype(int).ravel()
        rows = padded(rows.astype(int), labels)
        inside = np.arange(rows.shape[1]) < labels[:, None]
        found = {
            Trouble.LOSS: not np.isfinite(losses).all(),
            Trouble.LABELS: (inside & ((rows == blank) | (rows < 0) | (rows >= scores.shape[-1]))).any(),
            Trouble.NEGATIVE: losses.min() < 0,
            Trouble.SCORES: seen.op == "ctc" and np.isnan(lowest),
            Trouble.GRADIENT: seen.op != "ctc" and not np.isfinite([lowest, highest]).all(),
        }
        if seen.options.get("zero_infinity"):
            repeats = (inside[:, 1:] & (rows[:, 1:] == rows[:, :-1])).sum(1)
            found[Trouble.HIDDEN] = (frames < labels + repeats).any()
        if trouble := next((each for each in Trouble if found.get(each)), None):
            self._report(seen, trouble)
            return
        # With masked classes, only torch's kernel can tell quickly whether a path is left.
        if seen.options.get("zero_infinity") and lowest < _MASKED:
            unzeroed = torch.ops.aten.ctc_loss(scores, targets, frames.tolist(), labels.tolist(), blank, 0)
            self._report_if(unzeroed.isinf().any(), seen, Trouble.HIDDEN)
        if seen.op == "ctc" and (node := ctc_node(result)):
            self._inspect_backward(node, seen)

    def finish(self) -> None:
        """Read what the last call left."""
        if self._unread:
            self._read(self._unread[0][0].device)

    def _inspect_backward(self, node: Any, seen: Seen) -> None:
        """A gradient that comes in infinite, as from a loss scale that is too large, is not the batch's doing."""

        def inspect(given: Tensor | None, incoming: Tensor | None) -> None:
            handle.remove()  # or a loss that is kept would keep its scores
            if given is not None and incoming is not None:
                self._report_if(_is_finite(incoming) > _is_finite(given), seen, Trouble.GRADIENT)

        handle = node.register_hook(lambda given, incoming: self._guarded(partial(inspect, given[0], incoming[0])))

    def _report_if(self, flag: Tensor, seen: Seen, trouble: Trouble) -> None:
        """At once on the CPU. Otherwise the targets and lengths are copied, since the loop may refill them."""
        if not flag.is_cpu:
            _, *small = (name for name, value in seen.arguments.items() if torch.is_tensor(value))
            copies = {name: seen.arguments[name].clone() for name in small}
            self._unread.append((flag, replace(seen, arguments=seen.arguments | copies), trouble))
        elif flag:
            self._report(seen, trouble)

    def _read(self, device: torch.device, *values: Any) -> list[Array]:
        """These as arrays. The unread flags come along, and those that are set are reported."""
        unread, self._unread = self._unread, []
        arrays = _on_host(device, [*values, *(flag for flag, _, _ in unread)])
        for flag, (_, seen, trouble) in zip(arrays[len(values) :], unread):
            if flag:
                self._report(seen, trouble)
        return arrays[: len(values)]


def _is_finite(tensor: Tensor) -> Tensor:
    """In one pass, with no temporary of the tensor's size."""
    lowest, highest = torch.aminmax(tensor)
    return (lowest > -math.inf) & (highest < math.inf)


def _on_host(device: torch.device, values: list[Any]) -> list[Array]:
    """As arrays. All that are on an accelerator come over in one copy, in float32, which holds any label exactly."""
    remote = {at: each for at, each in enumerate(values) if torch.is_tensor(each) and not each.is_cpu}
    if remote:
        joined = torch.cat([each.to(device, torch.float32).flatten() for each in remote.values()]).cpu()
        parts = joined.split([each.numel() for each in remote.values()])
        remote = {at: part.reshape(each.shape) for (at, each), part in zip(remote.items(), parts)}
    local = (remote.get(at, each) for at, each in enumerate(values))
    return [each.double().numpy() if torch.is_tensor(each) else np.asarray(each) for each in local]
