"""A function as its own reference, and as each library takes it."""

import numpy as np

import kernelmatch as km
from kernelmatch.backends import backend_class, open_backend
from kernelmatch.core.libraries import BACKENDS


def ndvi(nir, red):
    total = nir + red
    return np.where(total > 0, (nir - red) / total, np.zeros(total.shape, np.float32))


operation = km.operation(
    inputs=lambda shape, rng: tuple(rng.random((2, *shape), np.float32)), rtol=1e-5
)(ndvi)


def declare(backend, route):
    km.implementation(operation, backend=backend, name=route, returns=True)(
        lambda device: open_backend(backend, None).numpy_compiler.compile(
            ndvi, [np.dtype(np.float32)]
        )
    )


for each in BACKENDS:
    if backend_class(each).as_is_name:
        declare(each, backend_class(each).as_is_name)
