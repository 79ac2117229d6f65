"""A plug-in whose implementations are its own NumPy reference, as each library runs that."""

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


def declare(backend, name):
    km.implementation(operation, backend=backend, name=name, returns=True)(
        lambda device: open_backend(backend, None).numpy_compiler.compile(
            ndvi, [np.dtype(np.float32)]
        )
    )


for backend_name in BACKENDS:
    if backend_class(backend_name).as_is_name:
        declare(backend_name, backend_class(backend_name).as_is_name)
