"""A gradient that rests on the reference's loss alone."""

import numpy as np

import lossprobe as lp


def central_differences(case):
    grad = np.zeros(case.values.shape)
    for at in np.ndindex(grad.shape):
        step = np.zeros(grad.shape)
        step[at] = 1e-5
        up, down = (lp.reference(case.with_values(case.values + s)).loss.sum() for s in (step, -step))
        grad[at] = (up - down) / 2e-5
    return grad
