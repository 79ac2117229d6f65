"""Runs a Numba port as plain Python. That tests the schedule and the kernels with no compiler."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from kernelmatch.backends import open_backend


class _WrappingNumpy:
    """NumPy, but for integer types that wrap what they cannot hold, as they do in Numba."""

    def __getattr__(self, name):
        return getattr(np, name)


for _name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"):
    _cast = lambda cls, value: np.array(int(value) % 2**64, np.uint64).astype(cls.dtype)[()]  # noqa: E731
    setattr(_WrappingNumpy, _name, type(_name, (), {"__new__": _cast, "dtype": np.dtype(_name)}))


def uncompiled(builder):
    """Build the port with decorators that do nothing, and parallel loops that run backwards."""
    numba = SimpleNamespace(
        njit=lambda **options: lambda function: function, prange=lambda count: range(count)[::-1]
    )
    builder.build.__globals__["np"] = _WrappingNumpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "numba", numba)
        return builder(open_backend("numpy").device)
