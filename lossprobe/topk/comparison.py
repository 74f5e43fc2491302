"""A router's answer in a form that neither ties nor the order of its ids can change, and what was expected of it."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core.arrays import Array
from ..core.expectation import Expectation, Misshapen
from ..core.judge import Comparison
from ..core.result import Result
from ..core.verdict import Output
from .case import Case
from .scoring import IN_TORCH

WEIGHTS = Output("weight", "weights", ("rows", "k"), verb="are", dependent=True)
IDS = Output("id", "ids", ("rows", "k"), verb="are", discrete=True)

_SCRIPT = """
ids, experts = id.astype(int), x.shape[1]
valid_ids = np.array([len({{each for each in row if 0 <= each < experts}}) for row in ids])  # distinct, and in range
chosen = np.take_along_axis(array({scores}), ids % experts, 1)
best_first = np.argsort(-chosen, 1, kind='stable')  # so that any order of the ids, and any tie-break, passes
probability_of_id, weight = (np.take_along_axis(each, best_first, 1) for each in (chosen, weight))
"""


def script(case: Case) -> str:
    """What `RoutingComparison` does, for a reproducer."""
    return _SCRIPT.format(scores=IN_TORCH[case.scoring].format("x.cpu().double()"))


@dataclass(frozen=True, eq=False, kw_only=True)
class RoutingComparison(Comparison):
    """Each row of both parts is in the order of its ids' true probabilities, and "id" holds those probabilities."""

    case: Case = field(repr=False)
    given: Array = field(repr=False)  # the ids as the kernel returned them
    valid: Array = field(repr=False)  # [rows]: how many of those are distinct and in range
    best: Array = field(repr=False)  # the reference's ids

    def expectations(self, output: Output) -> list[Expectation]:
        found = super().expectations(output)
        if output is not IDS:
            return found
        invalid = np.flatnonzero(self.valid < self.case.k)[: len(found)].tolist()
        if invalid:
            return [Expectation("valid_ids", (row,), int(self.valid[row]), self.case.k) for row in invalid]
        return [replace(each, output="probability_of_id") for each in found]

    def describe(self, output: Output, worst: Expectation) -> str:
        if output is not IDS:
            return super().describe(output, worst)
        row, experts = worst.index[0], self.case.gating.shape[1]
        ids = self.given[row].astype(int).tolist()
        if beyond := [each for each in ids if not 0 <= each < experts]:
            return f"row {row} has id {beyond[0]} of {experts} experts, which is out of range"
        wanted = "distinct ids" if self.valid[row] < self.case.k else self.best[row, :16].tolist()
        return f"row {row} has ids {ids[:16]}, expected {wanted}"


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
