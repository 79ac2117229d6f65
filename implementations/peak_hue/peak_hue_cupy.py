"""The implementation of peak_hue in CuPy."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .peak_hue_launch import COLUMNS, ROWS, compiler_options


@km.implementation("peak_hue", backend="cupy")
def tuned(device: km.Device) -> km.Kernel:
    """One launch of one block of a RawKernel."""
    import cupy

    source = Path(__file__).with_name("peak_hue_tuned.cu").read_text()
    search = cupy.RawKernel(source, "peak_hue_tuned", options=tuple(compiler_options()))

    def kernel(out: Any, histogram: Any) -> None:
        search((1,), (COLUMNS, ROWS), (out, histogram, *map(np.int32, histogram.shape)))

    return kernel
