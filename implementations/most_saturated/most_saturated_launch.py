"""The tuning space of the tuned most_saturated kernels, and the tile that each block searches."""

from ..common.launch import define_options

# A thread has `loads` loads of 16 pixels in flight at once. The first values are the defaults.
SPACE = {"threads": [512, 128, 256], "loads": [4, 2, 8]}


def tile_pixels(threads: int, loads: int) -> int:
    return 16 * loads * threads


def compiler_options(threads: int, loads: int) -> list[str]:
    return define_options(THREADS=threads, LOADS=loads, TILE=tile_pixels(threads, loads))
