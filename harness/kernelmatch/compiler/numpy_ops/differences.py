"""Finite differences, written with slices."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.numpy_ops.movement import concatenate
from kernelmatch.compiler.numpy_ops.views import (
    along,
    broadcast_to,
    moveaxis,
)
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


@handles(np.diff)
def _diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if operator.index(n) and not (prepend is None and append is None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


handles(np.ediff1d)(lambda ary: _diff(np.ravel(ary)))


def _slopes_at(coordinates: Any, line: Any) -> Any:
    """Differentiate along the first axis, whose points may be unevenly spaced."""
    if coordinates.ndim != 1:
        raise NoKernelError
    RECORDING.get().equate(coordinates.lengths[0], line.lengths[0])
    gaps = _diff(coordinates.astype(float) if coordinates.dtype.kind in "iu" else coordinates)
    is_even, gaps = np.all(gaps == gaps[0]), gaps[(..., *[None] * (line.ndim - 1))]
    low, high = gaps[:-1], gaps[1:]
    uneven = (
        -high / (low * (low + high)) * line[:-2]
        + (high - low) / (low * high) * line[1:-1]
        + low / (high * (low + high)) * line[2:]
    )
    # With even gaps NumPy does not read the middle point, which may be NaN.
    inner = np.where(is_even, (line[2:] - line[:-2]) / (2.0 * low), uneven)
    return concatenate([_diff(line[:2], 1, 0) / gaps[0], inner, _diff(line[-2:], 1, 0) / gaps[-1]])


@handles(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    has_coordinates = any(as_array(spacing).ndim for spacing in spacings)
    if f.dtype == BOOL or (has_coordinates and edge_order != 1):
        raise NoKernelError
    f = f.astype(float) if f.dtype.kind in "iu" else f
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    if has_coordinates and len(spacings) != len(axes):
        raise NoKernelError
    spacings = (spacings or (1.0,)) * (len(axes) if len(spacings) < 2 else 1)
    slopes = []
    for own, spacing in zip(axes, spacings, strict=True):
        RECORDING.get().require(f.lengths[own] - 1 - edge_order)
        line, slope = moveaxis(f, own, 0), np.empty_like(f)
        out = moveaxis(slope, own, 0)
        if as_array(spacing).ndim:
            out[...] = _slopes_at(as_array(spacing), line)
            slopes.append(slope)
            continue
        out[1:-1] = (line[2:] - line[:-2]) / (2.0 * spacing)
        if edge_order == 1:
            out[0], out[-1] = (line[1] - line[0]) / spacing, (line[-1] - line[-2]) / spacing
        else:
            out[0] = -1.5 / spacing * line[0] + 2.0 / spacing * line[1] + -0.5 / spacing * line[2]
            out[-1] = (
                0.5 / spacing * line[-3] + -2.0 / spacing * line[-2] + 1.5 / spacing * line[-1]
            )
        slopes.append(slope)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@handles(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    if as_array(p).dtype.kind != "f":
        raise NoKernelError
    line, half = moveaxis(as_array(p), axis, -1).copy(), period / 2
    steps = np.diff(line)
    wrapped = np.mod(steps + half, period) - half
    wrapped[(wrapped == -half) & (steps > 0)] = half
    is_kept = abs(steps) < (half if discont is None else discont)
    line[..., 1:] += np.cumsum(np.where(is_kept, 0, wrapped - steps), -1)
    return moveaxis(line, -1, axis)
