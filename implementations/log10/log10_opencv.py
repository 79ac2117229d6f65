"""The implementation of log10 in OpenCV."""

import math
from typing import Any

import numpy as np

import kernelmatch as km

LOG10_E = math.log10(math.e)
CHUNK_PIXELS = 1 << 17  # A chunk this small stays in the cache between passes.

# Near 1, float32 cv2.log is from 2 to 150 ULP off, depending on the OpenCV build and the
# processor. From this value up it is within 3 ULP.
MIN_VALUE_FOR_FLOAT32 = 4.0


@km.implementation("log10", backend="opencv")
def library(device: km.Device) -> km.Kernel:
    """cv2.log, scaled; parts with values below 4 or NaN need float64, at four times the cost."""
    import cv2

    def kernel(out: Any, image: Any) -> None:
        out, image = out.reshape(1, -1), image.reshape(1, -1)
        for start in range(0, image.size, CHUNK_PIXELS):
            logs, values = (
                out[:, start : start + CHUNK_PIXELS],
                image[:, start : start + CHUNK_PIXELS],
            )
            if values.min() >= MIN_VALUE_FOR_FLOAT32 and values.max() < np.inf:
                cv2.log(values, logs)
                logs *= LOG10_E
            else:
                wide = values.astype(np.float64)
                np.multiply(cv2.log(wide, wide), LOG10_E, out=logs)
                # OpenCV leaves these undefined, and some builds return finite numbers for them.
                logs[~(values >= 0)] = np.nan
                logs[values == 0] = -np.inf
                logs[values == np.inf] = np.inf

    return kernel
