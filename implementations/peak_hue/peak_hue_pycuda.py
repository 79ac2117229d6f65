from pathlib import Path
from typing import Any

import kernelmatch as km


@km.implementation("peak_hue", backend="pycuda")
def tuned(device: km.Device) -> km.Kernel:
    """One prepared launch of one block."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("peak_hue_tuned.cu").read_text()
    search = SourceModule(source).get_function("peak_hue_tuned").prepare("PPII")

    def kernel(out: Any, histogram: Any) -> None:
        search.prepared_call((1, 1), (256, 4, 1), out.gpudata, histogram.gpudata, *histogram.shape)

    return kernel
