"""Keeps a reference in long double where it would cast its numbers back to float64.

Much NumPy code starts with `np.asarray(x, dtype=float)`. Given long doubles, it would repeat its
float64 result, and so seem to make no rounding error.
"""

import zlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.verification.substitution import numpy_substitution, with_substitutes

_LONG_BY_DOUBLE: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(np.float64): np.dtype(np.longdouble),
    np.dtype(np.complex128): np.dtype(np.clongdouble),
}
_DOUBLE_BY_LONG = {long: double for double, long in _LONG_BY_DOUBLE.items()}
_CONSTRUCTORS = (
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require", "astype"),
    *("empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like"),
)
_SPECIAL_FUNCTION_MODULES = ("scipy.special", "scipy.stats")
"""Filters and searches are left out, as their results may be tested for equality with inputs."""


def with_long_double_reference(operation: Operation) -> Operation:
    """Return a copy whose reference stays in long double, given arrays from `keep_long`."""
    substitute_numpy = numpy_substitution(
        {name: _long_constructor(getattr(np, name)) for name in _CONSTRUCTORS if hasattr(np, name)}
    )
    return with_substitutes(operation, lambda value: _wrap_if_special(substitute_numpy(value)))


def keep_long(value: Any) -> Any:
    """Return a long double array as one that `astype(float)` does not round, and others as is."""
    is_long = type(value) is np.ndarray and value.dtype in _DOUBLE_BY_LONG
    return value.view(_LongArray) if is_long else value


class _LongArray(np.ndarray[Any, np.dtype[Any]]):
    """An array that takes float64 to mean long double, as do the arrays computed from it."""

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return super().astype(_long_if_double(dtype), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return keep_long(super().__array_function__(function, types, args, kwargs))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # By default a subclass's sum is an array, which `+=` would change for all who hold it.
        return array[()] if return_scalar else keep_long(array)


def _long_if_double(argument: Any) -> Any:
    """Return the long dtype if the argument names float64 or complex128, and else the argument."""
    if isinstance(argument, str | type | np.dtype):
        for double, long in _LONG_BY_DOUBLE.items():
            if double == argument:
                return long
    return argument


def _long_constructor(constructor: Callable[..., Array]) -> Callable[..., Any]:
    def construct(*args: Any, **kwargs: Any) -> Any:
        long_kwargs = {name: _long_if_double(value) for name, value in kwargs.items()}
        array = constructor(*map(_long_if_double, args), **long_kwargs)
        return keep_long(array.astype(_long_if_double(array.dtype), copy=False))

    return construct


def _wrap_if_special(value: Any) -> Any:
    if isinstance(value, np.ufunc):  # A ufunc may not say which module it is from.
        is_special = vars(np).get(value.__name__) is not value
    elif isinstance(value, ModuleType):
        name = value.__name__
        is_special = name == "scipy" or name.startswith(_SPECIAL_FUNCTION_MODULES)
    else:
        module = str(getattr(value, "__module__", ""))
        is_special = module.startswith(_SPECIAL_FUNCTION_MODULES) and not isinstance(value, type)
    return _SpecialFunctionProxy(value) if is_special else value


class _SpecialFunctionProxy:
    """Wraps a SciPy module, distribution or function, to call it in float64 where it must be."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return _wrap_if_special(getattr(self._original, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return keep_long(self._original(*args, **kwargs))
        except TypeError:
            double_kwargs = {name: _as_double(value) for name, value in kwargs.items()}
            return _with_random_rounding(self._original(*map(_as_double, args), **double_kwargs))


def _as_double(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype not in _DOUBLE_BY_LONG:
        return value
    copy = np.array(value, _DOUBLE_BY_LONG[value.dtype])
    copy.flags.writeable = False  # As `out=`, the copy would get the result instead of the array.
    return copy


def _with_random_rounding(result: Any) -> Any:
    """Add an error of up to one epsilon, in place of the function's real but unknown one."""
    if not isinstance(result, np.ndarray | np.generic) or result.dtype not in _LONG_BY_DOUBLE:
        return result
    # The seed follows the values, since equal errors would cancel in `erf(x + h) - erf(x)`.
    rng = np.random.default_rng(zlib.crc32(result.tobytes()))
    errors = np.finfo(float).eps * rng.uniform(-1, 1, result.shape)
    return keep_long(result.astype(_LONG_BY_DOUBLE[result.dtype]) * (np.longdouble(1) + errors))
