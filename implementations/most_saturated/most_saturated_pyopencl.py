"""The implementations of most_saturated in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .most_saturated_launch import SPACE, compiler_options, tile_pixels


@km.implementation("most_saturated", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one atomic maximum for each pixel, and a second pass for the place."""
    import pyopencl as cl

    source = Path(__file__).with_name("most_saturated_plain.cl").read_text()
    program = cl.Program(device.context, source).build()
    passes, describe = (program.find_highest, program.find_first), program.describe
    best = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 8)
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        n, width = np.uint32(hue.size), np.uint32(hue.shape[1])
        cl.enqueue_fill_buffer(device.queue, best, np.uint32(0), 0, 8)
        for find in passes:
            find(device.queue, (ceil(n / group) * group,), (group,), best, saturation.data, n)
        describe(device.queue, (1,), None, out.data, best, hue.data, n, width)

    return kernel


@km.implementation("most_saturated", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int, loads: int) -> km.Kernel:
    """One launch with 16 pixels a load; the last work-group writes the answer."""
    import pyopencl as cl

    group = device.block_size(threads, default=SPACE["threads"][0])
    source = Path(__file__).with_name("most_saturated_tuned.cl").read_text()
    search = (
        cl.Program(device.context, source)
        .build(compiler_options(group, loads))
        .most_saturated_tuned
    )
    search.set_scalar_arg_dtypes([None, None, None, None, np.uint64, np.uint64])

    def scratch_for(tiles: int) -> Any:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(device.context, flags, hostbuf=np.zeros(1 + tiles, np.uint32))

    scratch = scratch_for(1)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        nonlocal scratch
        tiles = ceil(hue.size / tile_pixels(group, loads))
        if scratch.size < 4 * (1 + tiles):
            scratch = scratch_for(tiles)
        arrays = out.data, scratch, hue.data, saturation.data
        search(device.queue, (tiles * group,), (group,), *arrays, hue.size, hue.shape[1])

    return kernel
