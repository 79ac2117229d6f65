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
from kernelmatch.verification.substitution import numpy_swap, with_stand_ins

_LONG: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(np.float64): np.dtype(np.longdouble),
    np.dtype(np.complex128): np.dtype(np.clongdouble),
}
_DOUBLE = {long: double for double, long in _LONG.items()}
_ARRAY_MAKERS = (
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require", "astype"),
    *("empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like"),
)
_FORMULA_MODULES = ("scipy.special", "scipy.stats")
"""Not filters or searches, whose results may be compared for equality with their inputs."""


def in_long_double(operation: Operation) -> Operation:
    """A copy to be called on arrays that have been through `staying_long`."""
    makers = {name: _making_long(getattr(np, name)) for name in _ARRAY_MAKERS if hasattr(np, name)}
    swap_numpy = numpy_swap(makers)
    return with_stand_ins(operation, lambda value: _accepting_long(swap_numpy(value)))


def staying_long(value: Any) -> Any:
    """An array of long doubles as one that `astype(float)` does not round. Others are unchanged."""
    is_long = type(value) is np.ndarray and value.dtype in _DOUBLE
    return value.view(_LongArray) if is_long else value


class _LongArray(np.ndarray[Any, np.dtype[Any]]):
    """An array that takes float64 to mean long double, as do the arrays computed from it."""

    def astype(self, dtype: Any, *arguments: Any, **named: Any) -> Any:
        return super().astype(_long_for(dtype), *arguments, **named)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return staying_long(super().__array_function__(function, types, arguments, named))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # By default a subclass's sum is an array, which `+=` would change for all who hold it.
        return array[()] if return_scalar else staying_long(array)


def _long_for(argument: Any) -> Any:
    if not isinstance(argument, str | type | np.dtype):
        return argument
    return next((long for double, long in _LONG.items() if double == argument), argument)


def _making_long(maker: Callable[..., Array]) -> Callable[..., Any]:
    def make(*arguments: Any, **named: Any) -> Any:
        array = maker(*map(_long_for, arguments), **{k: _long_for(v) for k, v in named.items()})
        return staying_long(array.astype(_long_for(array.dtype), copy=False))

    return make


def _accepting_long(value: Any) -> Any:
    if isinstance(value, np.ufunc):  # It may not say which module it is from.
        is_formula = vars(np).get(value.__name__) is not value
    elif isinstance(value, ModuleType):
        is_formula = value.__name__ == "scipy" or value.__name__.startswith(_FORMULA_MODULES)
    else:
        module = str(getattr(value, "__module__", ""))
        is_formula = module.startswith(_FORMULA_MODULES) and not isinstance(value, type)
    return _Formulas(value) if is_formula else value


class _Formulas:
    """A stand-in for a module, distribution or function that may have no long double version."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return _accepting_long(getattr(self._original, name))

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return staying_long(self._original(*arguments, **named))
        except TypeError:
            doubles = {name: _as_double(value) for name, value in named.items()}
            return _rounded_otherwise(self._original(*map(_as_double, arguments), **doubles))


def _as_double(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype not in _DOUBLE:
        return value
    copy = np.array(value, _DOUBLE[value.dtype])
    copy.flags.writeable = False  # As `out=`, the copy would get the result in the array's place.
    return copy


def _rounded_otherwise(result: Any) -> Any:
    """The exact value is not known, so an error of up to one epsilon takes the real one's place."""
    if not isinstance(result, np.ndarray | np.generic) or result.dtype not in _LONG:
        return result
    # The seed follows the values, since equal errors would cancel in `erf(x + h) - erf(x)`.
    rng = np.random.default_rng(zlib.crc32(result.tobytes()))
    errors = np.finfo(float).eps * rng.uniform(-1, 1, result.shape)
    return staying_long(result.astype(_LONG[result.dtype]) * (np.longdouble(1) + errors))
