"""Copies, converts and gathers arrays in host memory with NumPy, on several cores."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kernelmatch.core.arrays import Array, FrameList, HostInput
from kernelmatch.core.parallel import map_slices

ELEMENTS_PER_TASK = 1 << 19


def copy_with_numpy(pairs: Sequence[tuple[Array, Array]]) -> None:
    """Copy each source into its target, whatever their dtypes and strides, on Python's threads."""
    pieces: list[tuple[Array, Array]] = []
    for target, source in pairs:
        pieces += zip(
            split(target, ELEMENTS_PER_TASK), split(source, ELEMENTS_PER_TASK), strict=True
        )

    def copy_pieces(which: slice) -> None:
        for target, source in pieces[which]:
            np.copyto(target, source, casting="unsafe")

    elements = sum(target.size for target, _ in pieces)
    pieces_per_task = math.ceil(len(pieces) * ELEMENTS_PER_TASK / max(1, elements))
    map_slices(copy_pieces, len(pieces), pieces_per_task)


def split(array: HostInput, max_elements: int) -> Iterator[Array]:
    """Yield views of at most `max_elements` each, which together make the array in C order."""
    row_elements = math.prod(array.shape[1:])
    if isinstance(array, FrameList) or _is_band_of_stack(array) or row_elements > max_elements:
        for frame in array:
            yield from split(frame, max_elements)
    elif array.size <= max_elements:
        yield array
    else:
        rows = max_elements // row_elements
        yield from (array[start : start + rows] for start in range(0, len(array), rows))


def _is_band_of_stack(array: Array) -> bool:
    """Such an array is not contiguous, but each of its frames is."""
    return array.ndim > 2 and not array.flags.c_contiguous and array[0].flags.c_contiguous
