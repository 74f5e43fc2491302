"""A kernel for children that have no torch, and so start in a tenth of the time."""

import numpy as np


def route(x, k, renormalize):
    ids = np.argsort(-x)[:, :k]
    terms = np.exp(x - x.max(1, keepdims=True))
    weights = np.take_along_axis(terms / terms.sum(1, keepdims=True), ids, 1)
    return weights / weights.sum(1, keepdims=True) if renormalize else weights, ids
