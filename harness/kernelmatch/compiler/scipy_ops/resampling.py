"""`scipy.ndimage`'s calls that read an image at computed places, or give a function its windows."""

import itertools
import operator
from functools import reduce
from typing import Any

import numpy as np
from scipy import ndimage

from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.numpy_ops.creation import spread
from kernelmatch.compiler.numpy_ops.element_loops import for_each
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.gathers import take_within
from kernelmatch.compiler.numpy_ops.mapping import part_at
from kernelmatch.compiler.numpy_ops.views import items_in
from kernelmatch.compiler.scipy_ops.filter_passes import Border
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, value_of
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


@handles(ndimage.map_coordinates)
def _map_coordinates(
    input: Any,
    coordinates: Any,
    *,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, order = as_array(input), operator.index(order)
    if order not in (0, 1) or mode not in ("constant", "nearest") or image.dtype.kind != "f":
        raise NoKernelError
    if not isinstance(coordinates, tuple | list):
        RECORDING.get().equate(coordinates.lengths[0], index_of(image.ndim))
    places: list[Any] = [as_array(coordinates[axis]).astype(float) for axis in range(image.ndim)]
    axes = [_neighbours(*pair, order, mode) for pair in zip(places, image.shape, strict=True)]
    result: Any = 0.0
    for corner in itertools.product(*axes):
        term = TracedArray(take_within(image.read(), [position.read() for position, _ in corner]))
        result += reduce(operator.mul, (weight for _, weight in corner), term.astype(float))
    if mode == "constant":
        for place, length in zip(places, image.shape, strict=True):
            result = where((place >= 0) & (place <= length - 1), result, cval)
    return result.astype(image.dtype)


def _neighbours(place: Any, length: Any, order: int, mode: str) -> list[tuple[Any, Any]]:
    """Return the positions along one axis that a place is interpolated from, with their weights."""
    RECORDING.get().require(index_of(length) - 1)

    def within(position: Any) -> Any:
        return np.fmin(np.fmax(position, 0), length - 1).astype(int)

    if order == 0:
        return [(within(np.floor(place + 0.5)), 1.0)]
    below = np.floor(place)
    # The weight of a mirrored neighbour is zero, but it hands on a NaN as SciPy's does.
    above = below + 1 if mode == "nearest" else where(below < length - 1, below + 1, below - 1)
    weight = 1 - (place - below)
    return [(within(below), weight), (within(above), 1 - weight)]


@handles(ndimage.generic_filter)
def _generic_filter(
    input: Any,
    function: Any,
    size: Any = None,
    *,
    mode: Any = "reflect",
    cval: Any = 0.0,
    extra_arguments: Any = (),
    extra_keywords: Any = None,
) -> Any:
    image = as_array(input)
    sizes = items_in(size) * (1 if isinstance(size, tuple | list) else image.ndim)
    if size is None or len(sizes) != image.ndim or image.dtype.kind not in "iuf":
        raise NoKernelError
    own = {axis: (index_of(length), 0) for axis, length in enumerate(sizes)}
    near = Border(mode, cval).windows(image, own).astype(float)
    windows = np.moveaxis(near, range(image.ndim), range(image.ndim, 2 * image.ndim))
    result = spread(image.lengths, 0, image.dtype)

    def step(index: Shape) -> None:
        window = part_at(as_array(windows), index).flatten()
        answer = function(window, *extra_arguments, **(extra_keywords or {}))
        result.element(index).write(value_of(answer, image.dtype))

    for_each(image.lengths, step)
    return result
