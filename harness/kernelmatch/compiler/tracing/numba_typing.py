"""Numba's types, which the trace follows inside a function that is under `@njit`.

The compiled function is the reference. In it a Python number is an int64 or a float64, and
arithmetic on single integers has 64 bits.
"""

import inspect
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.conversions import converted
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of
from kernelmatch.compiler.tracing.registry import CALL_RULES, dispatch, under_rules

_UINT64: Dtype = np.dtype(np.uint64)
_FLOAT64: Dtype = np.dtype(np.float64)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
_SHIFTS = (np.left_shift, np.right_shift)
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power)
_OPERATORS = (*_ARITHMETIC, *_BITWISE, *_SHIFTS, np.negative, np.positive)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_IN_FLOAT64 = (np.var, np.std, np.nanmean, np.nanvar, np.nanstd)
_MATH_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "lgamma": "gammaln",
    "pow": "power",
}
_UNROUNDED: WeakKeyDictionary[Any, TracedArray] = WeakKeyDictionary()
"""Numba computes an expression of arrays as it would one of numbers, and only casts the result.
This has what each such result was before that cast, by its contents."""


def follows_numba() -> bool:
    return CALL_RULES.get() is not None


def in_numpys_terms(value: Any) -> Any:
    """Return `range` for `numba.prange`, and NumPy's type for one of Numba's types of number."""
    numba = sys.modules.get("numba")
    if numba is None or not isinstance(value, type | numba.types.Number | numba.types.Boolean):
        return value
    if isinstance(value, type):
        return range if value is numba.prange else value
    return np.dtype(value.name).type


def call_compiled(
    dispatcher: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Trace a call of a Numba function. `function` is the trace's copy of its Python."""
    if dispatcher.locals:
        raise Refusal("Numba's locals= option", "cast those variables where they are assigned")
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    declared = _declared_types(dispatcher, [*bound.arguments.values()])
    for position, (name, value) in enumerate(bound.arguments.items()):
        bound.arguments[name] = _passed(value, declared and declared.args[position])
    with under_rules(_typed_call):
        result = _passed(function(*bound.args, **bound.kwargs), declared and declared.return_type)
    return result if follows_numba() else _boxed(result)


def call_typed(function: Callable[..., Any], *args: Any) -> Any:
    """Trace the body of a Numba ufunc on numbers that have its loop's dtypes."""
    with under_rules(_typed_call):
        return function(*args)


def _declared_types(dispatcher: Any, arguments: list[Any]) -> Any:
    """Return the signature that the function is limited to, which makes it cast its arguments."""
    with suppress(RuntimeError):  # This is raised if it may compile no others.
        for known in dispatcher.signatures[:1]:
            dispatcher.compile(known)
        return None
    signatures = dispatcher.nopython_signatures
    if len(signatures) > 1:
        signatures = [own for own in signatures if all(map(_is_exactly, arguments, own.args))]
    if len(signatures) != 1:
        what = "a Numba function with several signatures, of which no single one fits exactly"
        raise Refusal(what, "give one, or none")
    return signatures[0]


def _is_exactly(value: Any, declared: Any) -> bool:
    """Return whether an argument has the declared dtype and rank, so that Numba needs no cast."""
    if not (is_number(value) or isinstance(value, TracedArray)):
        return False
    kind = in_numpys_terms(getattr(declared, "dtype", declared))
    is_alike = getattr(declared, "ndim", 0) == getattr(value, "ndim", 0)
    return is_alike and isinstance(kind, type) and _dtype_of(value) == kind


def _passed(value: Any, declared: Any) -> Any:
    """Return an argument or a result as the other function gets it."""
    if type(value) is tuple:
        kinds = getattr(declared, "types", None) or [None] * len(value)
        return tuple(map(_passed, value, kinds))
    if isinstance(value, TracedArray):
        _UNROUNDED.pop(value.contents, None)
    if not is_number(value):
        return value
    kind = in_numpys_terms(declared)
    return as_type(kind if isinstance(kind, type) else _dtype_of(value), value)


def _boxed(result: Any) -> Any:
    """Python gets its own types of number from Numba."""
    if type(result) is tuple:
        return tuple(map(_boxed, result))
    if not is_number(result):
        return result
    kind = type(np.zeros(1, _dtype_of(result)).item())
    return converted(kind, result.as_number() if isinstance(result, TracedArray) else result)


def is_number(value: Any) -> bool:
    return (
        value.is_number
        if isinstance(value, TracedArray)
        else isinstance(value, (HostNumber, *NUMBERS))
    )


def _dtype_of(operand: Any) -> Dtype:
    is_host = isinstance(operand, (HostNumber, *NUMBERS))
    return np.asarray(example_of(operand)).dtype if is_host else as_array(operand).dtype


def as_type(kind: Any, value: Any) -> Any:
    """Cast a number. One with no like in Python goes to the device, where its type is followed."""
    dtype = np.dtype(kind)
    own = type(np.zeros(1, dtype).item())
    if isinstance(value, TracedArray) or np.dtype(own) != dtype:
        return as_array(value).astype(dtype, copy=False)
    return converted(own, value)


def as_builtin(kind: type, value: Any) -> Any:
    """Trace `int`, `float` and their like. Numba's keep a number that is of their kind."""
    is_kept = kind in (int, float) and _dtype_of(value).kind in ("iu" if kind is int else "f")
    return as_type(_dtype_of(value) if is_kept else kind, value)


def mathematical(name: str, *args: Any) -> Any:
    """Trace a function of `math`'s, which gives NaN where Python's raises, or return None."""
    name = _MATH_NAMES.get(name, name)
    if name in ("erf", "erfc", "gamma", "gammaln"):
        from scipy import special

        ufunc = getattr(special, name)
    else:
        ufunc = getattr(np, name, None)
    if not isinstance(ufunc, np.ufunc) or (ufunc.nin, ufunc.nout) != (len(args), 1):
        return None
    if name in ("gcd", "lcm", "ldexp"):
        return None
    is_rounding = name in ("floor", "ceil", "trunc")
    dtype = np.result_type(*map(_dtype_of, args))
    with under_rules(None):
        if is_rounding and dtype.kind != "f":
            return as_type(_widened(dtype), args[0])
        operands = [as_type(dtype if dtype.kind == "f" else float, arg) for arg in args]
        result = ufunc(*operands)
        return as_type(int if is_rounding else _dtype_of(result), result)


def _widened(*dtypes: Dtype) -> Dtype:
    return _UINT64 if all(dtype.kind == "u" for dtype in dtypes) else INT64


def _operator_dtype(ufunc: np.ufunc, dtypes: list[Dtype]) -> Dtype:
    """Return the dtype in which an operator works on single numbers."""
    if ufunc is np.power and dtypes[0].kind == "f" and dtypes[1].kind in "biu":
        return dtypes[0]
    if ufunc in _COMPARISONS or any(dtype.kind in "fc" for dtype in dtypes):
        return np.result_type(*dtypes)
    if ufunc in _BITWISE and all(dtype == BOOL for dtype in dtypes):
        return BOOL
    return _FLOAT64 if ufunc is np.divide else _widened(*dtypes[: 1 if ufunc in _SHIFTS else 2])


def _ufunc_dtype(ufunc: np.ufunc, dtypes: list[Dtype]) -> Dtype:
    """Return the dtype of a ufunc's loop. An integer fits any float, and there is no float16."""
    common = np.result_type(*([dtype for dtype in dtypes if dtype.kind in "fc"] or dtypes))
    if ufunc is np.negative and common == BOOL:
        return np.dtype(np.int8)
    if ufunc is np.divide or ufunc.resolve_dtypes((*[common] * ufunc.nin, None))[0].kind == "f":
        return np.result_type(common, np.float32)
    return common


def _applied(ufunc: np.ufunc, dtype: Dtype, operands: Any, **kwargs: Any) -> Any:
    """Apply a ufunc in this dtype. A Python number that takes it anyway stays a constant."""

    def cast(operand: Any) -> Any:
        kind = type(example_of(operand))
        is_weak = kind in (float, complex) or (kind is int and dtype != _UINT64)
        return operand if is_weak else as_array(operand).astype(dtype, copy=False)

    return dispatch(ufunc, *map(cast, operands), **kwargs)


def _in_expression(operand: Any) -> Any:
    """Return an operand as its expression computed it, unless a variable has held it since."""
    if isinstance(operand, TracedArray) and operand.is_whole and not operand.label:
        return _UNROUNDED.pop(operand.contents, operand)
    return operand


def _typed_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    exact = [*map(_in_expression, operands)]
    rule = _operator_dtype if ufunc in (*_OPERATORS, *_COMPARISONS) else _ufunc_dtype
    dtypes = [*map(_dtype_of, exact)]
    if ufunc in (np.negative, np.invert) and dtypes[0].kind in "iu":  # These widen afterwards.
        result = dispatch(ufunc, *exact).astype(_widened(*dtypes))
    else:
        result = _applied(ufunc, rule(ufunc, dtypes), exact)
    if all(map(is_number, operands)):
        return result
    loop = _ufunc_dtype(ufunc, [*map(_dtype_of, operands)])
    dtype = ufunc.resolve_dtypes((*[loop] * ufunc.nin, None))[-1]
    if dtype == result.dtype:
        return result
    rounded = result.astype(dtype)
    _UNROUNDED[rounded.contents] = result
    return rounded


def _typed_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call that the user's code makes of NumPy, with the dtypes that Numba gives it."""
    is_plain = isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
    if is_plain and function is not np.ldexp:
        operands, out = args[: function.nin], [*args[function.nin :], *kwargs.values()]
        if not out:
            return _typed_ufunc(function, *operands)
        loop = _ufunc_dtype(function, [*map(_dtype_of, operands)])
        return _applied(function, loop, operands, out=out[0], casting="unsafe")
    if function is np.where and len(args) == 3:
        dtype = np.result_type(*map(_dtype_of, args[1:]))
        return dispatch(function, args[0], *(as_array(side).astype(dtype) for side in args[1:]))
    if function is np.clip and len(args) == 3 and not kwargs:
        limits = [None if limit is None else as_array(limit) for limit in args[1:]]
        return dispatch(function, args[0], *limits).astype(_dtype_of(args[0]))
    if any(function is own for own in _IN_FLOAT64):
        return dispatch(
            function, as_array(args[0]).astype(np.result_type(_dtype_of(args[0]), float))
        )
    if function is operator.setitem and is_number(args[2]):  # It wraps, where NumPy raises.
        return dispatch(function, *args[:2], as_array(args[2]).astype(args[0].dtype))
    return dispatch(function, *args, **kwargs)
