"""The implementations of histogram2d in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d_launch import SPACE, band_layout


@km.implementation("histogram2d", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one atomic addition to global memory for each pixel."""
    import pyopencl as cl

    source = Path(__file__).with_name("histogram2d_plain.cl").read_text()
    count = cl.Program(device.context, source).build().histogram2d_plain
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        cl.enqueue_fill_buffer(device.queue, out.data, np.uint32(0), 0, out.nbytes)
        items = ceil(hue.size / group) * group
        arguments = out.data, hue.data, saturation.data, np.uint64(hue.size)
        count(device.queue, (items,), (group,), *arguments)

    return kernel


@km.implementation("histogram2d", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int, bands: int | str, spare_bins: int) -> km.Kernel:
    """Bins in local memory and 16 pixels a load; NVIDIA's 48 KB makes it read the image 4 times."""
    import pyopencl as cl

    # OpenCL has no fence between work-groups, but NVIDIA's compiler takes one as assembly.
    clears = device.queue.device.platform.name == "NVIDIA CUDA"
    layout = band_layout(device, threads, bands, spare_bins, clears)
    source = Path(__file__).with_name("histogram2d_tuned.cl").read_text()
    program = cl.Program(device.context, source).build(layout.compiler_options)
    clear, count = program.histogram2d_clear, program.histogram2d_tuned
    count.set_scalar_arg_dtypes([None, None, None, None, np.uint64, np.uint32])
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    gate = cl.Buffer(device.context, flags, hostbuf=np.zeros(1, np.uint32))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        if not clears:
            clear(device.queue, (out.size // 4,), None, out.data)
        (across, down), slice_loads = layout.grid_and_slice(hue.size)
        items, group = (across * layout.threads, down), (layout.threads, 1)
        arrays = out.data, gate, hue.data, saturation.data
        count(device.queue, items, group, *arrays, hue.size, slice_loads)

    return kernel
