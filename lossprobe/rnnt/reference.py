"""The exact transducer loss (Graves, 2012) and gradient in float64, and the rounding budget that goes with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..arrays import Array, computable, require_memory, roundoff
from ..compiled import jit, largest, log_add, shifted_exp, threaded, total
from ..sequence.judge import FLOOR, Reading, gradient_terms
from .case import Case

# What is kept for each node (n, t, u). BLANK and LABEL hold log-probabilities at first, and occupancies at the end.
TOP, SUM, BLANK, LABEL = range(4)


@jit
def _softmax(
    start: int, stop: int, x: Array, targets: Array, frames: Array, labels: Array, blank: int, nodes: Array, grad: Array
) -> None:
    for row in range(start, stop):
        n, t = divmod(row, x.shape[1])
        for u in range(labels[n] + 1 if t < frames[n] else 0):
            scores, node = x[n, t, u], nodes[n, t, u]
            node[TOP] = top = largest(scores)
            shifted_exp(scores, top, grad[n, t, u])
            node[SUM] = total(grad[n, t, u])
            log_sum = math.log(node[SUM])
            node[BLANK] = scores[blank] - top - log_sum
            node[LABEL] = scores[targets[n, u]] - top - log_sum if u < labels[n] else -np.inf


@jit
def _lattice(start: int, stop: int, frames: Array, labels: Array, nodes: Array, loss: Array) -> None:
    for n in range(start, stop):
        rows, columns, node = frames[n], labels[n] + 1, nodes[n]
        alpha, beta = np.full((rows + 1, columns + 1), -np.inf), np.full((rows + 1, columns + 1), -np.inf)
        alpha[0, 0] = beta[rows, columns - 1] = 0.0
        undefined = False
        for t in range(rows):
            for u in range(columns):
                undefined |= not abs(node[t, u, TOP]) < np.inf
                alpha[t + 1, u] = alpha[t, u] + node[t, u, BLANK]
                alpha[t, u + 1] = log_add(alpha[t, u + 1], alpha[t, u] + node[t, u, LABEL])
        for t in range(rows - 1, -1, -1):
            for u in range(columns - 1, -1, -1):
                beta[t, u] = log_add(beta[t + 1, u] + node[t, u, BLANK], beta[t, u + 1] + node[t, u, LABEL])
        loss[n] = np.nan if undefined else -beta[0, 0] if rows else np.inf
        for t in range(rows):
            for u in range(columns):
                for arc, after in ((BLANK, beta[t + 1, u]), (LABEL, beta[t, u + 1])):
                    joint = alpha[t, u] + node[t, u, arc] + after
                    node[t, u, arc] = 0.0 if loss[n] == np.inf else math.exp(min(joint + loss[n], 0.0))
                    if undefined:
                        node[t, u, arc] = np.nan


@jit
def _gradient(
    start: int, stop: int, targets: Array, frames: Array, labels: Array, blank: int, nodes: Array, grad: Array
) -> None:
    """Turn exp(logits - top) into occupancy * softmax, less the occupancy of the node's two arcs."""
    for row in range(start, stop):
        n, t = divmod(row, grad.shape[1])
        for u in range(labels[n] + 1 if t < frames[n] else 0):
            node, line = nodes[n, t, u], grad[n, t, u]
            scale = (node[BLANK] + node[LABEL]) / node[SUM]
            for v in range(len(line)):
                line[v] *= scale
            line[blank] -= node[BLANK]
            if u < labels[n]:
                line[targets[n, u]] -= node[LABEL]


@jit
def _budget(
    start: int,
    stop: int,
    x: Array,
    targets: Array,
    frames: Array,
    labels: Array,
    blank: int,
    nodes: Array,
    terms: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        n, t = divmod(row, x.shape[1])
        factor, leak = terms[0, n], terms[1, n]
        for u in range(x.shape[2]):
            node, line = nodes[n, t, u], out[n, t, u]
            if t >= frames[n] or u > labels[n]:
                line[:] = factor * FLOOR
                continue
            shifted_exp(x[n, t, u], node[TOP], line)
            scale = (factor * (node[BLANK] + node[LABEL]) + leak) / node[SUM]
            for v in range(len(line)):
                line[v] = line[v] * scale + factor * FLOOR
            line[blank] += factor * node[BLANK] + leak
            if u < labels[n]:
                line[targets[n, u]] += factor * node[LABEL] + leak


@dataclass(frozen=True, eq=False)
class Exact:
    """`loss` [N], and `grad` [N, T, U+1, V]: the derivative of the summed loss with respect to the logits.

    An infeasible sample has loss inf and gradient 0. The budgets are computed on first use.
    """

    case: Case = field(repr=False)
    loss: Array
    grad: Array = field(repr=False)
    _nodes: Array = field(repr=False)
    _cache: dict[float, Array] = field(default_factory=dict, repr=False)

    @cached_property
    def void(self) -> Array:
        """Samples with a node that has no softmax, for which no answer is right or wrong."""
        return np.isnan(self.loss)

    @property
    def mean_weights(self) -> Array:
        return np.full(len(self.loss), 1 / len(self.loss))

    @property
    def loss_budget(self) -> Array:
        return next(self.readings(roundoff(self.case.dtype))).budget

    @property
    def grad_budget(self) -> Array:
        return self._form(self.loss_budget, roundoff(self.case.dtype))[1]

    def readings(self, unit: float) -> Iterator[Reading]:
        steps, nodes = self.case.logit_lengths + self.case.target_lengths, self._nodes
        with np.errstate(invalid="ignore"):
            tops = ((nodes[..., BLANK] + nodes[..., LABEL]) * np.abs(nodes[..., TOP])).sum((1, 2))
        loss, tops = np.nan_to_num([self.loss, tops], posinf=0)
        budget = unit * ((steps + 4) * (np.abs(loss) + 2) + 2 * tops + steps * (self.grad.shape[3] / 2))
        yield Reading(self.loss, budget, {"true derivative": partial(self._form, budget, unit)})

    def _form(self, budget: Array, unit: float) -> tuple[Array, Array]:
        if unit not in self._cache:
            values, (_, *rest) = computable(self.case.logits), self.case.arguments.values()
            terms = gradient_terms(budget, self.case.logit_lengths + self.case.target_lengths)
            self._cache[unit] = out = np.empty(values.shape)
            threaded(_budget, values.shape[0] * values.shape[1], out.size, values, *rest, self._nodes, terms, out)
        return self.grad, self._cache[unit]


def reference(case: Case) -> Exact:
    values, (_, *rest) = computable(case.logits), case.arguments.values()
    needed = 8 * values.size + 48 * values[..., 0].size
    require_memory(needed, f"the reference for logits of shape {list(values.shape)}")
    batch, frames, columns, _ = values.shape
    loss, grad, nodes = np.empty(batch), np.zeros(values.shape), np.zeros((batch, frames, columns, 4))
    threaded(_softmax, batch * frames, values.size, values, *rest, nodes, grad)
    threaded(_lattice, batch, nodes.size * 2, case.logit_lengths, case.target_lengths, nodes, loss)
    threaded(_gradient, batch * frames, values.size // 4, *rest, nodes, grad)
    return Exact(case, loss, grad, nodes)


def memory(case: Case) -> float:
    return 48.0 * case.logits.size + 64.0 * case.logits[..., 0].size
