"""Divides the work of the tuned histogram2d kernels: bins into bands, the image into slices.

A block counts one band of hues over one slice of the image, in shared memory. All the bins take
180 KB, so 48 KB, which is all that OpenCL allows, needs four bands. Each band reads the whole image
again, mostly from the cache. A GPU takes two even where one would fit: that halves the bins that
each block must clear and merge, which saves more than the second reading costs.

Band `b` of four has the hues b, b + 4, b + 8... and not 45 in a row: photographs have a few
dominant hues, which would give most of the counting to the blocks of one band.

The result must be cleared before blocks add to it, and a launch for that costs 2 to 5 µs. So the
grid's first row of blocks clears it while the others count, and those wait at a gate to add.
"""

from dataclasses import dataclass
from math import ceil

import kernelmatch as km

from ..common.launch import define_options
from .histogram2d import HUES, SATURATIONS

MAX_THREADS = 1024
# Spare bins follow a band's own, and take the pixels that the band does not count. One for each
# thread of a warp suits any device. A single one is quicker where the hardware merges a warp's
# increments of one bin, and far slower elsewhere.
SPACE: dict[str, list[int | str]] = {
    "threads": [MAX_THREADS, 512],
    "bands": ["auto", 1, 2, 4],
    "spare_bins": [32, 1],
}

PIXELS_PER_LOAD = 16
LOADS_PER_CACHE_LINE = 8
# Each slice starts its merge this many rows after the last, so blocks do not queue for one address.
STAGGER = 37


@dataclass(frozen=True)
class BandLayout:
    """The bands and the block size that one compiled kernel uses."""

    band_bits: int
    """This many low bits of a hue give its band, and the others give its row in that band."""
    threads: int
    spare_bins: int
    multiprocessors: int
    clearing_rows: int
    """This is 1 if the grid starts with a row of blocks that clear the result, and otherwise 0."""

    @property
    def band_count(self) -> int:
        return 1 << self.band_bits

    @property
    def bins_per_band(self) -> int:
        return ceil(HUES / self.band_count) * SATURATIONS

    @property
    def shared_bytes(self) -> int:
        return 4 * (self.bins_per_band + self.spare_bins)

    @property
    def compiler_options(self) -> list[str]:
        return define_options(
            HUES=HUES,
            BAND_BITS=self.band_bits,
            THREADS=self.threads,
            SPARE_BINS=self.spare_bins,
            STAGGER=STAGGER,
            CLEARS=self.clearing_rows,
        )

    def grid_and_slice(self, pixels: int) -> tuple[tuple[int, int], int]:
        """Return the grid, and the number of loads in a slice, which fill whole cache lines.

        A multiprocessor gets at most one block, since each block has bins to clear and merge.
        """
        max_slices = max(1, self.multiprocessors // self.band_count - self.clearing_rows)
        loads = ceil(pixels / PIXELS_PER_LOAD)
        slices = min(max_slices, ceil(loads / self.threads))
        slice_loads = LOADS_PER_CACHE_LINE * ceil(loads / (slices * LOADS_PER_CACHE_LINE))
        return (self.band_count, self.clearing_rows + slices), slice_loads


def band_layout(
    device: km.Device, threads: int, bands: int | str, spare_bins: int, clears: bool = True
) -> BandLayout:
    """Return the layout for a configuration from SPACE, or raise Unsupported if it does not fit.

    "auto" takes the fewest bands that fit in shared memory, and at least two on a GPU.
    """
    threads = device.block_size(threads, default=MAX_THREADS)
    fewest_first = range(1 if device.is_gpu else 0, 8)
    candidates = [bands.bit_length() - 1] if isinstance(bands, int) else fewest_first
    for band_bits in candidates:
        layout = BandLayout(band_bits, threads, spare_bins, device.multiprocessors, int(clears))
        if layout.shared_bytes <= device.shared_memory:
            return layout
    raise km.Unsupported(
        f"{device.name} has only {device.shared_memory} bytes of shared memory",
        "use more bands, or the plain histogram2d",
    )
