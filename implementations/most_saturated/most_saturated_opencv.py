"""The implementation of most_saturated in OpenCV."""

from typing import Any

import kernelmatch as km


@km.implementation("most_saturated", backend="opencv")
def library(device: km.Device) -> km.Kernel:
    """cv2.minMaxLoc, which finds the minimum as well."""
    import cv2

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        _, highest, _, (column, row) = cv2.minMaxLoc(saturation)
        out[:] = hue[row, column], highest, row, column

    return kernel
