"""What rounding can do to a cross-entropy loss and its gradient.

The letters are those of softmax.py. A row's maximum is m, a class lies d = m - z below it, and M = min(|m|, 65,504).

An exponent is off by ε = u·(4 + 3M + 3d), since it may be computed as exp2(z·log2(e) - m·log2(e)) or as exp(z - L).
A scale adds 2u·|z|, for rounding itself and the product. A cap c adds 4u·(|z| + c), since a tanh that is built from
exp cancels near 0. `_of_sum` gives the error σ of adding up the exponentials.

L is off by η = Σ p·ε + u·(4 + 2·(L - m)) + σ: each term passes on its error, and the logarithm is rounded.

The loss is off by A·η + Σ a·ε + 4u·loss + 2k·|L|·η, since L - z keeps the errors of both terms, however small their
difference. The smoothing term adds u·V/8·(that term + smoothing·M), for V terms of one sign that may be added before m
is subtracted.

A gradient element is off by (A + 2k·|L|)·p·(ε + η) + 2k·η·p, plus 8u times each of its terms. With smoothing, torch
adds up the shares to get A, which costs p·u·A·V/4, and at most p times the smoothing. All this is multiplied by the
slope of the scale and the cap. A cap adds 24u times the gradient with respect to z.

With half input of roundoff h, the log-probabilities may be rounded, which adds 2h·|ln p| to ε. The loss and each term
of the gradient may be rounded three times. In bfloat16, a likely target's gradient p - 1 may therefore be off by about
3%, plus up to 12.5% from the sum. That stays under 20% while 1 - p is at least 0.001, whereas a kernel that rounds p
itself is off by 100%.
"""

import numpy as np

from ..core.arrays import HALVES, Array, own_roundoff, smallest_normal, storage_error
from .softmax import Softmax

_LARGEST_OFFSET = 65504.0  # as in float16. A row that lies further from zero is excused no more than one there
_CHAINS = 8  # the partial sums that a vectorised loop keeps at least: 256 bits of float32
_FLUSHED = smallest_normal("float32")


class Budget:
    """For the rows of a `Softmax`, in the roundoff u. An exponent d below the maximum is off by `base` + `rate`·d."""

    def __init__(self, rows: Softmax, u: float) -> None:
        case, self.rows, self.u = rows.case, rows, u
        self.h = own_roundoff(case.dtype) if case.dtype in HALVES else 0
        of_scale_and_cap = u * (2 * (case.logit_scale != 1) + 4 * (case.softcap > 0))
        self.offset = np.minimum(np.abs(rows.top), _LARGEST_OFFSET)
        self.base = u * (4 + 3 * self.offset + 4 * case.softcap) + of_scale_and_cap * np.abs(rows.top)
        self.rate, self.depth = 3 * u + of_scale_and_cap, -np.maximum(rows.shifted, -800)  # deeper than that, p is 0
        self.mass = rows.hard + rows.soft.sum()
        mean_depth = np.einsum("rv,rv->r", rows.p, self.depth)[:, None]
        self.of_lse = self.base + self.rate * mean_depth + u * (4 + 2 * rows.log_sum) + self._of_sum()

    def _of_sum(self) -> Array:
        """The relative error of adding up the exponentials. No addition loses more than its term, or than u.

        A vectorised loop meets that bound in one of its chains. Outside half precision a plain loop is allowed for too:
        it rounds each term to the last place of the whole sum, and what that loses is measured here.
        """
        p = self.rows.p
        vectorised = np.minimum(p, self.u).sum(1, keepdims=True) / _CHAINS
        if self.h:
            return vectorised
        last_place = 2 * self.u / 2 ** (self.rows.log_sum / np.log(2) % 1)
        in_places = p / last_place
        return vectorised + 1.25 * last_place * np.abs((np.rint(in_places) - in_places).sum(1, keepdims=True))

    def of_loss(self) -> Array:
        rows, u, case = self.rows, self.u, self.rows.case
        smoothing = u * case.classes / 8 * (rows.smoothing_loss() + rows.soft.sum() * self.offset)
        z_loss = 2 * case.z_loss * np.abs(rows.lse) * self.of_lse
        relative = (self.rate + 4 * u + 3 * self.h) * rows.loss()
        return rows.kept * (self.mass * (self.of_lse + self.base) + smoothing + z_loss + relative)

    def of_gradient(self, of_z: Array) -> Array:
        """of_z: the exact gradient with respect to z."""
        rows, u, case = self.rows, self.u, self.rows.case
        of_log_p = (self.rate + 2 * self.h) * self.depth + (self.base + self.of_lse + 2 * self.h * rows.log_sum)
        factor = self.mass + 2 * case.z_loss * np.abs(rows.lse)
        of_factor = np.minimum(u * self.mass * case.classes / 4, rows.soft.sum()) + 2 * case.z_loss * self.of_lse
        of_p = of_log_p * (1 + of_log_p)  # at least expm1 of it, as far as a budget means anything
        terms = (np.abs(of_z) + 2 * (rows.p * np.abs(rows.rest) + rows.soft)) * rows.slope
        allowed = (rows.p * (factor * of_p + of_factor) + _FLUSHED * (1 + factor)) * rows.slope + 8 * u * terms
        if case.softcap:  # 1 - tanh² cancels where the cap bites
            allowed += 24 * u * case.logit_scale * np.abs(of_z) * rows.kept
        return allowed + storage_error(terms, case.dtype, roundings=3) if self.h else allowed
