"""The implementation of hsv in OpenCV."""

from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("hsv", backend="opencv")
def library(device: km.Device) -> km.Kernel:
    """cv2.cvtColor, then a second pass with cv2.split, since it interleaves the channels."""
    import cv2

    scratch = np.empty(0, np.uint8)

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        nonlocal scratch
        if scratch.shape != rgb.shape:
            scratch = np.empty_like(rgb)
        cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV, dst=scratch), list(out))
        if min_value:
            out[1] *= out[2] >= min_value

    return kernel
