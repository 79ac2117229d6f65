"""Tell whether a function with no array argument does its work on arrays, or in Python.

Python's own arithmetic runs on the host in CuPy, and only once, while compiling, in JAX and
PyTorch. With no input to read, either would still give the right result.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.backends.numpy_swapper import NumpySwapper
from kernelmatch.core.silenced_output import silenced_output
from kernelmatch.functions.timeout import TooSlowError, limited_lines

_MAX_SECONDS = 1.0
"""A longer call is judged by this much of its start."""
_ONLY_STORING = frozenset(
    {"array", "asarray", "asanyarray", "ascontiguousarray", "fromiter", "copy", "reshape"}
    | {name + like for name in ("empty", "zeros", "ones", "full") for like in ("", "_like")}
)


def works_on_arrays(kernel: Callable[..., Any], parameters: Mapping[str, Any]) -> bool:
    """Return whether a call computes more elements in whole arrays than it runs lines of Python."""
    elements = 0

    def counted(result: Any, operands: tuple[Any, ...], computes: bool = True) -> Any:
        nonlocal elements
        results = result if type(result) in (tuple, list) else [result]
        sizes = [a.size for a in (*results, *operands) if isinstance(a, np.ndarray) and a.ndim]
        elements += max(sizes, default=0) if computes else 0
        watched = [a.view(Watched) if type(a) is np.ndarray else a for a in results]
        return type(result)(watched) if results is result else watched[0]

    class Watched(np.ndarray[Any, np.dtype[Any]]):
        """An array whose operators and methods are counted."""

        def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
            out = kwargs.get("out")
            kwargs = {name: plain(value) for name, value in kwargs.items()}
            result = counted(getattr(ufunc, method)(*plain(args), **kwargs), args)
            return out[0] if out and len(out) == 1 else result

    def plain(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(plain, value))
        return value.view(np.ndarray) if isinstance(value, Watched) else value

    class Counting:
        """Stands for a function of NumPy's, or for an object such as `np.mgrid`."""

        def __init__(self, member: Any) -> None:
            self._member = member

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            computes = getattr(self._member, "__name__", "") not in _ONLY_STORING
            return counted(self._member(*args, **kwargs), args, computes)

        def __getitem__(self, key: Any) -> Any:
            return counted(self._member[key], ())

        def __getattr__(self, name: str) -> Any:
            return wrap(getattr(self._member, name))

    def wrap(member: Any) -> Any:
        is_grid = member is np.mgrid or member is np.ogrid
        is_function = callable(member) and not isinstance(member, type)
        return Counting(member) if is_grid or is_function else member

    watched = NumpySwapper(kernel, np, lambda array: array.view(Watched), wrap).function
    with (
        silenced_output(),
        np.errstate(all="ignore"),
        limited_lines(math.inf, _MAX_SECONDS) as lines,
        suppress(TooSlowError),
    ):
        watched(**parameters)
    return elements > lines.count
