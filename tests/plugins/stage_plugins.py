"""This plug-in has stages of every shape, for NumPy and each GPU library that takes array code."""

import numpy as np

import kernelmatch as km

BACKENDS = ("numpy", "pyopencl", "cupy")


def image(shape, rng):
    return 1 + rng.random(shape, np.float32)


def implement(operation, kernel, backends=BACKENDS, **options):
    for backend in backends:
        km.implementation(operation, backend=backend, name="plain", **options)(lambda _: kernel)


def assign(out, value):
    out[...] = value


@km.operation(inputs=image, by_rows=True)
def gain(x, by=2.0):
    return x * np.float32(by)


@km.operation(inputs=image, updates="x")
def lift(x, by=0.5):
    x += np.float32(by)


@km.operation(inputs=image)
def both(x):
    return x + np.float32(1), x * np.float32(3)


@km.operation(inputs=lambda shape, rng: (image(shape, rng), image(shape, rng)), by_rows=True)
def ratio(top, bottom):
    return top / bottom


@km.operation(inputs=image, derive=lambda x: {"peak": float(x.max())})
def normalise(x, *, peak):
    return x / np.float32(peak)


@km.operation(inputs=image)
def extremes(x):
    return x.min(), x.max()


@km.operation(inputs=image)
def halve(x):
    return x[::2, ::2].copy()


@km.operation(inputs=lambda shape, rng: rng.random(shape), by_rows=True, name="x+1")
def plus_one(x):
    return x + 1


def lifting(x, by):
    x += np.float32(by)


def filling_both(out, x):
    assign(out[0], x + np.float32(1))
    assign(out[1], x * np.float32(3))


implement(gain, lambda x, by: x * np.float32(by), returns=True)
implement(lift, lifting)
implement(both, filling_both)
implement(ratio, lambda out, top, bottom: assign(out, top / bottom))
implement(normalise, lambda out, x, peak: assign(out, x / np.float32(peak)))
implement(extremes, lambda x: (x.min(), x.max()), ("numpy", "cupy"), returns=True)
implement(halve, lambda out, x: assign(out, x[::2, ::2]), ("numpy", "cupy"))
implement(plus_one, lambda out, x: assign(out, x + 1))
