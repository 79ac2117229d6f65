"""The implementations of slope in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km

from .slope_launch import gradient_scales

BAND_CELLS = 1 << 16


@km.implementation("slope", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """The formula over nine shifted views."""

    def kernel(out: Any, z: Any, **parameters: float) -> None:
        scale_x, scale_y = gradient_scales(**parameters)
        a, b, c = z[:-2, :-2], z[:-2, 1:-1], z[:-2, 2:]
        d, e, f = z[1:-1, :-2], z[1:-1, 1:-1], z[1:-1, 2:]
        g, h, i = z[2:, :-2], z[2:, 1:-1], z[2:, 2:]
        gx = scale_x * ((c - a) + 2 * (f - d) + (i - g))
        gy = scale_y * ((g - a) + 2 * (h - b) + (i - c))
        degrees = np.degrees(np.arctan(np.hypot(gx, gy)))
        out[1:-1, 1:-1] = np.where(np.isfinite(gx + gy + e), degrees, np.nan)
        out[0] = out[-1] = out[:, 0] = out[:, -1] = np.nan

    return kernel


@km.implementation("slope", backend="numpy")
def banded(device: km.Device) -> km.Kernel:
    """Bands of rows that stay in the cache, with each difference taken once."""

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        scale_x, scale_y = gradient_scales(**parameters)
        height, width = elevation.shape
        rows = max(1, BAND_CELLS // width)
        for above in range(0, height - 2, rows):
            band = slice(above, above + rows + 2)
            z = elevation[band]
            across, down = z[:, 2:] - z[:, :-2], z[2:] - z[:-2]
            gx = scale_x * (across[:-2] + 2 * across[1:-1] + across[2:])
            gy = scale_y * (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])
            # np.hypot and np.degrees are not vectorised.
            tangent = np.sqrt(gx * gx + gy * gy)
            tangent[~np.isfinite(tangent + z[1:-1, 1:-1])] = np.nan
            np.multiply(np.arctan(tangent), 180 / np.pi, out=out[band][1:-1, 1:-1])
        out[0] = out[-1] = out[:, 0] = out[:, -1] = np.nan

    return kernel
