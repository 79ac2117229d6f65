"""The implementation of peak_hue in Numba CUDA."""

from typing import Any

from numpy import int32, uint32

import kernelmatch as km

from .peak_hue_launch import BATCH, COLUMNS, ROWS

NO_HUE = uint32(0xFFFFFFFF)
# Shared memory holds the highest saturation, the largest count there, and the hue of that count.
TOP, COUNT, HUE = range(3)


@km.implementation("peak_hue", backend="numba-cuda")
def tuned(device: km.Device) -> km.Kernel:
    """One launch of one block, as in peak_hue_tuned.cu."""
    from numba import cuda

    @cuda.jit(launch_bounds=(COLUMNS * ROWS, 1))
    def search(out: Any, histogram: Any) -> None:
        shared, counts = cuda.shared.array(3, uint32), cuda.local.array(BATCH, uint32)
        hues, end = histogram.shape
        is_leader = cuda.threadIdx.x == 0 and cuda.threadIdx.y == 0
        if is_leader:
            shared[TOP], shared[COUNT], shared[HUE] = 0, 0, NO_HUE

        own_count, own_hue, last_hue = uint32(0), uint32(0), uint32(hues - 1)
        while True:
            saturation = uint32(max(end - 1 - cuda.threadIdx.x, 0))
            for first in range(cuda.threadIdx.y, hues, BATCH * ROWS):
                for k in range(BATCH):
                    counts[k] = histogram[min(uint32(first + k * ROWS), last_hue), saturation]
                for k in range(BATCH):
                    if counts[k] > own_count:
                        own_count, own_hue = counts[k], min(uint32(first + k * ROWS), last_hue)
            end -= COLUMNS
            if cuda.syncthreads_or(int32(own_count != 0)) or end <= 0:
                break

        cuda.atomic.max(shared, TOP, saturation if own_count else uint32(0))
        cuda.syncthreads()
        is_top = saturation == shared[TOP]
        cuda.atomic.max(shared, COUNT, own_count if is_top else uint32(0))
        cuda.syncthreads()
        cuda.atomic.min(shared, HUE, own_hue if is_top and own_count == shared[COUNT] else NO_HUE)
        cuda.syncthreads()
        if is_leader:
            out[0], out[1], out[2] = shared[HUE], shared[TOP], min(shared[COUNT], 0x7FFFFFFF)

    launch = search[1, (COLUMNS, ROWS)]
    return lambda out, histogram: launch(out, histogram)
