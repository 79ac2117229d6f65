"""The implementation of peak_hue in PyCUDA."""

from pathlib import Path
from typing import Any

import kernelmatch as km

from .peak_hue_launch import COLUMNS, ROWS, compiler_options


@km.implementation("peak_hue", backend="pycuda")
def tuned(device: km.Device) -> km.Kernel:
    """One prepared launch of one block."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("peak_hue_tuned.cu").read_text()
    search = (
        SourceModule(source, options=compiler_options())
        .get_function("peak_hue_tuned")
        .prepare("PPii")
    )

    def kernel(out: Any, histogram: Any) -> None:
        arguments = out.gpudata, histogram.gpudata, *histogram.shape
        search.prepared_call((1, 1), (COLUMNS, ROWS, 1), *arguments)

    return kernel
