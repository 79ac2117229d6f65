from math import ceil
from typing import Any

from numpy import int64, uint32, uint64

import kernelmatch as km

from .histogram2d import HUES
from .histogram2d_bands import SPARE_BINS, Bands, fewest_bands

THREADS = 256
EACH_BYTE = 0x01010101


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


@km.implementation("histogram2d", backend="numba-cuda")
def tuned(device: km.Device) -> km.Kernel:
    """Bins in shared memory and 16 pixels a load; the loads and the opt-in need Numba internals."""
    from numba.cuda.cudadrv.driver import device_memset

    bands = fewest_bands(device)
    count = banded_kernel(bands)
    allow_shared_memory(count, bands.shared_bytes)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        device_memset(out, 0, out.nbytes)
        grid = (bands.count, bands.slices(hue.size))
        count[grid, bands.threads, 0, bands.shared_bytes](out, hue, saturation)

    return kernel


def banded_kernel(bands: Bands) -> Any:
    """The design of histogram2d_tuned.cu, which gives the reasons for each step.

    Numba widens every integer result to 64 bits; the casts narrow them again.
    """
    from numba import cuda

    load_vector = vector_loader()
    bits, threads, band_bins, band_pairs = bands.bits, bands.threads, bands.bins, bands.bins // 2
    row_bits = (0xFF >> bits) * EACH_BYTE

    @cuda.jit(device=True)
    def rows_of(hues: Any, band: Any) -> Any:
        hues = uint32(hues ^ band * EACH_BYTE)
        return uint32((hues >> bits) & row_bits | (hues << (8 - bits)) & ~row_bits)

    @cuda.jit(device=True)
    def add(bins: Any, index: Any, count: Any) -> None:
        spare = uint32(band_bins + uint32(cuda.threadIdx.x) % uint32(SPARE_BINS))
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

    @cuda.jit("void(uint32[:, ::1], uint8[:, ::1], uint8[:, ::1])", launch_bounds=threads)
    def histogram2d(out: Any, hue: Any, saturation: Any) -> None:
        # Both names are the same dynamic shared memory.
        bins, pairs = cuda.shared.array(0, uint32), cuda.shared.array(0, uint64)
        thread, band = cuda.threadIdx.x, cuda.blockIdx.x if bits else 0
        part, parts = cuda.blockIdx.y, cuda.gridDim.y

        vectors = hue.size >> 4
        share = int64(uint64(vectors) // uint32(parts)) + 1
        end = min(vectors, (part + 1) * share)
        v = part * share + thread

        next_h = next_s = (uint32(0), uint32(0), uint32(0), uint32(0))
        if v < end:
            next_h, next_s = load_vector(hue, v), load_vector(saturation, v)
        i = uint32(thread)
        while i < band_pairs:
            pairs[i] = 0
            i = uint32(i + threads)
        leftover = 16 * vectors + thread
        if band == 0 and part == 0 and leftover < hue.size:
            row, column = hue.flat[leftover], saturation.flat[leftover]
            if row < HUES:
                cuda.atomic.add(out, (row, column), 1)
        cuda.syncthreads()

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
                flat_bin = uint32((rows_of(h[0], band) & 0xFF) << 8 | s[0] & 0xFF)
                if flat_bin != run_bin:
                    add(bins, run_bin, run)
                    run_bin, run = flat_bin, uint32(0)
                run = uint32(run + 16)
        add(bins, run_bin, run)
        cuda.syncthreads()

        out_pairs = out.view(uint64)
        start = uint32(part * (band_bins >> 8)) // uint32(parts) * 128
        i = uint32(start + thread)
        while i < uint32(start + band_pairs):
            pair = i if i < band_pairs else uint32(i - band_pairs)
            out_row, counts = uint32(pair >> 7 << bits | band), pairs[pair]
            if counts and out_row < HUES:
                cuda.atomic.add(out_pairs, (out_row, uint32(pair & 127)), counts)
            i = uint32(i + threads)

    return histogram2d


def vector_loader() -> Any:
    """`load(plane, v)`: pixels 16v to 16v + 15 as four words. Numba alone would load bytes."""
    from llvmlite import ir
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        plane, v = arguments
        data = context.make_array(signature.args[0])(context, builder, plane).data
        vectors = builder.bitcast(data, ir.ArrayType(ir.IntType(32), 4).as_pointer())
        return builder.load(builder.gep(vectors, [v]), align=16)

    @intrinsic
    def load(typing_context: Any, plane: Any, v: Any) -> Any:
        return types.UniTuple(types.uint32, 4)(plane, types.int64), emit

    return load


def allow_shared_memory(kernel: Any, size: int) -> None:
    """Opt in to more than 48 KB of dynamic shared memory, for which cuda.jit has no option."""
    from cuda.bindings.driver import CUfunction_attribute
    from numba import cuda
    from numba.cuda.cudadrv.driver import driver

    limit = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    for compiled in kernel.overloads.values():
        handle = compiled.library.get_cufunc().handle
        driver.cuKernelSetAttribute(limit, size, handle, cuda.get_current_device().id)
