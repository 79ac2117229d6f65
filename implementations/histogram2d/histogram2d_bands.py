"""How the tuned kernels divide their work: the bins into bands, the image into slices.

A block counts one band of hues over one slice of the image, in shared memory. All the bins take
180 KB, so 48 KB, which is all that OpenCL allows, needs four bands. Each band reads the whole image
again, mostly from the cache. A GPU takes two even where one would fit: that halves the bins that
each block must clear and merge, which saves more than the second reading costs.

Band `b` of four has the hues b, b + 4, b + 8... and not 45 in a row: photographs have a few
dominant hues, which would give most of the counting to the blocks of one band.
"""

from dataclasses import dataclass
from math import ceil

import kernelmatch as km

from .histogram2d import HUES, SATURATIONS

MOST_THREADS = 1024
PIXELS_A_LOAD = 16
SPARE_BINS = 32
"""Past a band's own bins, for pixels that are not its to count: one for each thread of a warp."""


@dataclass(frozen=True)
class Bands:
    bits: int
    """This many low bits of a hue give its band; the others give its row in that band."""
    threads: int
    multiprocessors: int

    @property
    def count(self) -> int:
        return 1 << self.bits

    @property
    def bins(self) -> int:
        return ceil(HUES / self.count) * SATURATIONS

    @property
    def shared_bytes(self) -> int:
        return 4 * (self.bins + SPARE_BINS)

    @property
    def options(self) -> tuple[str, ...]:
        """For a CUDA or OpenCL compiler."""
        return f"-DBAND_BITS={self.bits}", f"-DTHREADS={self.threads}"

    def slices(self, pixels: int) -> int:
        """At most one block a multiprocessor: each block has its own bins to clear and merge."""
        fill_the_device = max(1, self.multiprocessors // self.count)
        return min(fill_the_device, ceil(pixels / (PIXELS_A_LOAD * self.threads)))


def fewest_bands(device: km.Device) -> Bands:
    threads = min(MOST_THREADS, device.max_threads_per_block)
    for bits in range(1 if device.is_gpu else 0, 8):
        bands = Bands(bits, threads, device.multiprocessors)
        if bands.shared_bytes <= device.shared_memory:
            return bands
    raise km.KernelmatchError(
        f"{device.name} has only {device.shared_memory} bytes of shared memory; "
        "use the plain histogram2d there"
    )
