"""Runs a reference with a random error added to each rounded result (Monte Carlo arithmetic).

Nudging the inputs does not show how a loop amplifies the rounding of its later steps, and shows
nothing at all if the reference makes its own arrays.
"""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.function_copier import package_name
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.verification.substitution import numpy_substitution, with_substitutes

_CONSTRUCTORS = (
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require"),
    *("empty", "zeros", "ones", "full", "eye", "identity", "indices", "meshgrid"),
    *("logspace", "geomspace"),
)
_RANGES = ("linspace", "arange")
_GRIDS = ("mgrid", "ogrid")
_EXACT_UFUNCS = {
    *(np.maximum, np.minimum, np.fmax, np.fmin, np.negative, np.positive, np.conjugate),
    *(np.copysign, np.fabs, np.floor, np.ceil, np.trunc, np.rint),
}
_LOW_BITS = {2: 0xF, 4: 0x3FF, 8: 0xFFFFFFFF}
"""By a float's size, the last bits of its mantissa. If they are all zero, it is taken as exact."""
_MAX_AMPLITUDE = 4e-3
_MAX_OFFSET = 1 << 12
_DENSE_RESULTS = 300
"""This many results at the start and at the end all get noise. Between them only a sample does."""


class Noise:
    """The errors of one run. The same seed with the opposite `epsilons` gives opposite errors."""

    def __init__(self, epsilons: float, seed: int, max_results: int) -> None:
        """Errors reach `epsilons` machine epsilons of a value.

        They stop after `max_results`, since they could keep a `while` loop from ever converging.
        """
        self.result_count = 0
        self._epsilons, self._max_results = epsilons, max_results
        self._random, self._seed = random.Random(seed), seed
        self._stride = max(1.0, max_results / (2 * _DENSE_RESULTS) - 1)
        self._table = np.empty(0, np.float32)

    def add_to_result(self, array: Array, is_range: bool = False) -> None:
        self.result_count += 1
        remaining = self._max_results - self.result_count
        if remaining < 0:
            return
        if min(self.result_count, remaining) <= _DENSE_RESULTS:
            self.add_to(array, is_range=is_range)
        elif self._random.random() * self._stride < 1:
            # It stands for the results that were skipped, whose errors add up as a random walk.
            self.add_to(array, is_range=is_range, weight=math.sqrt(self._stride))

    def add_to(
        self, array: Array, is_coherent: bool = False, is_range: bool = False, weight: float = 1.0
    ) -> None:
        """Change a float array in place, apart from numbers such as 0, 3 and 0.25.

        Those are exact in a kernel too, and the reference may test for them. In a range, though,
        each element is `start + i * step`, whose error is as large at zero as at the ends.
        """
        if array.dtype.kind not in "fc" or array.real.itemsize not in _LOW_BITS or not array.size:
            return
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        is_rounded = _is_rounded(parts[0])
        if len(parts) == 2:
            is_rounded = (is_rounded | _is_rounded(parts[1])) & np.isfinite(array)
        if is_range:
            scale = np.abs(array).max() * is_rounded.any()
        else:
            # Each part of a complex product errs in proportion to the whole number's size.
            scale = np.where(is_rounded, np.abs(array) if len(parts) == 2 else array, 0)
        amplitude = weight * self._epsilons * float(np.finfo(array.dtype).eps)
        scale = scale * max(-_MAX_AMPLITUDE, min(amplitude, _MAX_AMPLITUDE))
        for part in parts:
            part += scale if is_coherent else scale * self._draw(array.shape)

    def _draw(self, shape: tuple[int, ...]) -> Array:
        """Return numbers from -1 to 1, out of a table, since new ones would cost far more."""
        size, offset = math.prod(shape), self._random.randrange(_MAX_OFFSET)
        if self._table.size < size + _MAX_OFFSET:
            rng = np.random.default_rng(self._seed)
            self._table = 2 * rng.random(size + _MAX_OFFSET, np.float32) - 1
        return self._table[offset : offset + size].reshape(shape)


def _is_rounded(values: Array) -> Array:
    bits = values.view(f"u{values.itemsize}")
    return np.asarray(bits & _LOW_BITS[values.itemsize] != 0)


_active_noise: ContextVar[Noise | None] = ContextVar("noise", default=None)


@contextmanager
def adding(noise: Noise) -> Iterator[None]:
    """Add this noise, within the block, to whatever is computed from arrays that are `as_noisy`."""
    token = _active_noise.set(noise)
    try:
        yield
    finally:
        _active_noise.reset(token)


def as_noisy(value: Any) -> Any:
    """Return an array, or a list or tuple of them, as views whose arithmetic is noisy."""
    if type(value) in (tuple, list):
        return type(value)(map(as_noisy, value))
    return value.view(_NoisyArray) if type(value) is np.ndarray else value


def with_noisy_reference(operation: Operation) -> Operation:
    """Return a copy whose reference makes noisy arrays where it would make ordinary ones."""
    substitutes: dict[str, Any] = {
        name: _noisy_constructor(getattr(np, name), is_range=name in _RANGES)
        for name in (*_CONSTRUCTORS, *_RANGES)
    }
    substitutes |= {name: _NoisyGrid(getattr(np, name)) for name in _GRIDS}
    substitute_numpy = numpy_substitution(substitutes)
    return with_substitutes(operation, lambda value: _wrap_if_scipy(substitute_numpy(value)))


def _wrap_if_scipy(value: Any) -> Any:
    """SciPy's functions return ordinary arrays, which would end the noise in all later steps."""
    if package_name(value) != "scipy":
        return value
    if isinstance(value, ModuleType):
        return _ScipyModule(value)
    if not isinstance(value, FunctionType):
        return value
    return lambda *args, **kwargs: as_noisy(value(*args, **kwargs))


class _ScipyModule:
    """Stands in for one of SciPy's modules."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _wrap_if_scipy(getattr(self._module, name))


class _NoisyArray(np.ndarray[Any, np.dtype[Any]]):
    """An array whose ufuncs add the active noise to their results, which are noisy in turn."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        targets = kwargs.get("out", ())
        kwargs = {name: _as_ordinary(value) for name, value in kwargs.items()}
        returned = getattr(ufunc, method)(*_as_ordinary(inputs), **kwargs)
        if returned is None:
            return None
        noise = None if _is_exact(ufunc, self) else _active_noise.get()
        results = []
        for index, result in enumerate(returned if type(returned) is tuple else (returned,)):
            array = np.asarray(result)
            if noise:
                noise.add_to_result(array)
            if targets and targets[index] is not None:
                results.append(targets[index])
            else:
                results.append(as_noisy(result) if isinstance(result, np.ndarray) else array[()])
        return tuple(results) if type(returned) is tuple else results[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return as_noisy(super().__array_function__(function, types, args, kwargs))


def _is_exact(ufunc: np.ufunc, operand: Array) -> bool:
    is_real_magnitude = ufunc is np.absolute and operand.dtype.kind != "c"
    return is_real_magnitude or ufunc in _EXACT_UFUNCS or ufunc.__name__ == "clip"


def _as_ordinary(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_ordinary, value))
    return value.view(np.ndarray) if type(value) is _NoisyArray else value


def _noisy_constructor(constructor: Callable[..., Any], is_range: bool) -> Callable[..., Any]:
    def construct(*args: Any, **kwargs: Any) -> Any:
        source = _as_ordinary(args[0]) if args else None
        made = constructor(*((source, *args[1:]) if args else ()), **kwargs)
        if made is source:  # An updated input is recognised by its identity if it is returned.
            return as_noisy(args[0])
        if is_range and type(made) is np.ndarray and (noise := _active_noise.get()):
            noise.add_to_result(made, is_range=True)
        return as_noisy(made)

    return construct


class _NoisyGrid:
    """Stands in for `np.mgrid` or `np.ogrid`."""

    def __init__(self, grid: Any) -> None:
        self._grid = grid

    def __getitem__(self, key: Any) -> Any:
        made = self._grid[key]
        if noise := _active_noise.get():
            for array in made if type(made) in (tuple, list) else (made,):
                noise.add_to_result(array, is_range=True)
        return as_noisy(made)
