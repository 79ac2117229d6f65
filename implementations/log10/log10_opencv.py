import math
from typing import Any

import numpy as np

import kernelmatch as km

LOG10_E = math.log10(math.e)
CHUNK = 1 << 17  # Pixels: few enough that the passes over a chunk stay in the cache.

# Near 1, float32 cv2.log is from 2 to 150 ULP off, by OpenCV build and processor. From here up
# it is within 3, and the only check needed is that a chunk's values are in range.
FLOAT32_FROM = 4.0


@km.implementation("log10", backend="opencv")
def library(device: km.Device) -> km.Kernel:
    """cv2.log, scaled; parts with values below 4 or NaN need float64, at four times the cost."""
    import cv2

    def kernel(out: Any, image: Any) -> None:
        out, image = out.reshape(1, -1), image.reshape(1, -1)
        for start in range(0, image.size, CHUNK):
            logs, values = out[:, start : start + CHUNK], image[:, start : start + CHUNK]
            if values.min() >= FLOAT32_FROM and values.max() < np.inf:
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
