"""The implementations of histogram2d in Numba CUDA."""

from math import ceil
from typing import Any

import numpy as np
from numpy import int64, uint32, uint64

import kernelmatch as km

from ..common.numba_intrinsics import uint64_adder, vector_loader, vector_storer
from .histogram2d import HUES
from .histogram2d_launch import SPACE, STAGGER, BandLayout, band_layout

THREADS = 256
EACH_BYTE = 0x01010101
ZERO_VECTOR = (uint32(0),) * 4


@km.implementation("histogram2d", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one atomic addition to global memory for each pixel."""
    from numba import cuda

    @cuda.jit
    def clear(out: Any) -> None:
        out[cuda.blockIdx.x, cuda.threadIdx.x] = 0

    @cuda.jit
    def count(out: Any, hue: Any, saturation: Any) -> None:
        i = cuda.grid(1)
        if i < hue.size and hue.flat[i] < HUES:
            cuda.atomic.add(out, (hue.flat[i], saturation.flat[i]), 1)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        clear[out.shape](out)
        count[ceil(hue.size / THREADS), THREADS](out, hue, saturation)

    return kernel


@km.implementation("histogram2d", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int, bands: int | str, spare_bins: int) -> km.Kernel:
    """One launch with bins in shared memory and 16 pixels a load; it needs Numba's internals."""
    from numba import cuda

    layout = band_layout(device, threads, bands, spare_bins)
    count = banded_kernel(layout)
    allow_shared_memory(count, layout.shared_bytes)
    gate = cuda.to_device(np.zeros(1, uint32))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        grid, slice_loads = layout.grid_and_slice(hue.size)
        count[grid, layout.threads, 0, layout.shared_bytes](out, gate, hue, saturation, slice_loads)

    return kernel


def banded_kernel(layout: BandLayout) -> Any:
    """Return a kernel that follows histogram2d_tuned.cu, whose comments explain each step.

    Numba widens every integer result to 64 bits; the casts narrow them again.
    """
    from numba import cuda

    load_vector = vector_loader("uint32", 4, index_vectors=True)
    store_vector = vector_storer("uint32", 4, index_vectors=True)
    add_pair = uint64_adder()
    bits, band_count, threads = layout.band_bits, layout.band_count, layout.threads
    band_bins, spare_bins = layout.bins_per_band, layout.spare_bins
    band_pairs, band_rows = band_bins // 2, band_bins // 256
    row_bits = (0xFF >> bits) * EACH_BYTE

    @cuda.jit(device=True)
    def rows_of(hues: Any, band: Any) -> Any:
        hues = uint32(hues ^ band * EACH_BYTE)
        return uint32((hues >> bits) & row_bits | (hues << (8 - bits)) & ~row_bits)

    @cuda.jit(device=True)
    def bin_of(hues: Any, saturations: Any, band: Any) -> Any:
        return uint32((rows_of(hues, band) & 0xFF) << 8 | saturations & 0xFF)

    @cuda.jit(device=True)
    def add(bins: Any, index: Any, count: Any) -> None:
        spare = uint32(band_bins + uint32(cuda.threadIdx.x) % uint32(spare_bins))
        cuda.atomic.add(bins, min(uint32(index), spare), uint32(count))

    @cuda.jit(device=True)
    def count_four(bins: Any, rows: Any, saturations: Any) -> None:
        even = uint32((rows << 8) & 0xFF00FF00 | saturations & 0x00FF00FF)
        odd = uint32(rows & 0xFF00FF00 | (saturations >> 8) & 0x00FF00FF)
        add(bins, even & 0xFFFF, 1)
        add(bins, even >> 16, 1)
        add(bins, odd & 0xFFFF, 1)
        add(bins, odd >> 16, 1)

    @cuda.jit(device=True)
    def variation(words: Any) -> Any:
        first = uint32((words[0] & 0xFF) * EACH_BYTE)
        return uint32(words[0] ^ first | words[1] ^ first | words[2] ^ first | words[3] ^ first)

    signature = "void(uint32[:, ::1], uint32[::1], uint8[:, ::1], uint8[:, ::1], uint32)"

    @cuda.jit(signature, launch_bounds=threads)
    def histogram2d(out: Any, gate: Any, hue: Any, saturation: Any, slice_loads: Any) -> None:
        # Both names are the same dynamic shared memory.
        bins, pairs = cuda.shared.array(0, uint32), cuda.shared.array(0, uint64)
        thread, band = cuda.threadIdx.x & (threads - 1), cuda.blockIdx.x if bits else 0
        last_block = uint32(band_count * cuda.gridDim.y - 1)
        if cuda.blockIdx.y == 0:
            for quad in range(band * threads + thread, HUES * 64, band_count * threads):
                store_vector(out, quad, ZERO_VECTOR)
            cuda.syncthreads()
            if thread == 0:
                cuda.threadfence()
                cuda.atomic.inc(gate, 0, last_block)
            return

        slice_index, vectors = cuda.blockIdx.y - 1, hue.size >> 4
        end = min(vectors, (slice_index + 1) * int64(slice_loads))
        v = slice_index * int64(slice_loads) + thread

        next_h = next_s = ZERO_VECTOR
        if v < end:
            next_h, next_s = load_vector(hue, v), load_vector(saturation, v)
        for base in range(0, band_pairs, threads):
            if base + thread < band_pairs:
                pairs[base + thread] = 0
        cuda.syncthreads()

        leftover = 16 * vectors + thread
        if slice_index == 0 and leftover < hue.size:
            add(bins, bin_of(uint32(hue.flat[leftover]), saturation.flat[leftover], band), 1)
        run_bin, run = uint32(0xFFFFFFFF), uint32(0)
        while v < end:
            h, s = next_h, next_s
            v += threads
            if v < end:
                next_h, next_s = load_vector(hue, v), load_vector(saturation, v)
            if variation(h) | variation(s):
                count_four(bins, rows_of(h[0], band), s[0])
                count_four(bins, rows_of(h[1], band), s[1])
                count_four(bins, rows_of(h[2], band), s[2])
                count_four(bins, rows_of(h[3], band), s[3])
            else:
                flat_bin = bin_of(h[0], s[0], band)
                if flat_bin != run_bin:
                    add(bins, run_bin, run)
                    run_bin, run = flat_bin, uint32(0)
                run = uint32(run + 16)
        add(bins, run_bin, run)

        if thread == threads - 1:
            while cuda.atomic.add(gate, 0, 0) < band_count:
                pass
            cuda.threadfence()
            cuda.atomic.inc(gate, 0, last_block)
        cuda.syncthreads()

        start = uint32(slice_index * STAGGER) % uint32(band_rows) * 128
        for base in range(0, band_pairs, threads):
            if base + thread < band_pairs:
                pair = uint32(start + base + thread)
                pair = min(pair, uint32(pair - band_pairs))
                out_row, counts = uint32(pair >> 7 << bits | band), pairs[pair]
                if counts and out_row < HUES:
                    add_pair(out, uint32(out_row * 128 + (pair & 127)), counts)

    return histogram2d


def allow_shared_memory(kernel: Any, size: int) -> None:
    """Opt in to more than 48 KB of dynamic shared memory, for which cuda.jit has no option."""
    from cuda.bindings.driver import CUfunction_attribute
    from numba import cuda
    from numba.cuda.cudadrv.driver import driver

    limit = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    for compiled in kernel.overloads.values():
        handle = compiled.library.get_cufunc().handle
        driver.cuKernelSetAttribute(limit, size, handle, cuda.get_current_device().id)
