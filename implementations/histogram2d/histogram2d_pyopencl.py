from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d_bands import fewest_bands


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


@km.implementation("histogram2d", backend="pyopencl")
def tuned(device: km.Device) -> km.Kernel:
    """Bins in local memory and 16 pixels a load; NVIDIA's 48 KB makes it read the image 4 times."""
    import pyopencl as cl

    bands = fewest_bands(device)
    source = Path(__file__).with_name("histogram2d_tuned.cl").read_text()
    program = cl.Program(device.context, source).build(list(bands.options))
    clear, count = program.histogram2d_clear, program.histogram2d_tuned
    count.set_scalar_arg_dtypes([None, None, None, np.uint64])

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        clear(device.queue, (out.size // 4,), None, out.data)
        items, group = (bands.count * bands.threads, bands.slices(hue.size)), (bands.threads, 1)
        count(device.queue, items, group, out.data, hue.data, saturation.data, hue.size)

    return kernel
