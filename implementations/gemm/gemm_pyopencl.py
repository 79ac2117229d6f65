"""The implementation of gemm in PyOpenCL."""

from functools import cache
from math import ceil
from typing import Any

import kernelmatch as km

from .gemm_launch import THREADS, scalars, typed_source

MAX_PRODUCTS_ON_A_CPU = 1 << 30


@km.implementation("gemm", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """One element a work-item."""
    import pyopencl as cl

    group = min(THREADS, device.max_threads_per_block)

    @cache
    def compiled(dtype: Any) -> Any:
        if dtype == "float64" and not device.queue.device.double_fp_config:
            raise km.Unsupported(f"{device.name} has no float64")
        return cl.Program(device.context, typed_source("gemm_plain.cl", dtype)).build().gemm

    def kernel(c: Any, a: Any, b: Any, alpha: float, beta: float) -> None:
        if not device.is_gpu and c.size * b.shape[0] > MAX_PRODUCTS_ON_A_CPU:
            raise km.Unsupported("at this size, timing it on a CPU would take minutes")
        items, arrays = ceil(c.size / group) * group, (c.data, a.data, b.data)
        compiled(c.dtype)(device.queue, (items,), (group,), *arrays, *scalars(c, b, alpha, beta))

    return kernel
