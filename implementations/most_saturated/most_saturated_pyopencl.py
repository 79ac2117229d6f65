from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .most_saturated_tiles import LOADS, TILE_THREADS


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


@km.implementation("most_saturated", backend="pyopencl")
def tuned(device: km.Device) -> km.Kernel:
    """64 pixels a work-item, and a second launch that compares the work-groups' results."""
    import pyopencl as cl

    group = min(TILE_THREADS, device.max_threads_per_block)
    source = Path(__file__).with_name("most_saturated_tuned.cl").read_text()
    program = cl.Program(device.context, source).build([f"-DTHREADS={group}", f"-DLOADS={LOADS}"])
    search, describe = program.search, program.describe
    search.set_scalar_arg_dtypes([None, None, np.uint64])
    describe.set_scalar_arg_dtypes([None, None, np.uint32, None, np.uint64])
    keys = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 4)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        nonlocal keys
        tiles = ceil(hue.size / (16 * LOADS * group))
        if keys.size < 4 * tiles:
            keys = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 4 * tiles)
        search(device.queue, (tiles * group,), (group,), keys, saturation.data, hue.size)
        describe(device.queue, (group,), (group,), out.data, keys, tiles, hue.data, hue.shape[1])

    return kernel
