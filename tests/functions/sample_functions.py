"""These are functions of the kinds that users bring, each with example arguments."""

from itertools import pairwise

import numpy as np

rng = np.random.default_rng(7)
GAIN = 3


def _squared(x):
    return x * x


def with_helper(x, y, offset=0.5):
    return GAIN * _squared(x) - y + offset


def diffuse(steps, now, spare):
    for _ in range(steps):
        spare[1:-1] = (now[:-2] + now[1:-1] + now[2:]) / 3
        now[1:-1] = spare[1:-1]


def scaled_product(alpha, c, a, b):
    c[...] = alpha * (a @ b) + c


def sparse_rows(starts, columns, values, x):
    rows = pairwise(starts)
    return np.array([values[a:b] @ x[columns[a:b]] for a, b in rows])


def factor(a):
    return np.linalg.cholesky(a)


def spectrum(n, x):
    k = np.arange(n)
    return np.exp(-2j * np.pi * np.outer(k, k) / n) @ x


def rings(rows, columns, pitch):
    y, x = np.ogrid[:rows, :columns]
    return np.cos(np.hypot(x, y) * pitch), (x + y) % 3


def padded(field, inner):
    inner += field[2:, 2:] - field[:-2, :-2]


def layered(field, inner):
    inner += field[4:, 4:] - field[:-4, :-4]


def binned(places, weights):
    bins = (places * 200).astype(int)
    return np.bincount(bins, weights, 201)[:200] / np.bincount(bins, None, 201)[:200]


def relax(rod):
    """The example is a straight line, so this writes to it without changing its values."""
    rod[1:-1] = (rod[:-2] + rod[2:]) / 2


def one_shape(x):
    return x.reshape(5, 7, 6).sum(axis=1)


def rewrites(x, scratch):
    scratch[:] = 0
    return {"low": x.min(), "rest": x - x.min()}


def settle(x):
    """The loop ends on the example, whose values are whole numbers, but never on fractions."""
    y = x.copy()
    while y.any():
        y = np.where(y != 0, y - 1, 0)
    return x + 1


def transposed(x):
    return x.T


def _sparse():
    dense = rng.random((90, 70)) * (rng.random((90, 70)) < 0.2)
    starts = np.r_[0, np.cumsum((dense > 0).sum(axis=1))].astype(np.uint32)
    return starts, np.nonzero(dense)[1].astype(np.uint32), dense[dense > 0], rng.random(70)


_ROOT = rng.standard_normal((48, 48))
EXAMPLES = {
    with_helper: (*rng.random((2, 40, 40), np.float32),),
    diffuse: (6, rng.random(300), np.zeros(300)),
    scaled_product: (np.float32(1.5), *(rng.random(s) for s in ((30, 40), (30, 50), (50, 40)))),
    sparse_rows: _sparse(),
    factor: (_ROOT @ _ROOT.T + np.eye(48),),
    spectrum: (100, rng.random(100) + 1j * rng.random(100)),
    rings: (30, 50, 0.25),
    padded: (rng.random((34, 52)), rng.random((32, 50))),
    layered: (rng.random((28, 28, 20)), rng.random((24, 24, 20))),
    binned: (*rng.random((2, 6000)),),
    relax: (np.arange(40.0),),
    one_shape: (rng.random(210),),
    rewrites: (rng.random(50), np.zeros(50)),
    settle: (rng.integers(1, 5, 40).astype(float),),
    transposed: (rng.random((20, 30)),),
}
