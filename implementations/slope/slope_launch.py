"""The tuning space, constants and scalar arguments of the slope kernels."""

import numpy as np

from ..common.launch import define_options

# Each thread computes a strip of `rows` cells in one column. The first values are the defaults.
SPACE = {"threads": [128, 64, 256], "rows": [8, 2, 4, 16]}

# On [0, 1], degrees(atan(t)) is t times this minimax polynomial in t * t, within 0.0001.
ATAN_DEGREES = tuple(
    np.array(
        [57.295555, -19.089447, 11.349055, -7.5821753, 4.5621233, -1.9253814, 0.39028323],
        np.float32,
    )
)


def gradient_scales(dx: float, dy: float, z_factor: float) -> tuple[np.float32, np.float32]:
    """Return the factors that turn Horn's weighted sums in x and y into gradients."""
    return np.float32(z_factor / (8 * dx)), np.float32(z_factor / (8 * dy))


def compiler_options(rows: int) -> list[str]:
    """Return the options that define the macros of slope_tuned.cu and slope_tuned.cl."""
    coefficients = {f"ATAN_{i}": f"{value!s}f" for i, value in enumerate(ATAN_DEGREES)}
    return define_options(ROWS=rows, **coefficients)
