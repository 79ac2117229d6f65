"""These plain NumPy functions are written in the ways that people write them."""

import math

import numpy
import numpy as np
import scipy.special
from numpy import sqrt
from numpy.linalg import norm

WEIGHTS = np.array([0.25, 0.5], np.float32)
OFFSET = 1.5


def squared(x):
    return numpy.multiply(x, x)


def length(x, y):
    return sqrt(squared(x) + squared(y))


def shifted_by(shift):
    xp = np

    def uses_its_module(x, y, gain=2.0):
        return xp.maximum(length(x, y) * gain, OFFSET) * WEIGHTS[1] + shift + norm(y[0])

    return uses_its_module


uses_its_module = shifted_by(0.5)


def imports_inside(x):
    import numpy as inner

    with inner.errstate(all="ignore"):
        rows = inner.cumsum(inner.ones(x.shape, inner.float32), axis=0)
        inner.add(rows, x, out=rows)
    return rows


def updates(gain, y, x):
    y[1:] += gain * x[1:]


def hands_back(y, x):
    y += x
    return y, x.sum()


def views(x):
    return x, x.T, np.broadcast_to(x[0] + x[0], x.shape)


def masks(x):
    y = x.copy()
    y[y < 1.5] = 0
    return y


def writes_through_views(y, x):
    inner = y[1:]
    inner[:, 0] = x[1:, 0]
    y[0] = x[0] + x[0]
    y.T[-1] *= 2


def repeats(x, times=3, gain=2.0):
    y = x.copy()
    for _ in range(times):
        y *= math.sqrt(gain)
    return y


def on_the_host(x):
    return scipy.special.struve(0, x)  # No library has this.


def leaves_the_library(x):
    return 2 * on_the_host(x)
