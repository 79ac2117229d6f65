"""Points on a logarithmic scale, frequencies, and the windows of signal processing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import choice
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.numpy_ops.creation import as_shape, linspace, positions_along
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.views import items_in
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


@handles(np.logspace)
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if as_array(base).ndim:
        raise NoKernelError
    points: Any = np.power(base, linspace(start, stop, num, endpoint))
    return points.astype(points.dtype if dtype is None else dtype)


@handles(np.geomspace)
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    if any(as_array(end).ndim or as_array(end).dtype.kind == "c" for end in (start, stop)):
        raise NoKernelError
    dtype = np.result_type(as_array(start).dtype, as_array(stop).dtype, 1.0)
    start, stop = (on_host(end) for end in (start, stop))
    raise_unless((start != 0) & (stop != 0), ValueError("Geometric sequence cannot include zero"))
    first, last = (as_array(end).astype(dtype) for end in (start, stop))
    sign, counts = np.sign(first), positions_along(as_shape(num), 0)
    points = sign * _logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint)
    return where(counts == 0, first, where(counts == num - 1, last, points) if endpoint else points)


@handles(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    (length,) = shape = as_shape(n)
    (position,) = placeholders(shape)
    cycles = choice(length - 1 - position * 2, position, position - length)
    return TracedArray(build.positions(shape, cycles)) * (1.0 / (n * d))


@handles(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return positions_along((as_shape(n)[0] // 2 + 1,), 0) * (1.0 / (n * d))


def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    x = as_array(x)
    chosen = range(x.ndim) if axes is None else items_in(axes)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], [*chosen])


handles(np.fft.fftshift)(partial(_shift, 1))
handles(np.fft.ifftshift)(partial(_shift, -1))


def _window(profile: Callable[[Any], Any], M: Any) -> Any:
    """`profile` takes positions from -1 to 1."""
    if as_array(M).dtype.kind not in "iu" or RECORDING.get().example(as_shape(M)[0]) < 1:
        raise NoKernelError
    span = as_array(M).astype(float) - 1
    return where(span > 0, profile((2 * positions_along(as_shape(M), 0) - span) / span), 1.0)


_WINDOWS: dict[Any, Callable[[Any], Any]] = {
    np.hanning: lambda t: 0.5 + 0.5 * np.cos(np.pi * t),
    np.hamming: lambda t: 0.54 + 0.46 * np.cos(np.pi * t),
    np.blackman: lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t),
    np.bartlett: lambda t: 1 - abs(t),
}
for _function, _profile in _WINDOWS.items():
    handles(_function)(partial(_window, _profile))


@handles(np.vander)
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = as_array(x)
    if x.ndim != 1 or x.dtype.kind == "c":
        raise NoKernelError
    powers = positions_along(x.lengths if N is None else as_shape(N), 0)
    dtype = np.promote_types(x.dtype, int)
    # The exponents are not negative, and as unsigned integers they need no check of that.
    own = np.uint64 if dtype.kind == "i" else dtype
    return (x[:, None].astype(own) ** powers[:: 1 if increasing else -1].astype(own)).astype(dtype)
