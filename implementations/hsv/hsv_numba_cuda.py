"""The implementations of hsv in Numba CUDA."""

from math import ceil
from typing import Any

from numpy import float32, int32, uint32, uint64

import kernelmatch as km

from ..common.numba_intrinsics import vector_loader, vector_storer
from .hsv import HUE_FACTORS, SATURATION_FACTORS
from .hsv_launch import SPACE
from .hsv_pixel import pixel_to_hsv

THREADS = 256
SECTOR = 32  # A GPU writes to memory in aligned sectors of this many bytes.


@km.implementation("hsv", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one pixel a thread."""
    from numba import cuda

    convert = cuda.jit(pixel_to_hsv, device=True)

    @cuda.jit
    def hsv(out: Any, rgb: Any, hue_factors: Any, saturation_factors: Any, min_value: int) -> None:
        i, n = cuda.grid(1), rgb.shape[0] * rgb.shape[1]
        if i < n:
            r, g, b = rgb.flat[3 * i], rgb.flat[3 * i + 1], rgb.flat[3 * i + 2]
            h, s, v = convert(r, g, b, hue_factors, saturation_factors)
            out.flat[i] = h
            out.flat[n + i] = 0 if v < min_value else s
            out.flat[2 * n + i] = v

    tables = cuda.to_device(HUE_FACTORS), cuda.to_device(SATURATION_FACTORS)

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        hsv[ceil(rgb.size / (3 * THREADS)), THREADS](out, rgb, *tables, min_value)

    return kernel


@km.implementation("hsv", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Sixteen pixels a thread, tables in shared memory, and wide accesses written as intrinsics."""
    hsv = tiled_kernel(threads)

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        hsv[ceil(rgb.size / (3 * 16 * threads)), threads](out, rgb, min_value)

    return kernel


def tiled_kernel(threads: int) -> Any:
    """Return a kernel that follows hsv_tuned.cu, whose comments explain each step."""
    from numba import cuda
    from numba.cuda import libdevice

    tile_pixels = 16 * threads
    tile_words = (tile_pixels + SECTOR) // 4
    load_words, store_word = vector_loader("uint32", 4), vector_storer("uint32", 1)
    store_words = vector_storer("uint32", 4, index_vectors=True)
    convert = cuda.jit(pixel_to_hsv, device=True)

    @cuda.jit(device=True)
    def factor(scale: Any, i: Any) -> Any:
        return libdevice.float2int_rn(libdevice.fast_fdividef(float32(scale * 4096), float32(i)))

    @cuda.jit(device=True)
    def pack(a: Any, b: Any, c: Any, d: Any) -> Any:
        return uint32(((d * 256 + c) * 256 + b) * 256 + a)

    @cuda.jit(device=True)
    def convert_four(a: Any, b: Any, c: Any, hues: Any, saturations: Any) -> Any:
        """Convert three words of interleaved channels to one word of each plane."""
        h0, s0, v0 = convert(a & 255, a >> 8 & 255, a >> 16 & 255, hues, saturations)
        h1, s1, v1 = convert(a >> 24, b & 255, b >> 8 & 255, hues, saturations)
        h2, s2, v2 = convert(b >> 16 & 255, b >> 24, c & 255, hues, saturations)
        h3, s3, v3 = convert(c >> 8 & 255, c >> 16 & 255, c >> 24, hues, saturations)
        return pack(h0, h1, h2, h3), pack(s0, s1, s2, s3), pack(v0, v1, v2, v3)

    @cuda.jit(device=True)
    def store(out: Any, start: Any, tile: Any, count: Any) -> None:
        t = cuda.threadIdx.x & (threads - 1)
        head = min(uint32(count), uint32(-start & (SECTOR - 1)))
        words, source = uint32(count - head) >> 2, (head >> 2) + t
        for i in range(0, tile_pixels // 4, threads):
            word = (uint64(tile[source + i + 1]) << 32 | tile[source + i]) >> (head & 3) * 8
            if uint32(i + t) < uint32(words):
                store_word(out, start + head + 4 * (i + t), (uint32(word),))
        if t < int32(count - 4 * words):
            edge = uint32(t) if t < head else uint32(t + 4 * words)
            out.flat[start + edge] = tile[edge >> 2] >> (edge & 3) * 8

    @cuda.jit(launch_bounds=threads)
    def hsv(out: Any, rgb: Any, min_value: int) -> None:
        hues, saturations = cuda.shared.array(256, int32), cuda.shared.array(256, int32)
        tiles = cuda.shared.array((3, tile_words), uint32, alignment=16)
        # The mask changes nothing, but tells the compiler that indices are small and positive.
        t, first = cuda.threadIdx.x & (threads - 1), cuda.blockIdx.x * tile_pixels
        n = rgb.shape[0] * rgb.shape[1]
        pixels = int32(min(n - first, tile_pixels))
        whole = int32(pixels & ~15)

        a = b = c = (uint32(0), uint32(0), uint32(0), uint32(0))
        if 16 * t < whole:
            at = 3 * (first + 16 * t)
            a, b, c = load_words(rgb, at), load_words(rgb, at + 16), load_words(rgb, at + 32)
        for base in range(0, 256, threads):
            entry = base + t
            if entry < 256:
                hues[entry] = factor(30, entry) if entry else 0
                saturations[entry] = factor(255, entry) if entry and entry >= min_value else 0
        cuda.syncthreads()

        if 16 * t < whole:
            p = convert_four(a[0], a[1], a[2], hues, saturations)
            q = convert_four(a[3], b[0], b[1], hues, saturations)
            r = convert_four(b[2], b[3], c[0], hues, saturations)
            s = convert_four(c[1], c[2], c[3], hues, saturations)
            store_words(tiles[0], t, (p[0], q[0], r[0], s[0]))
            store_words(tiles[1], t, (p[1], q[1], r[1], s[1]))
            store_words(tiles[2], t, (p[2], q[2], r[2], s[2]))
        if whole + t < pixels:
            i = first + whole + t
            red, green, blue = rgb.flat[3 * i], rgb.flat[3 * i + 1], rgb.flat[3 * i + 2]
            pixel = convert(red, green, blue, hues, saturations)
            out.flat[i], out.flat[n + i], out.flat[2 * n + i] = pixel
        cuda.syncthreads()

        store(out, first, tiles[0], whole)
        store(out, n + first, tiles[1], whole)
        store(out, 2 * n + first, tiles[2], whole)

    return hsv
