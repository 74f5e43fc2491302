"""A router's answer in a form that neither ties nor the order of its ids can change, and what was expected of it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Array
from ..core.expectation import Expectation, Misshapen
from ..core.judge import Comparison
from ..core.result import Result
from ..core.verdict import Output
from .case import Case
from .gradient import EPSILON
from .script import ranked_name
from .selection import group_scores, merit

if TYPE_CHECKING:
    from .reference import ExactRouting

WEIGHTS = Output("weight", "weights", ("rows", "k"), verb="are", dependent=True)
IDS = Output("id", "ids", ("rows", "k"), verb="are", discrete=True)
GRADIENT = Output("grad", "gradient", ("rows", "experts"), dependent=True, gradient=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class RoutingComparison(Comparison):
    """The weights and ids of a row are in the order of what the ids are ranked by, and "id" holds those numbers."""

    exact: "ExactRouting" = field(repr=False)
    given: Array = field(repr=False)  # the ids as the kernel returned them
    ordered: Array = field(repr=False)  # the same in that order, and in range
    valid: Array = field(repr=False)  # [rows]: how many are distinct and in range
    best: Array = field(repr=False)  # the right ids; where groups tie, those that are nearest to the kernel's
    stray: Array = field(repr=False)  # which of `ordered` are in a group that lost
    group_doubt: Array = field(repr=False)  # [rows]: the error of a group's score, where the ids are not the best

    def expectations(self, output: Output) -> list[Expectation]:
        found, case = super().expectations(output), self.exact.case
        if output is WEIGHTS and case.renormalize:
            return [replace(each, or_else=self._with_epsilon(each)) for each in found]
        if output is not IDS:
            return found
        invalid = np.flatnonzero(self.valid < case.k)[: len(found)].tolist()
        if invalid:
            return [Expectation("valid_ids", (row,), int(self.valid[row]), case.k) for row in invalid]
        if strayed := np.flatnonzero(self.stray.any(1))[: len(found)].tolist():
            return [self._of_groups(row) for row in strayed]
        return [replace(each, output=ranked_name(case)) for each in found]

    def _with_epsilon(self, missed: Expectation) -> str:
        """What a weight that is 0 / 0 may become once an epsilon is added to its tiny sum, as Python; or ""."""
        rows = np.array(missed.index[:1])
        is_tiny = self.exact.scores.of_rows(rows).at(self.ordered[rows]).sum() < 100 * EPSILON
        return f"0 <= {missed.element} <= {missed.expected}" if is_tiny and np.isnan(missed.observed) else ""

    def _groups_used(self, row: int) -> list[int]:
        return np.unique(self.ordered[row] // (self.exact.case.experts // self.exact.case.groups)).tolist()

    def _of_groups(self, row: int) -> Expectation:
        """It uses too many groups, or one whose score is below that of the last which is kept."""
        groups, used = self.exact.case.grouping, self._groups_used(row)
        if len(used) > groups.kept:
            return Expectation("surplus_groups", (row,), len(used) - groups.kept, 0)
        (scores,) = group_scores(merit(self.exact.scores.of_rows(np.array([row]))), groups)
        shortfall = max(np.sort(scores)[-groups.kept] - scores[used].min(), 0)
        tolerance = min(2 * self.group_doubt[row], shortfall / 2)
        return Expectation("group_shortfall", (row,), float(f"{shortfall:.6g}"), 0, float(f"{tolerance:.2g}"))

    def describe(self, output: Output, worst: Expectation) -> str:
        if output is not IDS:
            return super().describe(output, worst)
        case, row = self.exact.case, worst.index[0]
        ids = self.given[row].astype(int).tolist()
        if beyond := [each for each in ids if not 0 <= each < case.experts]:
            return f"row {row} has id {beyond[0]} of {case.experts} experts, which is out of range"
        if self.valid[row] < case.k:
            return f"row {row} has ids {ids[:16]}, expected distinct ids"
        said = f"row {row} has ids {ids[:16]}, expected {self.best[row, :16].tolist()}"
        if self.stray[row].any():
            expert = self.ordered[row, self.stray[row].argmax()]
            return f"{said}: expert {expert} is in group {expert // (case.experts // case.groups)}, which is not kept"
        return said


def check_shapes(case: Case, result: Result) -> None:
    """Raise `Misshapen` unless the outputs are weights and whole ids, each [rows, k]."""
    shapes, wanted = [output.shape for output in result.outputs], (len(case.gating), case.k)
    if shapes != [wanted, wanted]:
        name, shape = ("id", shapes[-1]) if shapes[0] == wanted else ("weight", shapes[0])
        listed = ", ".join(str(list(each)) for each in shapes)
        message = f"it returned shapes {listed}, expected (weights, ids), each {list(wanted)}"
        raise Misshapen(message, Expectation(f"{name}.shape", (), shape, wanted))
    ids = result.outputs[1]
    fractional = int(np.count_nonzero(ids != np.rint(ids)))
    swapped = "int" in result.dtypes[0] and "float" in result.dtypes[1]
    if swapped or fractional:
        message = "it returned (ids, weights), expected (weights, ids)" if swapped else "its ids are not whole numbers"
        raise Misshapen(message, Expectation("(id != id.round()).sum()", (), fractional, 0))


def count_valid(ids: Array, experts: int) -> Array:
    """How many of each row's ids [rows, k] are distinct and in range."""
    ordered = np.sort(ids, axis=1)
    first = np.ones(ids.shape, bool)
    first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    return (first & (ordered >= 0) & (ordered < experts)).sum(1)
