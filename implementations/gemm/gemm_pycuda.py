"""The implementation of gemm in PyCUDA."""

from functools import cache
from math import ceil
from typing import Any

import kernelmatch as km

from .gemm_launch import THREADS, scalars, typed_source


@km.implementation("gemm", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """One element a thread."""
    from pycuda.compiler import SourceModule

    @cache
    def compiled(dtype: Any) -> Any:
        source = typed_source("gemm_plain.cu", dtype)
        return SourceModule(source, no_extern_c=True).get_function("gemm")

    def kernel(c: Any, a: Any, b: Any, alpha: float, beta: float) -> None:
        sizes = {"block": (THREADS, 1, 1), "grid": (ceil(c.size / THREADS), 1)}
        compiled(c.dtype)(c, a, b, *scalars(c, b, alpha, beta), **sizes)

    return kernel
