"""The implementations of gemm in CuPy."""

from typing import Any

import kernelmatch as km

from .gemm_launch import scalars


@km.implementation("gemm", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """One element a thread, as an ElementwiseKernel that indexes a and b itself."""
    import cupy

    gemm = cupy.ElementwiseKernel(
        "raw T a, raw T b, T alpha, T beta, int32 m, int32 n, int32 k",
        "T c",
        """
        ptrdiff_t row = i / n, column = i % n;
        T sum = 0;
        for (ptrdiff_t j = 0; j < k; ++j)
            sum += a[row * k + j] * b[j * n + column];
        c = alpha * sum + beta * c;
        """,
        "gemm",
    )
    return lambda c, a, b, alpha, beta: gemm(a, b, *scalars(c, b, alpha, beta), c)


@km.implementation("gemm", backend="cupy")
def library(device: km.Device) -> km.Kernel:
    """cuBLAS, in full precision. TF32 would round the inputs to 10 bits."""
    from cupy import cublas
    from cupy.cuda import cublas as raw
    from cupy.cuda import get_cublas_handle

    def kernel(c: Any, a: Any, b: Any, alpha: float, beta: float) -> None:
        raw.setMathMode(get_cublas_handle(), raw.CUBLAS_DEFAULT_MATH)
        cublas.gemm("N", "N", a, b, c, alpha, beta)

    return kernel
