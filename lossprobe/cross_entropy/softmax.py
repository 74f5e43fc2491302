"""The formulas of cross-entropy in float64, for a few rows at a time.

A row has V logits x and a target y. With a scale s, a cap c, smoothing e, class weights w and a z-loss factor k:

    z_j = c·tanh(s·x_j / c), or s·x_j with no cap        L = ln Σ exp(z_j)        p_j = exp(z_j - L)
    a_j = w_j·((1 - e)·[j = y] + e / V)                  A = Σ a_j
    loss = Σ a_j·(L - z_j) + k·L²                        dloss/dx_j = ((A + 2kL)·p_j - a_j)·dz_j/dx_j

Terms with a_j = 0 are left out, so that a mask of -inf is harmless without smoothing.
"""

import numpy as np

from ..core.arrays import Array
from ..core.compiled import shifted_exp
from ..core.exact_rows import Rows
from .case import Case


class Softmax:
    """The terms of those formulas for R rows, each [R, V] or [R, 1]. An ignored row has a loss and a gradient of 0."""

    def __init__(self, case: Case, rows: Rows) -> None:
        self.case, self.kept = case, case.targets[rows, None] != case.ignore_index
        z = case.logits[rows].astype(float)
        z[~self.kept[:, 0]] = 0
        z *= case.logit_scale
        self.slope = self.kept * case.logit_scale  # dz/dx
        if case.softcap:
            z = case.softcap * np.tanh(z / case.softcap)
            self.slope = self.slope * (1 - (z / case.softcap) ** 2)
        each = np.arange(len(z))[:, None]
        self.target, best = (each, case.targets[rows, None] * self.kept), (each, z.argmax(1)[:, None])
        self.top = z[best]
        z -= self.top
        self.shifted, self.p = z, np.empty_like(z)
        shifted_exp(z.ravel(), 0.0, self.p.ravel())

        self.p[best] = 0  # so that a confident row's small loss keeps all its digits
        self.log_sum = np.log1p(self.p.sum(1, keepdims=True)) + z[best]  # which is 0, or NaN if there is no softmax
        self.p[best] = 1
        self.p *= np.exp(-self.log_sum)
        self.lse, self.nll = self.top + self.log_sum, self.log_sum - z[self.target]

        weight = np.broadcast_to(1.0 if case.weight is None else case.weight.astype(float), case.classes)
        self.hard = (1 - case.label_smoothing) * weight[self.target[1]]  # a_y without its smoothing
        self.soft = case.label_smoothing / case.classes * weight if case.label_smoothing else np.zeros(1)
        self.rest = self.soft.sum() + 2 * case.z_loss * self.lse  # A + 2kL, less `hard`

    def smoothing_loss(self) -> Array | float:
        if not self.case.label_smoothing:
            return 0.0
        return np.sum(self.soft * (self.log_sum - self.shifted), 1, where=self.soft > 0, keepdims=True)

    def loss(self) -> Array:
        hard = np.where(self.hard > 0, self.hard * self.nll, 0)
        return self.kept * (hard + self.smoothing_loss() + self.case.z_loss * self.lse * self.lse)

    def gradient_of_z(self) -> Array:
        """The target's p - 1 comes from its loss, since the subtraction would cancel in a confident row."""
        grad = self.p * (self.hard + self.rest)
        grad[self.target] = self.p[self.target] * self.rest + self.hard * np.expm1(-self.nll)
        grad -= self.soft
        return grad
