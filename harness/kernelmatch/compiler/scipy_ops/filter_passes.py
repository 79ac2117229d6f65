"""One pass of a filter of `scipy.ndimage`.

SciPy works in float64, and truncates to an integer dtype. On a flat region the last bit of a sum
then decides the result, so the terms are added in SciPy's order.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, choice
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.numpy_ops.creation import positions_along
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.sliding import Surroundings, spread_over, windows
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.conversions import converted, index_of
from kernelmatch.compiler.tracing.numbers import HostNumber, is_runtime
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError

_MODES = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}
_EPSILON = float(np.finfo(float).eps)


class Border(NamedTuple):
    """How a filter continues an array beyond its ends: SciPy's `mode` and `cval`."""

    mode: Any
    fill: Any

    @property
    def padding(self) -> str:
        if not isinstance(self.mode, str) or self.mode not in _MODES:
            raise NoKernelError
        return _MODES[self.mode]

    def fillable(self, array: Any) -> Any:
        """Return the array in a dtype that holds `cval`, which SciPy never rounds."""
        is_zero = type(self.fill) in (int, float) and self.fill == 0
        return array if self.padding != "constant" or is_zero else array.astype(float)

    def windows(self, array: Any, sizes: dict[int, tuple[Index, Any]]) -> Any:
        """Return the window around each element, given its size and origin along some axes."""
        own = [sizes.get(axis, (ONE, 0)) for axis in range(array.ndim)]
        margins = [_margins(size, origin) for size, origin in own]
        shape = tuple(size for size, _ in own)
        return windows(self.fillable(array), shape, margins, self.padding, self.fill)


def _margins(size: Index, origin: Any) -> Shape:
    before = size // 2 + index_of(origin)
    for margin in before, size - 1 - before:
        if RECORDING.get().example(margin) < 0:
            raise NoKernelError  # SciPy raises its own error.
        RECORDING.get().require(margin)
    return before, size - 1 - before


def _window_axes(array: Any) -> tuple[int, ...]:
    return tuple(range(array.ndim))


def _in_order(
    array: Any, axis: int, border: Border, margins: Shape, count: Index, offset: Index
) -> Any:
    """Return `count` neighbours of each element. `offset` is in terms of the first placeholder."""
    shape = (count, *array.lengths)
    index = [*placeholders(shape)[1:]]
    index[axis] += offset
    own = [margins if other == axis else (ZERO, ZERO) for other in range(array.ndim)]
    around = Surroundings(border.fillable(array), own, border.padding, border.fill)
    return around.at(shape, tuple(index)).astype(float)


def _reordered(weights: Any, count: Index, position: Index) -> Any:
    return TracedArray(build.move(weights.read(), (count,), (position,)))


def _paired_pass(array: Any, axis: int, border: Border, half: Any, sign: int, origin: Any) -> Any:
    """Correlate with weights that are symmetric or, for a sign of -1, antisymmetric.

    `half` has them up to the middle one. That comes first, and then the pairs from the outside in.
    """
    (count,) = half.lengths
    (step,), radius = placeholders((count,)), count - 1
    margins, distance = _margins(radius * 2 + 1, origin), choice(step - 1, count - step, ZERO)
    left, right = (
        _in_order(array, axis, border, margins, count, radius - margins[0] + distance * side)
        for side in (-1, 1)
    )
    pairs = left + right if sign > 0 else left - right
    terms = where(spread_over(positions_along((count,), 0) == 0, array.ndim), left, pairs)
    return np.sum(terms * spread_over(_reordered(half, count, radius - distance), array.ndim), 0)


def weighted_pass(
    array: Any, axis: int, border: Border, weights: Any, origin: Any, is_truncated: bool
) -> Any:
    """Correlate along one axis. `is_truncated` says whether the result becomes an integer."""
    weights, (count,) = as_array(weights), as_array(weights).lengths
    if build.is_constant(weights.read()):
        known = build.example_array(weights.read()).astype(float)
        for sign in (1, -1) if len(known) % 2 else ():
            gaps = (known - sign * known[::-1])[: len(known) // 2]
            if not np.any(abs(gaps) > _EPSILON):
                half = as_array(known[: len(known) // 2 + 1])
                return _paired_pass(array, axis, border, half, sign, origin)
    elif is_truncated and weights.dtype.kind == "f":
        raise NoKernelError  # The order of the sum would depend on the weights' values.
    RECORDING.get().fix_if_short(count)
    (step,), margins = placeholders((count,)), _margins(count, origin)
    position = choice(step - 1, step - 1, count - 1)  # The last term comes first.
    near = _in_order(array, axis, border, margins, count, position - margins[0])
    return np.sum(near * spread_over(_reordered(weights, count, position), array.ndim), 0)


def gaussian_pass(
    array: Any, axis: int, border: Border, sigma: Any, order: int, radius: Any, is_truncated: bool
) -> Any:
    """Convolve with a Gaussian or its derivative, which reaches `radius` elements each way."""
    sigma, radius = on_host(sigma), on_host(radius)
    if is_truncated:  # A device's exp may differ in the last bit, so SciPy gives the weights.
        if is_runtime(sigma) or is_runtime(radius):
            raise NoKernelError
        sigma, radius = (n.fixed() if isinstance(n, HostNumber) else n for n in (sigma, radius))
    if isinstance(sigma, HostNumber) or isinstance(radius, HostNumber):
        half = _gaussian_weights(sigma, order, index_of(radius))
    else:
        impulse = np.eye(1, 2 * radius + 1, radius)[0]
        response = ndimage.gaussian_filter1d(
            impulse, sigma, 0, order, None, "constant", radius=radius
        )
        half = as_array(response[radius:][::-1].copy())
    return _paired_pass(array, axis, border, half, (-1) ** order, 0)


def _gaussian_weights(sigma: Any, order: int, radius: Index) -> Any:
    """Compute the weights up to the middle one on the device, for any value of `sigma`."""
    RECORDING.get().require(radius)
    reach, variance = HostNumber.of_index(radius), sigma * sigma
    x = (reach - positions_along((radius * 2 + 1,), 0)).astype(float)
    bell = np.exp(-0.5 / variance * x**2)
    earlier, weights = 0, bell / bell.sum()
    for n in range(order):  # Each derivative follows from the two before it.
        earlier, weights = weights, (x * weights + n * earlier) / -variance
    return weights[: reach + 1]


def gaussian_radius(sigma: Any, truncate: Any) -> Any:
    return converted(int, on_host(truncate) * converted(float, on_host(sigma)) + 0.5)


def mean_pass(array: Any, axis: int, border: Border, size: Any, origin: Any) -> Any:
    """Average along one axis, with the NaNs that SciPy's running sum has."""
    near = border.windows(array, {axis: (index_of(size), origin)})
    mean = np.sum(near.astype(float), _window_axes(array)) / size
    if array.dtype.kind != "f":
        return mean
    # Once a value that is not finite has left the window, the sum is NaN to the end of the line.
    leaving, position = near[(0,) * array.ndim], positions_along(array.lengths, axis)
    first = np.min(
        where(np.isfinite(leaving), np.iinfo(np.int64).max, position), axis, keepdims=True
    )
    return where(position > first, np.nan, mean)


def weighted_sum(array: Any, border: Border, weights: Any, origins: list[Any]) -> Any:
    """Correlate along all axes at once. SciPy skips weights near zero, and so any NaN at them."""
    for length in weights.lengths:
        RECORDING.get().fix_if_short(length)
    near = border.windows(array, dict(enumerate(zip(weights.lengths, origins, strict=True))))
    weights = spread_over(weights.astype(float), array.ndim)
    terms = where(abs(weights) > _EPSILON, near.astype(float) * weights, 0)
    return np.sum(terms, _window_axes(array))


def extreme_pass(
    function: Any, array: Any, axis: int, border: Border, size: Any, origin: Any
) -> Any:
    """Take the least or the greatest along one axis."""
    return function(border.windows(array, {axis: (index_of(size), origin)}), _window_axes(array))
