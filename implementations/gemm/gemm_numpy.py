"""The implementation of gemm in NumPy."""

from typing import Any

import kernelmatch as km


@km.implementation("gemm", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """NumPy's BLAS, on all cores."""

    def kernel(c: Any, a: Any, b: Any, alpha: float, beta: float) -> None:
        product = a @ b
        product *= alpha
        if beta != 1:
            c *= beta
        c += product

    return kernel
