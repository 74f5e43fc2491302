"""The input of a cross-entropy loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..core import case
from ..core.arrays import Array, as_array, has_float_dtype, rounded
from ..core.case import Field, integers, number, scores, setting
from ..core.saved import Saved

USUAL_IGNORE_INDEX = -100
_LOGITS = "shift_logits", "lm_logits", "vocab_parallel_logits", "scores", "inputs", "input", "x", "outputs", "output"
_TARGETS = "target", "labels", "label", "shift_labels", "target_ids", "index", "y"
_IGNORE_INDEX = "ignore_idx", "ignore_id", "ignored_index", "ignore_label", "padding_idx", "pad_idx"
_WEIGHT = "class_weight", "class_weights", "ce_weight"
_SOFTCAP = "logit_softcapping", "final_logit_softcapping", "logit_softcap", "logits_soft_cap"
_Z_LOSS = "lse_square_scale", "z_loss_multiplier", "z_loss_scale", "z_loss_weight", "z_loss_coef"


@dataclass(frozen=True, eq=False)
class Case(case.Case):
    """`logits` [rows, classes] and `targets` [rows], or [B, T, classes] and [B, T], as tensors, arrays or lists.

    `dtype` rounds the logits. `weight` [classes] keeps its own dtype. `params` become columns of a table.

    A row whose target is `ignore_index`, which may be a real class, has a loss of 0 and a gradient of 0. A mask of -inf
    is harmless, except on the target or under label smoothing without a cap, where the true loss is inf.

    If every row is ignored, a mean is not defined, but its gradient must be 0, as torch's is. Kernels and saved batches
    may call the options `smoothing`, `class_weights`, `logit_softcapping`, `logit_scaling` and `lse_square_scale`.
    """

    logits: Array = scores("rows", "classes", aliases=_LOGITS, overwritable=True)
    targets: Array = integers("rows", aliases=_TARGETS)
    ignore_index: int = setting(int, USUAL_IGNORE_INDEX, aliases=_IGNORE_INDEX, resembles="ignore|pad", optional=True)
    label_smoothing: float = setting(number, 0.0, aliases=("smoothing",), resembles="smooth", variant=True)
    weight: Array | None = scores("classes", aliases=_WEIGHT, resembles="weight", variant=True)
    softcap: float = setting(number, 0.0, aliases=_SOFTCAP, resembles="cap(?!acity)", variant=True)
    logit_scale: float = setting(number, 1.0, aliases=("logit_scaling",), resembles="logit|temperature", variant=True)
    z_loss: float = setting(number, 0.0, aliases=_Z_LOSS, resembles="zloss", variant=True)

    batch_name = "rows"
    label_field = "targets"

    def __post_init__(self) -> None:
        self._flatten()
        super().__post_init__()
        if not self.logits.size:
            raise ValueError(f"logits of shape {list(self.logits.shape)} are empty")
        if len(bad := np.flatnonzero(((self.targets < 0) | (self.targets >= self.classes)) & self.kept)):
            raise ValueError(
                f"the target {self.targets[bad[0]]} of row {bad[0]} is out of range for {self.classes} classes, and "
                f"ignore_index is {self.ignore_index}: the call is at fault, not the kernel. If that target marks "
                "padding, give it as ignore_index. Otherwise the tokenizer may have more tokens than the model"
            )
        if self.ignore_index is None:  # no row is ignored, and none has this target
            self.assign(ignore_index=USUAL_IGNORE_INDEX)
        if not (0 <= self.label_smoothing <= 1 and min(self.softcap, self.z_loss) >= 0 < self.logit_scale):
            raise ValueError(
                "label_smoothing must be from 0 to 1, softcap and z_loss at least 0, and logit_scale above 0; "
                f"but this case has {self.variant_settings}"
            )
        if self.weight is not None and not ((self.weight >= 0) & (self.weight < np.inf)).all():
            raise ValueError("weight must hold finite numbers of at least 0")

    def read_tensor(self, declared: Field, given: object) -> tuple[Array, str]:
        if declared.name == "weight" and not has_float_dtype(given):
            given = _as_torch_needs(as_array("weight", given)[0], self.dtype)
        return super().read_tensor(declared, given)

    def _flatten(self) -> None:
        """The rows of several sequences become one list of rows."""
        logits, targets = (
            given if hasattr(given, "reshape") else as_array(name, given)[0]
            for name, given in (("logits", self.logits), ("targets", self.targets))
        )
        if max(logits.ndim - 1, targets.ndim) < 2:
            return
        *rows, classes = logits.shape
        is_flat = 1 in (len(rows), targets.ndim) and math.prod(rows) == math.prod(targets.shape)
        if not (is_flat or rows == list(targets.shape)):
            raise ValueError(
                f"logits of shape {list(logits.shape)} need targets of shape {rows}, not {list(targets.shape)}: one "
                "class for each row, and not one-hot. If you shift by one token, cut both. If the logits are "
                '[batch, classes, time], load them with layout="time-last" (--layout)'
            )
        self.assign(logits=logits.reshape(-1, classes), targets=targets.reshape(-1))

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        given = dict(saved.arguments)
        for name in ("logits", "targets"):
            if name not in given:
                raise ValueError(saved.lacking(name))
        shape: Sequence[int] = getattr(given["logits"], "shape", ())
        if saved.layout == "time-last":
            given["logits"] = np.swapaxes(given["logits"], 1, -1)
        elif not saved.layout and len(shape) > 2 and shape[1] == shape[-1]:
            raise ValueError(
                f"logits has shape {list(shape)}, so time and classes cannot be told apart; choose with "
                'layout="batch-first" if the classes come last, or else "time-last" (--layout)'
            )
        return cls(**given)

    @property
    def classes(self) -> int:
        return self.logits.shape[1]

    @property
    def kept(self) -> Array:
        """Which rows are not ignored, [rows]."""
        return self.targets != self.ignore_index

    @property
    def ragged(self) -> bool:
        """Whether a sum, a mean of all rows and a mean of the kept ones all differ."""
        return 1 < int(self.kept.sum()) < self.batch_size

    @property
    def has_first_label(self) -> bool:
        return True

    @property
    def memory(self) -> float:
        """The child's copies and its gradient, and that gradient here."""
        return 5.0 * max(self.logits.itemsize, 4) * self.logits.size

    @cached_property
    def hazard(self) -> str:
        """torch takes the softmax of an ignored row too, and its backward pass multiplies that by 0."""
        return "" if np.isfinite(self.logits[~self.kept].max(1)).all() else "NaN or inf in an ignored row"

    def keeps_to(self, name: str, values: Sequence[Any]) -> bool:
        """A kernel that has no ignore_index takes the cases in which no row is ignored."""
        lacks_it = name == "ignore_index" and not isinstance(values, range) and None in values
        return (lacks_it and bool(self.kept.all())) or super().keeps_to(name, values)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """The same rows stay ignored, or with no ignore_index aim at their best class. Class weights are made up."""
        fields = self.settings | dict(settings)
        weight = (self.weight if self.weight is not None else plain_weights(self.classes)) if fields["weight"] else None
        filler = self.logits.argmax(1) if fields["ignore_index"] is None else fields["ignore_index"]
        return self.changed(**fields | {"weight": weight}, targets=np.where(self.kept, self.targets, filler))

    def changed(self, **fields: Any) -> Self:
        """In another dtype, the class weights follow the logits."""
        if self.weight is None or "dtype" not in fields:
            return super().changed(**fields)
        weight = _as_torch_needs(self.weight, fields["dtype"])
        return super().changed(**fields, weight=None).changed(weight=weight, params=fields.get("params", {}))


def _as_torch_needs(weight: Array, dtype: str) -> Array:
    """Class weights for logits of this dtype. Half logits are converted to float32 before they meet them."""
    return rounded(weight, "float64" if dtype == "float64" else "float32")


def plain_weights(classes: int) -> Array:
    """From 0.25 to 3.25, with a period that divides no tile. Every dtype holds them exactly."""
    return (0.25 + np.arange(3, 3 + 5 * classes, 5) % 13 / 4).astype(np.float32)
