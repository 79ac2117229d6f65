"""The implementation of histogram2d in OpenCV."""

from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d import HUES, SATURATIONS

MAX_EXACT_COUNT = 1 << 24


@km.implementation("histogram2d", backend="opencv")
def library(device: km.Device) -> km.Kernel:
    """cv2.calcHist, on at most 2^24 pixels at a time because its counts are float32."""
    import cv2

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        rows = hue.reshape(1, -1), saturation.reshape(1, -1)
        out.fill(0)
        for start in range(0, hue.size, MAX_EXACT_COUNT):
            chunks = [row[:, start : start + MAX_EXACT_COUNT] for row in rows]
            counts = cv2.calcHist(
                chunks, [0, 1], None, [HUES, SATURATIONS], [0, HUES, 0, SATURATIONS]
            )
            out += counts.astype(np.uint32)

    return kernel
