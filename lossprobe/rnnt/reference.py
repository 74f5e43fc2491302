"""The exact transducer loss (Graves, 2012) and gradient in float64, and the rounding budget that goes with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ..core.arrays import HALVES, Array, computable, frozen, log_softmax, require_memory
from ..core.compiled import jit, largest, log_add, shifted_exp, threaded, total
from ..core.exact_rows import ExactRows, Rows, as_rows, blocks, row_numbers
from ..core.verdict import Cause
from ..loss.exact import TRUE_FORM, Reading
from ..sequence.budget import FLOOR, gradient_terms, half_log_prob_error, half_occupancy_error, half_term_error
from ..sequence.exact import ExactSequenceLoss
from .case import NO_CLAMP, Case

# What is kept for each node (n, t, u). BLANK and LABEL hold log-probabilities at first, and occupancies at the end.
TOP, SUM, BLANK, LABEL = range(4)
NO_LABEL, PADDING = -1, -2  # in place of the label that leaves a node


@jit
def _softmax(x: Array, leaving: Array, blank: int, nodes: Array) -> None:
    spare = np.empty(x.shape[1])
    for row in range(len(x)):
        scores, node, label = x[row], nodes[row], leaving[row]
        if label != PADDING:
            node[TOP] = top = largest(scores)
            shifted_exp(scores, top, spare)
            node[SUM] = total(spare)
            log_sum = math.log(node[SUM])
            node[BLANK] = scores[blank] - top - log_sum
            node[LABEL] = -np.inf if label == NO_LABEL else scores[label] - top - log_sum


@jit
def _as_they_are(x: Array, leaving: Array, blank: int, nodes: Array) -> None:
    """With no softmax, TOP is the node's logsumexp if that is positive: the most that it adds to a path's weight."""
    _softmax(x, leaving, blank, nodes)
    for row in range(len(x)):
        scores, node, label = x[row], nodes[row], leaving[row]
        if label != PADDING:
            node[TOP] = 0.0 if node[TOP] == -np.inf else np.maximum(node[TOP] + math.log(node[SUM]), 0.0)
            node[BLANK] = scores[blank]
            node[LABEL] = -np.inf if label == NO_LABEL else scores[label]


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
    x: Array,
    leaving: Array,
    blank: int,
    boost: float,
    fused: bool,
    nodes: Array,
    terms: Array,
    grad: Array,
    budget: Array,
) -> None:
    """A node's occupancy times its softmax, less the occupancy of its two arcs; and the budget of that.

    boost: what FastEmit multiplies a label's occupancy by, in both terms.
    """
    for row in range(len(x)):
        node, label, line, allowed = nodes[row], leaving[row], grad[row], budget[row]
        factor, leak = terms[row, 0], terms[row, 1] * boost
        if label == PADDING:
            line[:], allowed[:] = 0.0, factor * FLOOR
            continue
        emitted = boost * node[LABEL]
        if fused:
            shifted_exp(x[row], node[TOP], line)
            occupancy = node[BLANK] + emitted
            scale, of_softmax = occupancy / node[SUM], (factor * occupancy + leak) / node[SUM]
            for v in range(len(line)):
                allowed[v] = line[v] * of_softmax + factor * FLOOR
                line[v] *= scale
        else:
            line[:], allowed[:] = 0.0, factor * FLOOR
        line[blank] -= node[BLANK]
        allowed[blank] += factor * node[BLANK] + leak
        if label != NO_LABEL:
            line[label] -= emitted
            allowed[label] += factor * emitted + leak


@dataclass(frozen=True, eq=False)
class ExactRnnt(ExactSequenceLoss):
    """`loss` [N], and `grad` [N, T, U+1, V] with respect to the logits. FastEmit and a clamp change only `grad`.

    Only a few numbers are kept for each node. The judge has the gradient made from those, some nodes at a time.
    """

    case: Case = field(repr=False)
    loss: Array
    _nodes: Array = field(repr=False)  # [N, T, U+1, 4]
    _leaving: Array = field(repr=False)  # the label that leaves each node, [N·T·(U+1)]

    @cached_property
    def grad(self) -> Array:  # type: ignore[override]
        values, unjudged = self.case.logits, np.zeros((self.case.batch_size, 2))
        require_memory(8 * values.size, f"the gradient of shape {list(values.shape)}")
        grad = np.empty(as_rows(values).shape)

        def fill(start: int, stop: int) -> None:
            for rows in blocks(start, stop, self.case.classes):
                grad[rows] = self._clamped(self._in_full_precision(unjudged, rows)[0])

        threaded(fill, len(grad), grad.size)
        return grad.reshape(values.shape)

    @cached_property
    def void(self) -> Array:
        """Samples with a node that has no softmax."""
        return np.isnan(self.loss)

    @property
    def mean_weights(self) -> Array:
        return np.full(len(self.loss), 1 / len(self.loss))

    def readings(self, unit: float) -> Iterator[Reading]:
        """B = u·[(n + 4)·(|loss| + 2) + 2X + n·V/2] for a path of n = T + U steps. FastEmit may scale the loss.

        With no softmax, B = u·(n + 4)·(|loss| + X + 2): partial sums may exceed the loss by as much as X.
        X is a posterior-weighted sum over the nodes: of the largest |logit|, which a softmax subtracts, or else of
        max(0, logsumexp).
        """
        case, (loss, tops) = self.case, self._magnitudes
        steps = case.logit_lengths + case.target_lengths
        if case.fused_log_softmax:
            budget = unit * ((steps + 4) * (loss + 2) + 2 * tops + steps * (case.classes / 2))
        else:
            budget = unit * (steps + 4) * (loss + tops + 2)
        gradient = partial(self._truth, gradient_terms(budget, steps).T)
        if case.dtype in HALVES:
            budget = budget + self._half_errors[0]
        plain = Reading(
            self.loss, budget, {TRUE_FORM: gradient}, clipped_last=None if case.clamp == NO_CLAMP else gradient
        )
        yield plain
        if case.fastemit_lambda:
            boost, words = 1 + case.fastemit_lambda, "it multiplies the loss by 1 + fastemit_lambda, as NeMo does"
            yield replace(plain, loss=boost * self.loss, budget=boost * budget, convention=Cause.FASTEMIT, words=words)

    def occupancy(self) -> tuple[Array, Array]:
        """Of each node's blank, and of its label, each at that class of an array in the shape of the logits."""
        nodes, shape = as_rows(self._nodes), self.case.logits.shape
        blank, label = np.zeros((2, len(nodes), self.case.classes))
        blank[:, self.case.blank] = nodes[:, BLANK]
        rows = np.flatnonzero(self._leaving >= 0)
        label[rows, self._leaving[rows]] = nodes[rows, LABEL]
        return blank.reshape(shape), label.reshape(shape)

    @cached_property
    def _magnitudes(self) -> Array:
        """|loss| and X, the sum of the largest |logit| along a typical path: [2, N]."""
        with np.errstate(invalid="ignore"):
            tops = ((self._nodes[..., BLANK] + self._nodes[..., LABEL]) * np.abs(self._nodes[..., TOP])).sum((1, 2))
        return np.abs(np.nan_to_num([self.loss, tops], posinf=0))

    def _truth(self, terms: Array, upstream: Array | None = None) -> ExactRows:
        """The gradient and its budget, F·(softmax term + occupancy term + FLOOR) + K·(p + used). `terms` is [N, 2].

        The softmax term is p times the node's occupancy. FastEmit multiplies a label's terms and errors by 1 + λ.
        Clipping never widens an error. To clip after multiplying by `upstream` [N] is to clip at clamp / |upstream|.
        """

        def of_rows(rows: Rows) -> tuple[Array, Array]:
            grad, budget = self._in_full_precision(terms, rows)
            if self.case.dtype in HALVES:
                self._allow_for_halves(rows, budget)
            return self._clamped(grad, 1.0 if upstream is None else upstream[self._samples(rows), None]), budget

        return ExactRows(self.case.logits.shape, of_rows)

    def _clamped(self, grad: Array, upstream: Array | float = 1.0) -> Array:
        if self.case.clamp == NO_CLAMP:
            return grad
        limit = self.case.clamp / np.fmax(np.abs(upstream), 1e-300)
        return grad.clip(-limit, limit)

    def _in_full_precision(self, terms: Array, rows: Rows) -> tuple[Array, Array]:
        x, nodes = frozen(computable(as_rows(self.case.logits)[rows])), as_rows(self._nodes)[rows]
        grad, budget = np.empty(x.shape), np.empty(x.shape)
        settings = self.case.blank, 1 + self.case.fastemit_lambda, self.case.fused_log_softmax
        _gradient(x, self._leaving[rows], *settings, nodes, terms[self._samples(rows)], grad, budget)
        return grad, budget

    def _samples(self, rows: Rows) -> Array:
        """The sample that each of these nodes belongs to."""
        return row_numbers(rows, len(self._leaving)) // (len(self._leaving) // len(self.loss))

    def _answered(self, rows: Rows) -> Array:
        """Which of these nodes are no padding, and in a sample that has an answer."""
        return (self._leaving[rows] != PADDING) & np.isfinite(self.loss)[self._samples(rows)]

    @cached_property
    def _half_errors(self) -> tuple[Array, Array]:
        """With half input the softmax may be half. What that adds to each loss [N], and each node's arcs [M, 2]."""
        case, nodes = self.case, as_rows(self._nodes)
        of_losses, of_arcs = np.zeros(len(self.loss)), np.zeros((len(nodes), 2))
        for sample, own in enumerate(np.arange(len(nodes)).reshape(len(self.loss), -1)):
            rows = own[self._answered(own)]
            if not case.fused_log_softmax:
                of_arcs[rows] = half_term_error(nodes[rows, BLANK:], case.dtype)
                continue
            classes = np.stack([np.full(len(rows), case.blank), self._leaving[rows]], 1)
            log_probs = as_rows(case.logits)[rows[:, None], classes] - nodes[rows, TOP, None]
            errors = half_log_prob_error(log_probs - np.log(nodes[rows, SUM, None]), case.dtype)
            arcs = nodes[rows, BLANK:]
            of_losses[sample] = (arcs * errors).sum()
            of_arcs[rows] = half_occupancy_error(arcs, errors, case.dtype) + half_term_error(arcs, case.dtype)
        return of_losses, of_arcs

    def _allow_for_halves(self, rows: Rows, budget: Array) -> None:
        """So may the gradient's two terms: a node's occupancy times its softmax, and the occupancy of its arcs."""
        dtype, kept = self.case.dtype, self._answered(rows)
        log_probs, of_arcs = log_softmax(as_rows(self.case.logits)[rows][kept]), self._half_errors[1][rows][kept]
        node, of_node = as_rows(self._nodes)[rows][kept, BLANK:].sum(1, keepdims=True), of_arcs.sum(1, keepdims=True)
        extra = np.zeros(log_probs.shape)
        if self.case.fused_log_softmax:
            errors, p = half_log_prob_error(log_probs, dtype), np.exp(log_probs)
            extra = p * (of_node + node * np.expm1(np.minimum(errors, 100))) + half_term_error(node * p, dtype)
        extra[:, self.case.blank] += of_arcs[:, 0]
        extra[np.arange(len(extra)), self._leaving[rows][kept]] += of_arcs[:, 1]  # which is 0 where there is no label
        budget[kept] += (1 + self.case.fastemit_lambda) * extra


def reference(case: Case) -> ExactRnnt:
    """loss[n] = -ln Σ_paths Π_steps softmax(logits[n, t, u])[blank or the next label], from (0, 0) to a last blank.

    Nodes beyond a sample's lengths are ignored, and get a gradient of 0. Unfused, there is no softmax.
    """
    x, leaving = as_rows(case.logits), _labels_leaving(case)
    require_memory(64 * len(x), f"the reference for logits of shape {list(case.logits.shape)}")
    loss, nodes = np.empty(case.batch_size), np.zeros((*case.logits.shape[:-1], 4))
    weigh_arcs = _softmax if case.fused_log_softmax else _as_they_are

    def normalise(start: int, stop: int) -> None:
        for rows in blocks(start, stop, case.classes):
            weigh_arcs(computable(x[rows]), leaving[rows], case.blank, as_rows(nodes)[rows])

    threaded(normalise, len(x), x.size)
    threaded(_lattice, case.batch_size, nodes.size * 2, case.logit_lengths, case.target_lengths, nodes, loss)
    return ExactRnnt(case, loss, nodes, leaving)


def _labels_leaving(case: Case) -> Array:
    labels = np.full((case.batch_size, case.logits.shape[2]), NO_LABEL, np.int32)
    samples, positions = np.nonzero(case.labelled)
    labels[samples, positions] = case.targets[samples, positions]
    return np.where(case.live, labels[:, None], np.int32(PADDING)).ravel()
