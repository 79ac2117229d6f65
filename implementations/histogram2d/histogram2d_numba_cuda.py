from math import ceil
from typing import Any

import numpy as np
from numpy import int64, uint32, uint64

import kernelmatch as km

from .histogram2d import HUES
from .histogram2d_bands import SPACE, STAGGER, Bands, divided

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


@km.implementation("histogram2d", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int, bands: int | str, spare_bins: int) -> km.Kernel:
    """One launch with bins in shared memory and 16 pixels a load; it needs Numba's internals."""
    from numba import cuda

    division = divided(device, threads, bands, spare_bins)
    count = banded_kernel(division)
    allow_shared_memory(count, division.shared_bytes)
    gate = cuda.to_device(np.zeros(1, uint32))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        grid, share = division.launch(hue.size)
        count[grid, division.threads, 0, division.shared_bytes](out, gate, hue, saturation, share)

    return kernel


def banded_kernel(bands: Bands) -> Any:
    """The design of histogram2d_tuned.cu, which gives the reasons for each step.

    Numba widens every integer result to 64 bits; the casts narrow them again.
    """
    from numba import cuda

    load_vector, clear_quad, add_pair = wide_access()
    bits, threads, band_bins, band_pairs = bands.bits, bands.threads, bands.bins, bands.bins // 2
    band_count, band_rows, spare_bins = bands.count, bands.bins // 256, bands.spare_bins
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
    def histogram2d(out: Any, gate: Any, hue: Any, saturation: Any, share: Any) -> None:
        # Both names are the same dynamic shared memory.
        bins, pairs = cuda.shared.array(0, uint32), cuda.shared.array(0, uint64)
        thread, band = cuda.threadIdx.x & (threads - 1), cuda.blockIdx.x if bits else 0
        last_block = uint32(band_count * cuda.gridDim.y - 1)
        if cuda.blockIdx.y == 0:
            for quad in range(band * threads + thread, HUES * 64, band_count * threads):
                clear_quad(out, quad)
            cuda.syncthreads()
            if thread == 0:
                cuda.threadfence()
                cuda.atomic.inc(gate, 0, last_block)
            return

        part, vectors = cuda.blockIdx.y - 1, hue.size >> 4
        end = min(vectors, (part + 1) * int64(share))
        v = part * int64(share) + thread

        next_h = next_s = (uint32(0), uint32(0), uint32(0), uint32(0))
        if v < end:
            next_h, next_s = load_vector(hue, v), load_vector(saturation, v)
        for skipped in range(0, band_pairs, threads):
            if skipped + thread < band_pairs:
                pairs[skipped + thread] = 0
        cuda.syncthreads()

        leftover = 16 * vectors + thread
        if part == 0 and leftover < hue.size:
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

        start = uint32(part * STAGGER) % uint32(band_rows) * 128
        for skipped in range(0, band_pairs, threads):
            if skipped + thread < band_pairs:
                pair = uint32(start + skipped + thread)
                pair = min(pair, uint32(pair - band_pairs))
                out_row, counts = uint32(pair >> 7 << bits | band), pairs[pair]
                if counts and out_row < HUES:
                    add_pair(out, uint32(out_row * 128 + (pair & 127)), counts)

    return histogram2d


def wide_access() -> tuple[Any, Any, Any]:
    """What Numba would do in small pieces, or with an atomic that waits for its answer.

    `load(plane, v)` gives pixels 16v to 16v + 15 as four words, `clear(out, quad)` zeroes four
    bins, and `add(out, pair, counts)` adds to two.
    """
    from llvmlite import ir
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    four_words, two_words = ir.ArrayType(ir.IntType(32), 4), ir.IntType(64)

    def address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.gep(builder.bitcast(data, kind.as_pointer()), [arguments[1]])

    @intrinsic
    def load(typing_context: Any, plane: Any, v: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            source = address(context, builder, signature, arguments, four_words)
            return builder.load(source, align=16)

        return types.UniTuple(types.uint32, 4)(plane, types.int64), emit

    @intrinsic
    def clear(typing_context: Any, out: Any, quad: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            target = address(context, builder, signature, arguments, four_words)
            builder.store(four_words(None), target, align=16)
            return context.get_dummy_value()

        return types.none(out, types.int64), emit

    @intrinsic
    def add(typing_context: Any, out: Any, pair: Any, counts: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            target = address(context, builder, signature, arguments, two_words)
            kind = ir.FunctionType(ir.VoidType(), [target.type, two_words])
            builder.asm(kind, "red.global.add.u64 [$0], $1;", "l,l", [target, arguments[2]], True)
            return context.get_dummy_value()

        return types.none(out, types.int64, types.uint64), emit

    return load, clear, add


def allow_shared_memory(kernel: Any, size: int) -> None:
    """Opt in to more than 48 KB of dynamic shared memory, for which cuda.jit has no option."""
    from cuda.bindings.driver import CUfunction_attribute
    from numba import cuda
    from numba.cuda.cudadrv.driver import driver

    limit = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    for compiled in kernel.overloads.values():
        handle = compiled.library.get_cufunc().handle
        driver.cuKernelSetAttribute(limit, size, handle, cuda.get_current_device().id)
