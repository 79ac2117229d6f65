"""How the tuned kernels divide their work: the bins into bands, the image into slices.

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

from .histogram2d import HUES, SATURATIONS

MOST_THREADS = 1024
SPACE: dict[str, list[int | str]] = {
    "threads": [MOST_THREADS, 512],
    "bands": ["auto", 1, 2, 4],
    "spare_bins": [32, 1],
}
"""Spare bins follow a band's own, and take the pixels that are not its to count. One for each
thread of a warp suits any device. A single one is quicker where the hardware merges a warp's
increments of one bin, and far slower elsewhere."""

PIXELS_A_LOAD = 16
LOADS_A_LINE = 8
STAGGER = 37
"""Each slice starts its merge this many rows on, so that blocks do not queue for one address."""


@dataclass(frozen=True)
class Bands:
    bits: int
    """This many low bits of a hue give its band; the others give its row in that band."""
    threads: int
    spare_bins: int
    multiprocessors: int
    clears: bool
    """Whether the grid starts with a row of blocks that clear the result."""

    @property
    def count(self) -> int:
        return 1 << self.bits

    @property
    def bins(self) -> int:
        return ceil(HUES / self.count) * SATURATIONS

    @property
    def shared_bytes(self) -> int:
        return 4 * (self.bins + self.spare_bins)

    @property
    def options(self) -> tuple[str, ...]:
        """For a CUDA or OpenCL compiler."""
        macros = {
            "HUES": HUES,
            "BAND_BITS": self.bits,
            "THREADS": self.threads,
            "SPARE_BINS": self.spare_bins,
            "STAGGER": STAGGER,
            "CLEARS": int(self.clears),
        }
        return tuple(f"-D{name}={value}" for name, value in macros.items())

    def launch(self, pixels: int) -> tuple[tuple[int, int], int]:
        """The grid, and the loads in a slice, which fill whole cache lines.

        At most one block a multiprocessor: each block has its own bins to clear and merge.
        """
        fill_the_device = max(1, self.multiprocessors // self.count - self.clears)
        loads = ceil(pixels / PIXELS_A_LOAD)
        slices = min(fill_the_device, ceil(loads / self.threads))
        share = LOADS_A_LINE * ceil(loads / (slices * LOADS_A_LINE))
        return (self.count, self.clears + slices), share


def divided(
    device: km.Device, threads: int, bands: int | str, spare_bins: int, clears: bool = True
) -> Bands:
    """For a configuration from SPACE, where "auto" takes the fewest bands that fit and pay."""
    threads = device.block_size(threads, default=MOST_THREADS)
    fewest_first = range(1 if device.is_gpu else 0, 8)
    for bits in [bands.bit_length() - 1] if isinstance(bands, int) else fewest_first:
        division = Bands(bits, threads, spare_bins, device.multiprocessors, clears)
        if division.shared_bytes <= device.shared_memory:
            return division
    raise km.Unsupported(
        f"{device.name} has only {device.shared_memory} bytes of shared memory",
        "use more bands, or the plain histogram2d",
    )
