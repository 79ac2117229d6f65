"""The implementation of peak_hue in PyOpenCL."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .peak_hue_launch import COLUMNS, ROWS, compiler_options


@km.implementation("peak_hue", backend="pyopencl")
def tuned(device: km.Device) -> km.Kernel:
    """One launch of one work-group."""
    import pyopencl as cl

    columns = min(COLUMNS, device.max_threads_per_block)
    group = columns, min(ROWS, device.max_threads_per_block // columns)
    source = Path(__file__).with_name("peak_hue_tuned.cl").read_text()
    search = cl.Program(device.context, source).build(compiler_options(*group)).peak_hue_tuned
    search.set_scalar_arg_dtypes([None, None, np.int32, np.int32])

    def kernel(out: Any, histogram: Any) -> None:
        search(device.queue, group, group, out.data, histogram.data, *histogram.shape)

    return kernel
