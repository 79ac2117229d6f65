"""The kernel that copies an array of any layout, for the libraries that have none."""

from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array

STRIDED_COPY = """
KERNEL void strided_copy(GLOBAL char *dense, GLOBAL char *base, GLOBAL const long *layout) {
    // The layout has four numbers, and then each axis's length and stride from the last axis on.
    const long size = layout[0], itemsize = layout[1], ndim = layout[2], is_back = layout[3];
    if (INDEX >= size) return;
    long offset = layout[4 + 2 * ndim], rest = INDEX;
    for (int axis = 0; axis < ndim; axis++) {
        offset += rest % layout[4 + 2 * axis] * layout[5 + 2 * axis];
        rest /= layout[4 + 2 * axis];
    }
    for (long byte = 0; byte < itemsize; byte++) {
        if (is_back) base[offset + byte] = dense[INDEX * itemsize + byte];
        else dense[INDEX * itemsize + byte] = base[offset + byte];
    }
}
"""


def strided_layout(array: Any, is_back: bool, offset: int) -> Array:
    """Return the kernel's `layout`, which ends with the array's offset in its buffer."""
    axes = [n for pair in zip(array.shape[::-1], array.strides[::-1], strict=True) for n in pair]
    return np.array([array.size, array.dtype.itemsize, array.ndim, is_back, *axes, offset], "i8")
