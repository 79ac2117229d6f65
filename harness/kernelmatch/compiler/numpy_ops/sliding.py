"""The neighbours of each element, as an index map that filters and convolutions reduce."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, choice
from kernelmatch.compiler.ir.values import Value, placeholders
from kernelmatch.compiler.numpy_ops.creation import spread
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _within(mode: str, position: Index, length: Index) -> Index:
    """Bring a position into range from any distance, by one of `np.pad`'s modes."""
    last = length - 1
    if mode == "edge":
        return choice(position, choice(last - position, position, last), ZERO)
    if mode == "wrap":
        upper = choice(last - position, position, position % length)
        return choice(position, upper, last - position.negated % length)
    repeats_edge = mode == "symmetric"
    distance = choice(position, position, -position - repeats_edge)
    period = length * 2 if repeats_edge else choice(last - 1, last * 2, ONE)
    # This has no choice in it, so that a kernel divides only for positions beyond the end.
    phase = distance % period
    folded = phase + phase // length * (period - repeats_edge - phase * 2)
    return choice(last - distance, distance, folded)


class Surroundings:
    """An array that continues beyond its ends by a mode of `np.pad`'s, as far as `margins` say."""

    def __init__(self, array: Any, margins: Sequence[Shape], mode: str, fill: Any = 0) -> None:
        self._margins, self._mode = margins, mode
        array = as_array(array)
        for length in array.lengths:
            RECORDING.get().require(length - 1)
        if mode == "constant":
            widths = [[*map(HostNumber.of_index, pair)] for pair in margins]
            array = np.pad(array, widths, constant_values=fill)
        self._value: Value = array.read()

    def at(self, shape: Shape, index: Shape) -> Any:
        """Return the array of this shape that has the element at each index."""
        moved = []
        for position, length, margin in zip(index, self._value.shape, self._margins, strict=True):
            if self._mode == "constant" or margin == (ZERO, ZERO):
                moved.append(position + margin[0])
            else:
                moved.append(_within(self._mode, position, length))
        return TracedArray(build.move(self._value, shape, tuple(moved)))


def windows(array: Any, sizes: Shape, margins: Sequence[Shape], mode: str, fill: Any = 0) -> Any:
    """Return each window that fits the array and its margins.

    The window's own axes come first, so that one thread reduces them, in order.
    """
    triples = zip(as_array(array).lengths, sizes, margins, strict=True)
    counts = tuple(length + low + high - size + 1 for length, size, (low, high) in triples)
    for length in (*sizes, *counts):
        RECORDING.get().require(length - 1)
    shape, rank = (*sizes, *counts), len(sizes)
    here = placeholders(shape)
    index = tuple(here[axis] + here[rank + axis] - margins[axis][0] for axis in range(rank))
    return Surroundings(array, margins, mode, fill).at(shape, index)


def spread_over(weights: Any, rank: int) -> Any:
    """Give the weights the axes that make them broadcast against windows."""
    return weights[(..., *[None] * rank)]


def correlated(a: Any, weights: Any, margins: Sequence[Shape], mode: str, fill: Any = 0) -> Any:
    """Sum each window's products with the weights, in the dtype that the two have in common."""
    dtype = np.result_type(a.dtype, weights.dtype)
    for length in weights.lengths:
        RECORDING.get().fix_if_short(length)
    near = windows(a.astype(dtype), weights.lengths, margins, mode, fill)
    return np.sum(near * spread_over(weights, a.ndim), tuple(range(a.ndim)), dtype)


def _vector_filter(is_convolution: bool, a: Any, v: Any, mode: Any) -> Any:
    a, v = as_array(a), as_array(v)
    if (a.ndim, v.ndim) != (1, 1) or mode not in ("full", "same", "valid"):
        raise NoKernelError
    weights = v[::-1] if is_convolution else np.conj(v) if v.dtype.kind == "c" else v
    (length,), (size,) = a.lengths, v.lengths
    if mode == "full":
        margins = size - 1, size - 1
    elif a.shape[0] >= v.shape[0]:
        margins = (size // 2, (size - 1) // 2) if mode == "same" else (ZERO, ZERO)
    elif is_convolution:
        return _vector_filter(True, v, a, mode)
    else:
        raise NoKernelError
    dtype = np.result_type(a.dtype, v.dtype)
    terms = windows(a.astype(dtype), (size,), [margins], "constant") * weights[:, None]
    # NumPy leaves out the terms beyond the ends, where a weight that is not finite would give NaN.
    is_inside = windows(spread((length,), True, bool), (size,), [margins], "constant")
    return np.sum(where(is_inside, terms, dtype.type(0)), 0, dtype)


handles(np.convolve)(lambda a, v, mode="full": _vector_filter(True, a, v, mode))
handles(np.correlate)(lambda a, v, mode="valid": _vector_filter(False, a, v, mode))
