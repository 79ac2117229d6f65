"""The implementations of log10 in Numba CUDA."""

import math
from typing import Any

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE
from ..common.numba_intrinsics import vector_loader, vector_storer

THREADS = 256


@km.implementation("log10", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one pixel a thread."""
    from numba import cuda

    @cuda.jit
    def log10(out: Any, image: Any) -> None:
        i = cuda.grid(1)
        if i < image.size:
            out.flat[i] = math.log10(image.flat[i])

    return lambda out, image: log10[math.ceil(image.size / THREADS), THREADS](out, image)


@km.implementation("log10", backend="numba-cuda", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Four pixels a thread, moved by 16-byte loads and stores written as intrinsics."""
    from numba import cuda

    load_quad = vector_loader("float32", 4, index_vectors=True)
    store_quad = vector_storer("float32", 4, index_vectors=True)

    @cuda.jit
    def log10(out: Any, image: Any) -> None:
        quad = cuda.grid(1)
        if 4 * quad + 4 <= image.size:
            a, b, c, d = load_quad(image, quad)
            store_quad(out, quad, (math.log10(a), math.log10(b), math.log10(c), math.log10(d)))
        else:
            for i in range(4 * quad, image.size):
                out.flat[i] = math.log10(image.flat[i])

    return lambda out, image: log10[math.ceil(image.size / (4 * threads)), threads](out, image)
