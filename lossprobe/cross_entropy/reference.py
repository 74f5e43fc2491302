"""The exact cross-entropy of a case. Rows are independent, so only their losses are kept between uses."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from ..core.arrays import Array, require_memory
from ..core.compiled import threaded
from ..core.exact_rows import ExactRows, Rows, blocks
from ..core.verdict import Cause
from ..loss.exact import TRUE_FORM, ExactLoss, Reading
from .budget import Budget
from .case import Case
from .softmax import Softmax


class ExactCrossEntropy(ExactLoss):
    """`loss` [rows], and `grad` [rows, classes] with respect to the logits."""

    case: Case

    def __init__(self, case: Case) -> None:
        self.case = case
        self.loss = self._of_each_row(Softmax.loss)[:, 0]

    @cached_property
    def grad(self) -> Array:  # type: ignore[override]
        require_memory(8 * self.case.logits.size, f"the gradient of shape {list(self.case.logits.shape)}")
        return self._of_each_row(lambda rows: rows.gradient_of_z() * rows.slope, self.case.classes)

    def _of_each_row(self, values: Callable[[Softmax], Array], width: int = 1) -> Array:
        out = np.empty((self.case.batch_size, width))

        def fill(start: int, stop: int) -> None:
            with np.errstate(all="ignore"):
                for rows in blocks(start, stop, self.case.classes):
                    out[rows] = values(Softmax(self.case, rows))

        threaded(fill, len(out), self.case.logits.size // 4)
        return out

    def _gradient_rows(self, unit: float, which: Rows) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            rows = Softmax(self.case, which)
            of_z = rows.gradient_of_z()
            return of_z * rows.slope, Budget(rows, unit).of_gradient(of_z)

    def _reading(self, unit: float, convention: Cause | None = None, words: str = "") -> Reading:
        budget = self._of_each_row(lambda rows: Budget(rows, unit).of_loss())[:, 0]
        gradient = partial(ExactRows, self.case.logits.shape, partial(self._gradient_rows, unit))
        return Reading(self.loss, budget, {TRUE_FORM: gradient}, convention, words)

    def readings(self, unit: float) -> Iterator[Reading]:
        """The plain one, then Megatron's label smoothing, and Liger's mean of a z-loss beside class weights."""
        case = self.case
        yield self._reading(unit)
        if 0 < case.label_smoothing * case.classes <= case.classes - 1:
            wider = case.changed(label_smoothing=case.label_smoothing * case.classes / (case.classes - 1))
            yield ExactCrossEntropy(wider)._reading(
                unit, Cause.LABEL_SMOOTHING, f"it {Cause.LABEL_SMOOTHING.convention}"
            )
        if case.z_loss and case.weight is not None and case.kept.any():
            by_count = case.changed(z_loss=case.z_loss * self._target_weights.sum() / case.kept.sum())
            yield ExactCrossEntropy(by_count)._reading(unit, Cause.REDUCTION, "its mean leaves the z-loss unweighted")

    @property
    def void(self) -> Array:
        return np.isnan(self.loss)

    @property
    def _target_weights(self) -> Array:
        """Of the rows that are kept."""
        targets = self.case.targets[self.case.kept]
        return np.ones(len(targets)) if self.case.weight is None else self.case.weight[targets].astype(float)

    @np.errstate(divide="ignore")
    def _divided_by(self, total: Array) -> Array:
        return np.full(self.case.batch_size, 1 / total if self.case.kept.any() else np.nan)

    @property
    def mean_weights(self) -> Array:
        return self._divided_by(self._target_weights.sum())

    def reductions(self, scalar: bool) -> Iterator[tuple[Array, str]]:
        """A mean that counts the ignored rows is not among them. One row's mean may have the shape [1]."""
        if not scalar and self.case.batch_size > 1:
            return
        yield self._divided_by(self.case.kept.sum()), "divided by the number of rows that are kept"
        yield self.mean_weights, "divided by the summed class weights of the rows that are kept"
