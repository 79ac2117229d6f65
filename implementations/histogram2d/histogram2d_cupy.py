"""The implementations of histogram2d in CuPy."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d import HUES, SATURATIONS
from .histogram2d_launch import SPACE, band_layout
from .histogram2d_numpy import LIMITS


@km.implementation("histogram2d", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel with one atomic addition to global memory for each pixel."""
    import cupy

    count = cupy.ElementwiseKernel(
        "uint8 hue, uint8 saturation",
        "raw uint32 out",
        "if (hue < 180) atomicAdd(&out[hue * 256 + saturation], 1u)",
        "histogram2d_plain",
    )

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        out.fill(0)
        count(hue, saturation, out)

    return kernel


@km.implementation("histogram2d", backend="cupy", tune=SPACE)
def tuned(device: km.Device, threads: int, bands: int | str, spare_bins: int) -> km.Kernel:
    """One launch of a RawKernel with bins in shared memory and 16 pixels a load."""
    import cupy

    layout = band_layout(device, threads, bands, spare_bins)
    source = Path(__file__).with_name("histogram2d_tuned.cu").read_text()
    count = cupy.RawKernel(source, "histogram2d_tuned", options=tuple(layout.compiler_options))
    count.max_dynamic_shared_size_bytes = layout.shared_bytes
    gate = cupy.zeros(1, np.uint32)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        grid, slice_loads = layout.grid_and_slice(hue.size)
        arguments = out, gate, hue, saturation, np.uint64(hue.size), np.uint32(slice_loads)
        count(grid, (layout.threads,), arguments, shared_mem=layout.shared_bytes)

    return kernel


@km.implementation("histogram2d", backend="cupy")
def library(device: km.Device) -> km.Kernel:
    """cupy.histogram2d, which searches the bin edges for every value and waits for the device."""
    import cupy

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        out[...] = cupy.histogram2d(hue.ravel(), saturation.ravel(), (HUES, SATURATIONS), LIMITS)[0]

    return kernel
