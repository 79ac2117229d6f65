"""NumPy's fast Fourier transforms, as library calls."""

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmatch.compiler.ir.index import Index, size_of
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, value_of
from kernelmatch.compiler.tracing.library_calls import (
    leave_constants_to_numpy,
    record_library_call,
)
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _transform(module: ModuleType, name: str, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    """The library leaves its result unscaled, so that the scaling fuses with what follows."""
    a, kind = as_array(a), name.rstrip("2n")
    is_real_input, is_inverse = kind == "rfft", kind.startswith("i")
    if norm not in (None, "backward", "ortho", "forward") or (
        is_real_input and a.dtype.kind == "c"
    ):
        raise NoKernelError
    s = s if s is None or isinstance(s, tuple | list) else [s]
    if axes is None:
        axes = range(a.ndim) if s is None else range(-len(s), 0)
    axes = normalize_axis_tuple(axes, a.ndim, allow_duplicate=True)
    if not axes or len({*axes}) < len(axes) or (s is not None and len(s) != len(axes)):
        raise NoKernelError
    leave_constants_to_numpy(a.read())
    lengths = [a.lengths[axis] for axis in axes]
    if kind == "irfft" and (s is None or s[-1] is None):
        lengths[-1] = (lengths[-1] - 1) * 2
    lengths = [*map(_length, s or [None] * len(axes), lengths)]
    shape = [*a.lengths]
    for axis, length in zip(axes, lengths, strict=True):
        RECORDING.get().require(length - 1)
        shape[axis] = length // 2 + 1 if is_real_input and axis == axes[-1] else length

    complex_dtype = module.fft(np.ones(2, a.dtype)).dtype
    real_dtype = np.finfo(complex_dtype).dtype
    result = record_library_call(
        "fft",
        f"{module.__name__.replace('numpy', 'np')}.{name}",
        [value_of(a, real_dtype if is_real_input else complex_dtype)],
        tuple(shape),
        real_dtype if kind == "irfft" else complex_dtype,
        function=f"{module.__name__}.{kind}n",
        s=tuple(map(HostNumber.of_index, lengths)),
        axes=axes,
    )
    count = HostNumber.of_index(size_of(lengths))
    if norm == "ortho":
        return TracedArray(result) * count**-0.5
    is_scaled = is_inverse != (norm == "forward")
    return TracedArray(result) * (1 / count) if is_scaled else TracedArray(result)


def _length(given: Any, default: Index) -> Index:
    if given is None:
        return default
    if isinstance(given, HostNumber) and given.example > 0:
        return given.as_index()
    if not isinstance(given, int | np.integer) or given < 1:
        raise NoKernelError
    return Index.of(int(given))


def _one_axis(
    module: ModuleType,
    name: str,
    a: Any,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    *,
    workers: Any = None,
) -> Any:
    return _transform(module, name, a, n, axis, norm)


def _many_axes(
    module: ModuleType,
    name: str,
    a: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    *,
    workers: Any = None,
) -> Any:
    default = (-2, -1) if name.endswith("2") else None
    return _transform(module, name, a, s, default if axes is ... else axes, norm)


def handle_transforms(module: ModuleType) -> None:
    """Register the transforms of `numpy.fft`, or of a module that has the same ones."""
    for kind in "fft", "ifft", "rfft", "irfft":
        for name, handler in (kind, _one_axis), (f"{kind}2", _many_axes), (f"{kind}n", _many_axes):
            handles(getattr(module, name))(partial(handler, module, name))


handle_transforms(np.fft)
