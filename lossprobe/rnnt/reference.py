"""The exact transducer loss (Graves, 2012) and gradient in float64, and the rounding budget that goes with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..core.arrays import HALVES, Array, computable, log_softmax, require_memory
from ..core.compiled import jit, largest, log_add, shifted_exp, threaded, total
from ..sequence.budget import FLOOR, gradient_terms, half_log_prob_error, half_occupancy_error, half_term_error
from ..sequence.exact import TRUE_FORM, ExactLoss, Reading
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
class ExactRnnt(ExactLoss):
    """`loss` [N], and `grad` [N, T, U+1, V] with respect to the logits."""

    case: Case = field(repr=False)
    loss: Array
    grad: Array = field(repr=False)
    _nodes: Array = field(repr=False)
    _cache: dict[float, Array] = field(default_factory=dict, repr=False)

    @cached_property
    def void(self) -> Array:
        """Samples with a node that has no softmax."""
        return np.isnan(self.loss)

    @property
    def mean_weights(self) -> Array:
        return np.full(len(self.loss), 1 / len(self.loss))

    def readings(self, unit: float) -> Iterator[Reading]:
        """There is one, with B = u·[(n + 4)·(|loss| + 2) + 2X + n·V/2] for a path of n = T + U steps."""
        steps, nodes = self.case.logit_lengths + self.case.target_lengths, self._nodes
        with np.errstate(invalid="ignore"):
            tops = ((nodes[..., BLANK] + nodes[..., LABEL]) * np.abs(nodes[..., TOP])).sum((1, 2))
        loss, tops = np.nan_to_num([self.loss, tops], posinf=0)
        budget = unit * ((steps + 4) * (np.abs(loss) + 2) + 2 * tops + steps * (self.case.classes / 2))
        yield Reading(self.loss, budget + self._half_loss_budget, {TRUE_FORM: partial(self._form, budget, unit)})

    def _form(self, loss_budget: Array, unit: float) -> tuple[Array, Array]:
        """The gradient and its budget, F·(softmax term + occupancy term + FLOOR) + K·(p + used)."""
        if unit not in self._cache:
            values, (_, *rest) = computable(self.case.logits), self.case.arguments.values()
            terms = gradient_terms(loss_budget, self.case.logit_lengths + self.case.target_lengths)
            budget = np.empty(values.shape)
            threaded(_budget, values.shape[0] * values.shape[1], budget.size, values, *rest, self._nodes, terms, budget)
            if self.case.dtype in HALVES:
                self._allow_for_halves(budget)
            self._cache[unit] = budget
        return self.grad, self._cache[unit]

    @cached_property
    def _half_loss_budget(self) -> Array:
        """With half input, the softmax may be half."""
        budget = np.zeros(len(self.loss))
        if self.case.dtype in HALVES:
            for sample, arcs, log_probs in self._samples():
                budget[sample] = (arcs * half_log_prob_error(log_probs, self.case.dtype)).sum()
        return budget

    def _allow_for_halves(self, budget: Array) -> None:
        """So may the gradient's two terms: a node's occupancy times its softmax, and the occupancy of its arcs."""
        dtype = self.case.dtype
        for sample, arcs, log_probs in self._samples():
            errors, p = half_log_prob_error(log_probs, dtype), np.exp(log_probs)
            of_arcs = half_occupancy_error(arcs, errors, dtype) + half_term_error(arcs, dtype)
            node, of_node = arcs.sum(-1, keepdims=True), of_arcs.sum(-1, keepdims=True)
            of_softmax = p * (of_node + node * np.expm1(np.minimum(errors, 100))) + half_term_error(node * p, dtype)
            budget[sample, : arcs.shape[0], : arcs.shape[1]] += of_arcs + of_softmax

    def _samples(self) -> Iterator[tuple[int, Array, Array]]:
        """Each sample that has an answer, with the occupancy of its arcs and its log-probabilities: [T, U+1, V]."""
        case = self.case
        for sample in np.flatnonzero(np.isfinite(self.loss)).tolist():
            frames, labels = case.logit_lengths[sample], case.target_lengths[sample]
            log_probs = log_softmax(case.logits[sample, :frames, : labels + 1])
            nodes, arcs = self._nodes[sample, :frames, : labels + 1], np.zeros(log_probs.shape)
            arcs[..., case.blank] = nodes[..., BLANK]
            arcs[:, np.arange(labels), case.targets[sample, :labels]] = nodes[:, :labels, LABEL]
            yield sample, arcs, log_probs


def reference(case: Case) -> ExactRnnt:
    """loss[n] = -ln Σ_paths Π_steps softmax(logits[n, t, u])[blank or the next label], from (0, 0) to a last blank.

    Nodes beyond a sample's lengths are ignored, and get a gradient of 0.
    """
    values, (_, *rest) = computable(case.logits), case.arguments.values()
    needed = 8 * values.size + 48 * values[..., 0].size
    require_memory(needed, f"the reference for logits of shape {list(values.shape)}")
    batch, frames, columns, _ = values.shape
    loss, grad, nodes = np.empty(batch), np.zeros(values.shape), np.zeros((batch, frames, columns, 4))
    threaded(_softmax, batch * frames, values.size, values, *rest, nodes, grad)
    threaded(_lattice, batch, nodes.size * 2, case.logit_lengths, case.target_lengths, nodes, loss)
    threaded(_gradient, batch * frames, values.size // 4, *rest, nodes, grad)
    return ExactRnnt(case, loss, grad, nodes)
