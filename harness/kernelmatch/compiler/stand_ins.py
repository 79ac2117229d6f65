"""A copy of a function that sees stand-ins for what cannot dispatch: `np.zeros`, `float`, `len`.

The user's module and NumPy are left as they are, since other threads may be using them.
"""

import builtins
import math
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.compiler import reductions
from kernelmatch.compiler.arrays import TracedArray, check_on_host
from kernelmatch.compiler.functions import filled, sample
from kernelmatch.compiler.host import HostNumber, example_of
from kernelmatch.compiler.refusal import Refusal, is_users
from kernelmatch.compiler.ufuncs import C_NAMES

__all__ = ["reductions", "with_stand_ins"]


def _is_traced(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_traced, value))
    return isinstance(value, TracedArray | HostNumber)


def _maker(real: Callable[..., Any], value: int) -> Callable[..., Any]:
    def make(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
        return filled(shape, value, dtype) if _is_traced(shape) else real(shape, dtype, order)

    return make


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if not _is_traced((shape, fill_value)):
        return np.full(shape, fill_value, dtype)
    return filled(
        shape, fill_value, np.asarray(sample(fill_value)).dtype if dtype is None else dtype
    )


def _converter(real: Callable[..., Any], copies: bool) -> Callable[..., Any]:
    def convert(a: Any, dtype: Any = None, **named: Any) -> Any:
        if not isinstance(a, TracedArray):
            return real(a, dtype, **named)
        if named.keys() - {"copy"}:
            raise Refusal(f"np.{real.__name__} with these arguments")
        copy = bool(named.get("copy", copies)) or a.is_number
        made = a.astype(a.dtype if dtype is None else dtype, copy=copy)
        made.is_number = False
        return made

    return convert


class _NumberType(type):
    """Of the stand-ins for `float` and `np.float32`, which serve as dtypes too."""

    real: Any

    def __call__(cls, *given: Any) -> Any:
        value, real = given[0] if len(given) == 1 else None, cls.real
        if isinstance(value, HostNumber):
            name = real.__name__ if real in (int, float) else f"np.{np.dtype(real).name}"
            is_same = real is int and value.linear
            return value if is_same else HostNumber.of_call(name, real, value)
        if not isinstance(value, TracedArray) or real is int:
            return real(*given)
        if value.is_weak and np.dtype(real).kind in "iu":
            check_on_host(f"np.{np.dtype(real).name}({{}})", value)
        made = value.astype(real)
        made.is_number, made.is_weak = not made.ndim, real is float
        return made

    def __eq__(cls, other: object) -> bool:
        return bool(other is cls or cls.real == other)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)

    def __hash__(cls) -> int:
        return hash(cls.real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


def _real_types(kinds: Any) -> Any:
    if isinstance(kinds, tuple):
        return tuple(map(_real_types, kinds))
    return kinds.real if isinstance(kinds, _NumberType) else kinds


def _specimen(value: Any) -> Any:
    """Something of the type that the value has when NumPy runs the function."""
    if isinstance(value, TracedArray):
        return sample(value)[0] if value.is_number and not value.is_weak else sample(value)
    return example_of(value)


def _type(*given: Any) -> Any:
    found = type(*map(_specimen, given))
    return _STAND_INS.get(id(found), found)


def _choice(real: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*given: Any, **named: Any) -> Any:
        has_number = any(isinstance(each, HostNumber) for each in given)
        is_uniform = len({type(example_of(each)) for each in given}) == 1
        if has_number and is_uniform and len(given) > 1 and not named:
            return HostNumber.of_call(real.__name__, real, *given)
        return real(*given, **named)

    return choose


def _mathematical(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    def call(*given: Any) -> Any:
        if not _is_traced(given) or len(given) != ufunc.nin:
            return getattr(math, name)(*given)
        numbers = [*map(_STAND_INS[id(float)], given)]
        if name in _MATH_THAT_RAISES:
            check_on_host(f"math.{name}({{}})", *numbers)
        return _STAND_INS[id(float)](ufunc(*numbers))

    return call


class _Module:
    def __init__(self, real: ModuleType) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        return _STAND_INS.get(id(found), found)


_TYPES: set[type[Any]] = {float, int, *(np.dtype(code).type for code in "bhiqlBHIQLfd")}
_MATH = {**C_NAMES, "radians": "radians", "degrees": "degrees"}
_MATH_THAT_RAISES = {
    *("sqrt", "log", "log2", "log10", "log1p", "exp", "exp2", "expm1"),
    *("sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "acosh", "atanh"),
}
_PAIRS: list[tuple[Any, Any]] = [
    *((t, _NumberType(t.__name__, (), {"real": t, "dtype": np.dtype(t)})) for t in _TYPES),
    *((f, _maker(f, n)) for f, n in ((np.zeros, 0), (np.empty, 0), (np.ones, 1))),
    *((f, _converter(f, f is np.array)) for f in (np.array, np.asarray, np.asanyarray)),
    *(
        (getattr(math, own), _mathematical(own, getattr(np, name)))
        for name, own in _MATH.items()
        if hasattr(math, own)
    ),
    (np.full, _full),
    (np.isscalar, lambda value: np.isscalar(_specimen(value))),
    (np.issubdtype, lambda one, other: np.issubdtype(*_real_types((one, other)))),
    (len, lambda value: value.shape[0] if isinstance(value, TracedArray) else len(value)),
    (isinstance, lambda value, kinds: isinstance(_specimen(value), kinds)),
    (type, _type),
    (min, _choice(min)),
    (max, _choice(max)),
    (np, _Module(np)),
    (math, _Module(math)),
]
_STAND_INS = {id(real): stand_in for real, stand_in in _PAIRS}


def _import(*given: Any, **named: Any) -> Any:
    module = __import__(*given, **named)
    return _STAND_INS.get(id(module), module)


def with_stand_ins(function: Any, copies: dict[Any, Any] | None = None) -> Any:
    """Helpers that it names are copied too, when they are called."""
    copies = {} if copies is None else copies
    if not isinstance(function, FunctionType) or not is_users(function.__code__):
        return function
    if function in copies:
        return copies[function]

    def swapped(value: Any) -> Any:
        if isinstance(value, FunctionType) and id(value) not in _STAND_INS and not vars(value):
            return lambda *given, **named: with_stand_ins(value, copies)(*given, **named)
        return _STAND_INS.get(id(value), value)

    def cell(old: CellType) -> CellType:
        return old if old == CellType() else CellType(swapped(old.cell_contents))

    names = {name: swapped(value) for name, value in function.__globals__.items()}
    built_in = {name: _STAND_INS.get(id(value), value) for name, value in vars(builtins).items()}
    names["__builtins__"] = {**built_in, "__import__": _import}
    closure = tuple(map(cell, function.__closure__ or ()))
    copy = FunctionType(function.__code__, names, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    copies[function] = copy
    return copy
