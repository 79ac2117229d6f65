"""The implementations of most_saturated in Numba CUDA."""

from math import ceil
from typing import Any

import numpy as np
from numpy import int64, uint32, uint64

import kernelmatch as km

from ..common.numba_intrinsics import vector_loader
from .most_saturated_launch import SPACE, tile_pixels

THREADS = 256

# A key holds a saturation above an inverted position, so the highest key is the first maximum.
INDEX_MASK = (1 << 56) - 1
OFFSET_MASK = (1 << 24) - 1


def write_answer(out: Any, key: Any, hue: Any) -> None:
    i, width = uint64(~key & INDEX_MASK), uint64(hue.shape[1])
    out[0], out[1], out[2], out[3] = hue.flat[int64(i)], key >> 56, i // width, i % width


@km.implementation("most_saturated", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one atomic maximum for each pixel."""
    from numba import cuda

    write = cuda.jit(write_answer, device=True)

    @cuda.jit
    def search(best: Any, saturation: Any) -> None:
        i = cuda.grid(1)
        if i < saturation.size:
            cuda.atomic.max(best, 0, uint64(saturation.flat[i]) << 56 | uint64(INDEX_MASK - i))

    @cuda.jit
    def describe(out: Any, best: Any, hue: Any) -> None:
        write(out, best[0], hue)
        best[0] = 0  # The next call needs it cleared.

    best = cuda.to_device(np.zeros(1, uint64))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        search[ceil(hue.size / THREADS), THREADS](best, saturation)
        describe[1, 1](out, best, hue)

    return kernel


@km.implementation("most_saturated", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int, loads: int) -> km.Kernel:
    """One launch with 16 pixels a load, read by an intrinsic; the last block answers."""
    from numba import cuda

    write, load_vector = cuda.jit(write_answer, device=True), vector_loader("uint32", 4)
    tile = tile_pixels(threads, loads)

    @cuda.jit(device=True)
    def key_of(saturation: Any, offset: Any) -> Any:
        return uint32(saturation << 24 | OFFSET_MASK - offset)

    @cuda.jit(device=True)
    def best_of_four(word: Any, offset: Any) -> Any:
        early = max(key_of(word, offset), key_of(word >> 8, offset + 1))
        return max(early, key_of(word >> 16, offset + 2), key_of(word >> 24, offset + 3))

    @cuda.jit(launch_bounds=(threads, 2))
    def search(out: Any, scratch: Any, hue: Any, saturation: Any) -> None:
        """This follows most_saturated_tuned.cu, whose comments explain each step."""
        block_best = cuda.shared.array(1, uint32)
        thread, first = cuda.threadIdx.x, cuda.blockIdx.x * tile
        pixels = min(saturation.size - first, tile)
        vectors = pixels >> 4

        best = uint32(0)
        if vectors:
            for i in range(loads):
                # Past the end, the last vector is read again: a branch would hold up the loads.
                offset = 16 * min(uint32(i * threads + thread), uint32(vectors - 1))
                a, b, c, d = load_vector(saturation, first + offset)
                early = max(best_of_four(a, 0), best_of_four(b, 4))
                key = max(early, best_of_four(c, 8), best_of_four(d, 12))
                best = max(best, uint32(key - offset))
        leftover = 16 * vectors + thread
        if leftover < pixels:
            best = max(best, key_of(saturation.flat[first + leftover], leftover))

        if thread == 0:
            block_best[0] = 0
        cuda.syncthreads()
        cuda.atomic.max(block_best, 0, best)
        cuda.syncthreads()
        if thread != 0:
            return

        place = first + (~block_best[0] & OFFSET_MASK)
        cuda.atomic.max(scratch, 0, uint64(block_best[0] >> 24) << 56 | uint64(INDEX_MASK - place))
        cuda.threadfence()
        if cuda.atomic.add(scratch, 1, 1) == uint64(cuda.gridDim.x - 1):
            scratch[1] = 0
            write(out, cuda.atomic.exch(scratch, 0, 0), hue)

    # This holds the best key so far, and the number of blocks that are done.
    scratch = cuda.to_device(np.zeros(2, uint64))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        search[ceil(hue.size / tile), threads](out, scratch, hue, saturation)

    return kernel
