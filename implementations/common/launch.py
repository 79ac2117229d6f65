"""Block sizes, grids and compiler options that the GPU kernels of several operations use."""

from math import ceil

# The tuning space of a kernel that works with any block size. The first value is the default.
ANY_BLOCK_SIZE = {"threads": [256, 64, 128, 512, 1024]}
MAX_BLOCKS_IN_Y = 65535


def define_options(**macros: object) -> list[str]:
    """Return the options that make a CUDA or OpenCL compiler define these macros."""
    return [f"-D{name}={value}" for name, value in macros.items()]


def strip_grid(shape: tuple[int, int], block_width: int, rows: int) -> tuple[int, int, int]:
    """Return the grid of a 3x3 stencil in which each block computes `rows` by `block_width` cells.

    Columns go along x. Strips of rows go along y, and overflow into z when y cannot hold them all.
    """
    height, width = shape
    strips = max(1, ceil((height - 2) / rows))
    layers = ceil(strips / MAX_BLOCKS_IN_Y)
    return ceil(width / block_width), ceil(strips / layers), layers
