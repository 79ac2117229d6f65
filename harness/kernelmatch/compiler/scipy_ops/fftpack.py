"""The complex transforms of SciPy's older `fftpack`, which are those of `scipy.fft`."""

from functools import partial
from typing import Any

from scipy import fft, fftpack

from kernelmatch.compiler.tracing.registry import dispatch, handles


def _one_axis(function: Any, x: Any, n: Any = None, axis: Any = -1) -> Any:
    return dispatch(function, x, n, axis)


def _many_axes(function: Any, x: Any, shape: Any = None, **options: Any) -> Any:
    return dispatch(function, x, shape, **options)


for _name in "fft", "ifft":
    for _suffix, _handler in ("", _one_axis), ("2", _many_axes), ("n", _many_axes):
        handles(getattr(fftpack, _name + _suffix))(partial(_handler, getattr(fft, _name + _suffix)))
