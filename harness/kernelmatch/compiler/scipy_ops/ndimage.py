"""`scipy.ndimage`'s filters. Most are one pass for each axis, rounded to the output's dtype."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from scipy import ndimage

from kernelmatch.compiler.ir.index import Index
from kernelmatch.compiler.ir.values import Dtype
from kernelmatch.compiler.numpy_ops.elementwise import deliver
from kernelmatch.compiler.numpy_ops.sliding import spread_over
from kernelmatch.compiler.numpy_ops.views import items_in
from kernelmatch.compiler.scipy_ops import filter_passes as passes
from kernelmatch.compiler.scipy_ops import resampling as resampling
from kernelmatch.compiler.scipy_ops.filter_passes import Border
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.numbers import example_of, is_runtime
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_LEAST_SIGMA = 1e-15
_MAX_ITERATIONS = 8


def _dtype_of(input: Any, output: Any) -> Dtype:
    """Return the result's dtype. `output` may be a dtype or an array."""
    array = as_array(input)
    if isinstance(output, TracedArray | np.ndarray):
        for own, other in zip(as_array(output).lengths, array.lengths, strict=True):
            RECORDING.get().equate(own, other)
        output = output.dtype
    dtype: Dtype = array.dtype if output is None else np.dtype(output)
    if not array.ndim or array.dtype.kind == "c" or dtype.kind not in "iuf":
        raise NoKernelError
    return dtype


def _delivered(result: Any, output: Any) -> Any:
    return deliver(result, output if isinstance(output, TracedArray | np.ndarray) else None)


def _is_sequence(argument: Any) -> bool:
    return isinstance(argument, tuple | list) or getattr(argument, "ndim", 0) > 0


def _by_axis(input: Any, axes: Any, *arguments: Any) -> list[tuple[Any, ...]]:
    """Return each axis with its own of the arguments, which may each be one value for all."""
    rank = as_array(input).ndim
    chosen = normalize_axis_tuple(range(rank) if axes is None else axes, rank)
    if sorted(chosen) != [*chosen]:
        raise NoKernelError  # SciPy's versions differ in whether they sort them.
    columns = [items_in(own) if _is_sequence(own) else [own] * len(chosen) for own in arguments]
    if any(len(column) != len(chosen) for column in columns):
        raise NoKernelError
    return [*zip(chosen, *(map(on_host, column) for column in columns), strict=True)]


def _opposite(origin: Any, size: Any) -> Any:
    """Return the origin that reversed weights need."""
    return -on_host(origin) - (size + 1) % 2


def _real_weights(weights: Any, rank: int) -> Any:
    if as_array(weights).dtype.kind == "c" or as_array(weights).ndim != rank:
        raise NoKernelError
    return as_array(weights)


def _filter_1d(
    is_convolution: bool,
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights, dtype = _real_weights(weights, 1), _dtype_of(input, output)
    if is_convolution:
        weights, origin = weights[::-1], _opposite(origin, weights.shape[0])
    array = as_array(input)
    axis, border = normalize_axis_index(axis, array.ndim), Border(mode, cval)
    result = passes.weighted_pass(array, axis, border, weights, origin, dtype.kind != "f")
    return _delivered(result.astype(dtype), output)


def _filter(
    is_convolution: bool,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights, dtype = _real_weights(weights, as_array(input).ndim), _dtype_of(input, output)
    origins = [own for _, own in _by_axis(input, None, origin)]
    if is_convolution:
        weights, origins = np.flip(weights), [*map(_opposite, origins, weights.shape)]
    result = passes.weighted_sum(as_array(input), Border(mode, cval), weights, origins)
    return _delivered(result.astype(dtype), output)


handles(ndimage.correlate1d)(_correlate1d := partial(_filter_1d, False))
handles(ndimage.convolve1d)(partial(_filter_1d, True))
handles(ndimage.correlate)(partial(_filter, False))
handles(ndimage.convolve)(partial(_filter, True))


@handles(ndimage.gaussian_filter1d)
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    array, dtype, order = as_array(input), _dtype_of(input, output), operator.index(order)
    if order < 0:
        raise NoKernelError
    radius = passes.gaussian_radius(sigma, truncate) if radius is None else radius
    axis, border = normalize_axis_index(axis, array.ndim), Border(mode, cval)
    result = passes.gaussian_pass(array, axis, border, sigma, order, radius, dtype.kind != "f")
    return _delivered(result.astype(dtype), output)


def _exceeds(number: Any, limit: float) -> bool:
    """Return whether an axis is filtered. If a run-time number says so, each call checks it."""
    if is_runtime(number):
        RECORDING.get().require_that((number > limit).source)
        return True
    return bool(number > limit)


@handles(ndimage.gaussian_filter)
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    array, dtype = as_array(input), _dtype_of(input, output)
    for axis, width, degree, border, reach in _by_axis(input, axes, sigma, order, mode, radius):
        if _exceeds(width, _LEAST_SIGMA):
            settings = axis, degree, dtype, border, cval, truncate
            array = _gaussian_filter1d(array, width, *settings, radius=reach)
    return _delivered(array.astype(dtype), output)


def _box_filter(
    one_pass: Callable[..., Any],
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    array, dtype = as_array(input), _dtype_of(input, output)
    for axis, width, border, shift in _by_axis(input, axes, size, mode, origin):
        if _exceeds(width, 1):
            array = one_pass(array, axis, Border(border, cval), width, shift).astype(dtype)
    return _delivered(array.astype(dtype), output)


def _box_filter_1d(
    one_pass: Callable[..., Any],
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    array, dtype = as_array(input), _dtype_of(input, output)
    axis = normalize_axis_index(axis, array.ndim)
    result = one_pass(array, axis, Border(mode, cval), on_host(size), origin)
    return _delivered(result.astype(dtype), output)


def _extreme_filter(
    one_pass: Callable[..., Any],
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    if size is None or footprint is not None:
        raise NoKernelError
    return _box_filter(one_pass, input, size, output, mode, cval, origin, axes=axes)


handles(ndimage.uniform_filter)(partial(_box_filter, passes.mean_pass))
handles(ndimage.uniform_filter1d)(partial(_box_filter_1d, passes.mean_pass))
for _name, _function in ("minimum", np.min), ("maximum", np.max):
    _pass = partial(passes.extreme_pass, _function)
    handles(getattr(ndimage, f"{_name}_filter"))(partial(_extreme_filter, _pass))
    handles(getattr(ndimage, f"{_name}_filter1d"))(partial(_box_filter_1d, _pass))


@handles(ndimage.median_filter)
def _median_filter(
    input: Any, size: Any = None, *, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    array, dtype = as_array(input), _dtype_of(input, None)
    if size is None:
        raise NoKernelError
    by_axis = _by_axis(input, None, size, origin)
    widths = [width for _, width, _ in by_axis]
    count = math.prod(map(example_of, widths))
    if count > MAX_UNROLLED or any(map(is_runtime, widths)):
        raise NoKernelError  # Only a short sort is fused, and needs no copy of each window.
    sizes = {axis: (Index.of(operator.index(width)), shift) for axis, width, shift in by_axis}
    near = Border(mode, cval).windows(array, sizes).reshape(count, *array.shape)
    return np.sort(near, 0)[count // 2].astype(dtype)


def _morphology(
    is_dilation: bool,
    input: Any,
    structure: Any = None,
    iterations: Any = 1,
    *,
    border_value: Any = 0,
) -> Any:
    array, count = as_array(input), operator.index(iterations)
    if structure is None:
        structure = ndimage.generate_binary_structure(array.ndim, 1)
    if array.dtype.kind == "c" or not 0 < count <= _MAX_ITERATIONS:
        raise NoKernelError
    members = _real_weights(structure, array.ndim).astype(bool)
    members, result = np.flip(members) if is_dilation else members, array.astype(bool)
    for length in members.lengths:
        RECORDING.get().fix_if_short(length)
    origins = [_opposite(0, width) if is_dilation else 0 for width in members.shape]
    sizes, axes = (
        dict(enumerate(zip(members.lengths, origins, strict=True))),
        tuple(range(array.ndim)),
    )
    members = spread_over(members, array.ndim)
    for _ in range(count):
        near = Border("constant", int(bool(border_value))).windows(result, sizes).astype(bool)
        result = np.any(near & members, axes) if is_dilation else np.all(near | ~members, axes)
    return result


def _in_turn(dilates_first: bool, input: Any, structure: Any = None, iterations: Any = 1) -> Any:
    between = _morphology(dilates_first, input, structure, iterations)
    return _morphology(not dilates_first, between, structure, iterations)


handles(ndimage.binary_dilation)(partial(_morphology, True))
handles(ndimage.binary_erosion)(partial(_morphology, False))
handles(ndimage.binary_closing)(partial(_in_turn, True))
handles(ndimage.binary_opening)(partial(_in_turn, False))


def _edge_filter(
    smoothing: list[int],
    input: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    array, dtype = as_array(input), _dtype_of(input, output)
    modes, axis = dict(_by_axis(input, None, mode)), normalize_axis_index(axis, array.ndim)
    array = _correlate1d(array, [-1, 0, 1], axis, dtype, modes.pop(axis), cval)
    for other, border in modes.items():
        array = _correlate1d(array, smoothing, other, dtype, border, cval)
    return _delivered(array, output)


handles(ndimage.sobel)(partial(_edge_filter, [1, 2, 1]))
handles(ndimage.prewitt)(partial(_edge_filter, [1, 1, 1]))


@handles(ndimage.laplace)
def _laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    dtype = _dtype_of(input, output)
    terms = [
        _correlate1d(input, [1, -2, 1], axis, dtype, border, cval)
        for axis, border in _by_axis(input, None, mode)
    ]
    return _delivered(reduce(operator.add, terms), output)


def _gaussian_derivatives(
    order: int,
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    """Sum the second derivatives along the axes, or take the magnitude of the first ones."""
    dtype, rank, terms = _dtype_of(input, output), as_array(input).ndim, []
    for axis, border in _by_axis(input, None, mode):
        orders = [order * (other == axis) for other in range(rank)]
        term = _gaussian_filter(input, sigma, orders, dtype, border, cval, truncate, radius=radius)
        terms.append(term if order == 2 else term * term)
    total = reduce(operator.add, terms)
    if order == 1:
        if np.result_type(dtype, np.float16) == np.float16:
            raise NoKernelError
        total = np.sqrt(total).astype(dtype)
    return _delivered(total, output)


handles(ndimage.gaussian_gradient_magnitude)(partial(_gaussian_derivatives, 1))
handles(ndimage.gaussian_laplace)(partial(_gaussian_derivatives, 2))
