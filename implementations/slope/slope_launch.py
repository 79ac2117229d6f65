"""What the host works out for the slope kernels."""

from math import ceil

import numpy as np

SPACE = {"threads": [128, 64, 256], "rows": [8, 2, 4, 16]}
"""The threads in a block, and the rows in a thread's strip. The first of each is the default."""
MOST_BLOCKS_IN_Y = 65535

# A minimax fit: degrees(atan(t)) is t times this polynomial in t * t, within 0.0001 on [0, 1].
ATAN_DEGREES = tuple(
    np.array(
        [57.295555, -19.089447, 11.349055, -7.5821753, 4.5621233, -1.9253814, 0.39028323],
        np.float32,
    )
)


def scales(dx: float, dy: float, z_factor: float) -> tuple[np.float32, np.float32]:
    """What turns Horn's weighted sums into gradients."""
    return np.float32(z_factor / (8 * dx)), np.float32(z_factor / (8 * dy))


def macros(rows: int) -> list[str]:
    """Compiler options for slope_tuned.cu and slope_tuned.cl."""
    return [f"-DROWS={rows}", *(f"-DATAN_{i}={c!s}f" for i, c in enumerate(ATAN_DEGREES))]


def strip_grid(shape: tuple[int, int], threads: int, rows: int) -> tuple[int, int, int]:
    """Blocks for the tuned kernels: columns along x, and strips along y, overflowing into z."""
    height, width = shape
    strips = max(1, ceil((height - 2) / rows))
    layers = ceil(strips / MOST_BLOCKS_IN_Y)
    return ceil(width / threads), ceil(strips / layers), layers
