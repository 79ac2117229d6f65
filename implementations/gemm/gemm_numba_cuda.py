"""The implementation of gemm in Numba CUDA."""

from math import ceil
from typing import Any

import kernelmatch as km

from .gemm_launch import THREADS, scalars


@km.implementation("gemm", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """One element a thread."""
    from numba import cuda

    @cuda.jit
    def gemm(c: Any, a: Any, b: Any, alpha: Any, beta: Any, m: int, n: int, k: int) -> None:
        row, column = divmod(cuda.grid(1), n)
        if row < m:
            total = a[row, 0] * b[0, column]  # A bare 0 would turn float32 sums into float64.
            for i in range(1, k):
                total += a[row, i] * b[i, column]
            c[row, column] = alpha * total + beta * c[row, column]

    def kernel(c: Any, a: Any, b: Any, alpha: float, beta: float) -> None:
        gemm[ceil(c.size / THREADS), THREADS](c, a, b, *scalars(c, b, alpha, beta))

    return kernel
