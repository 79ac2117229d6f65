"""The implementation of peak_hue in OpenCV."""

from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("peak_hue", backend="opencv")
def library(device: km.Device) -> km.Kernel:
    """cv2.boundingRect of the bins in use, and cv2.minMaxLoc in its last column."""
    import cv2

    def kernel(out: Any, histogram: Any) -> None:
        left, _, width, _ = cv2.boundingRect((histogram != 0).view(np.uint8))
        saturation = max(left + width - 1, 0)
        # OpenCV has no uint32.
        _, count, _, (_, hue) = cv2.minMaxLoc(histogram[:, [saturation]].astype(np.float64))
        out[:] = hue, saturation, min(count, 2**31 - 1)

    return kernel
