from typing import Any

from numpy import uint32

import kernelmatch as km

ACROSS, DOWN = 256, 4
NONE = uint32(0xFFFFFFFF)
BATCH = 15


@km.implementation("peak_hue", backend="numba-cuda")
def tuned(device: km.Device) -> km.Kernel:
    """One launch of one block, as in peak_hue_tuned.cu."""
    from numba import cuda

    @cuda.jit(launch_bounds=ACROSS * DOWN)
    def search(out: Any, histogram: Any) -> None:
        top, most, peak = 0, 1, 2
        shared = cuda.shared.array(3, uint32)
        hues, saturations = histogram.shape
        thread = cuda.threadIdx.y * ACROSS + cuda.threadIdx.x
        if thread == 0:
            shared[top], shared[most], shared[peak] = 0, 0, NONE
        cuda.syncthreads()

        highest = 0
        for saturation in range(cuda.threadIdx.x, saturations, ACROSS):
            bits = uint32(0)
            for first in range(cuda.threadIdx.y, hues, BATCH * DOWN):
                # Past the end, the last hue is read again: a branch would hold up the loads.
                for k in range(BATCH):
                    hue = min(uint32(first + k * DOWN), uint32(hues - 1))
                    bits = uint32(bits | histogram[hue, uint32(saturation)])
            highest = saturation if bits else highest
        cuda.atomic.max(shared, top, uint32(highest))
        cuda.syncthreads()

        own_most, own_peak = uint32(0), uint32(thread)
        for row in range(thread, hues, ACROSS * DOWN):
            count = histogram[row, shared[top]]
            if count > own_most:
                own_most, own_peak = count, uint32(row)
        cuda.atomic.max(shared, most, own_most)
        cuda.syncthreads()
        cuda.atomic.min(shared, peak, own_peak if own_most == shared[most] else NONE)
        cuda.syncthreads()
        if thread == 0:
            out[0], out[1], out[2] = shared[peak], shared[top], min(shared[most], 0x7FFFFFFF)

    launch = search[1, (ACROSS, DOWN)]
    return lambda out, histogram: launch(out, histogram)
