"""Element-wise functions. NumPy itself chooses every dtype."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype
from kernelmatch.compiler.kernels.ufuncs import COMPARISONS, has_kernel
from kernelmatch.compiler.numpy_ops.selections import common_selection, full_size_value
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import ComplexPart, TracedArray, as_array, sample
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.mixed_integers import exactly, is_narrow, mixed, mixed_dtype
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of, is_runtime
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


def elementwise(
    name: str, dtype: Any, operands: Sequence[Any], loop: Sequence[Any], out: Any = None
) -> Any:
    """Apply one of the IR's functions to the operands, each cast to its dtype in `loop`."""
    selection = common_selection([*operands, *([] if out is None else [out])])
    pairs = zip(operands, loop, strict=True)
    value = build.apply(name, dtype, *(full_size_value(a, own, selection) for a, own in pairs))
    return deliver(TracedArray(value, None, selection, is_number=not value.shape), out)


def deliver(result: TracedArray, out: Any) -> Any:
    """Return the result, by way of `out=` if there is one."""
    if out is None:
        return result
    if not isinstance(out, TracedArray):
        raise Refusal("writing to an array from outside the function", "pass it as an argument")
    selection = common_selection([result, out]) if out.selection else None
    if selection is None:
        out.compact()
    out.write(full_size_value(result, out.dtype, selection))
    return out


def _kind(operand: Any) -> Any:
    value = sample(operand)
    return type(value) if type(value) in (int, float, complex) else np.asarray(value).dtype


def _fits(number: Any, dtype: Dtype) -> bool:
    return type(number) is int and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def call_ufunc(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    name = ufunc.__name__
    if len(operands) > ufunc.nin:
        *operands, out = operands  # type: ignore[assignment]
    out = out[0] if isinstance(out, tuple) else out
    forced: dict[str, Any] = {}
    if dtype is not None:
        forced["signature"] = (*[None] * len(operands), np.dtype(dtype))
    given = (*map(_kind, operands), getattr(out, "dtype", None))
    *loop, gives = ufunc.resolve_dtypes(given, casting=casting, **forced)
    is_exact = any(own.exact for own in operands if isinstance(own, TracedArray))
    if is_exact and name in COMPARISONS and is_narrow(loop[0]):
        loop = [INT64, INT64]
    elif is_exact and out is None and dtype is None and is_narrow(gives) and mixed_dtype(operands):
        exact = ufunc(*(exactly(own) if isinstance(own, TracedArray) else own for own in operands))
        return mixed(exact.read(), gives, may_have_wrapped=True)
    elif name in COMPARISONS and loop[0].kind in "iu":
        # A Python integer is compared by its value, even if the array's dtype cannot hold it.
        wide = [_kind(operand) is int and not _fits(operand, loop[0]) for operand in operands]
        if any(wide):
            pairs = zip(wide, loop, strict=True)
            loop = [np.dtype("i8") if is_wide or own != "u8" else own for is_wide, own in pairs]
    if name == "power" and gives.kind in "iu":
        operands = operands[0], _integer_exponent(operands[1])
    if name in _ORDERINGS and loop[0].kind == "c" and where is True:
        a, b = (as_array(operand).astype(loop[0]) for operand in operands)
        return deliver(_complex_ordering(ufunc, a, b), out)
    if name in ("arcsin", "arccos") and loop[0].kind == "c" and where is True:
        return deliver(_complex_arc(name, as_array(operands[0]).astype(loop[0])), out)
    if not has_kernel(name, loop[0]) or (where is not True and out is None):
        raise NoKernelError
    if where is True:
        return elementwise(name, gives, operands, loop, out)
    result = elementwise(name, gives, operands, loop)
    return elementwise("where", out.dtype, (where, result, out), (BOOL, out.dtype, out.dtype), out)


def _complex_ordering(compare: np.ufunc, a: Any, b: Any) -> Any:
    """Compare the real parts, and then the imaginary ones. Any NaN makes it false."""
    is_decided = compare(a.real, b.real) & (a.real != b.real) & ~np.isnan(a) & ~np.isnan(b)
    return is_decided | ((a.real == b.real) & compare(a.imag, b.imag))


def _complex_arc(name: str, z: Any) -> Any:
    """These are Kahan's formulas, in which the sign of a zero picks the side of a branch cut."""

    def joined(*parts: Any) -> Any:
        return elementwise("complex", z.dtype, parts, [z.real.dtype] * 2)

    below, above = np.sqrt(joined(1 - z.real, -z.imag)), np.sqrt(joined(1 + z.real, z.imag))
    height = np.arcsinh(below.real * above.imag - below.imag * above.real)
    if name == "arccos":
        return joined(2 * np.arctan2(below.real, above.real), -height)
    return joined(np.arctan2(z.real, below.real * above.real - below.imag * above.imag), height)


def _integer_exponent(exponent: Any) -> Any:
    """Return it as a constant where it is one, since a kernel then multiplies it out."""
    if isinstance(exponent, HostNumber) and not is_runtime(exponent):
        exponent = exponent.fixed()
    if isinstance(exponent, NUMBERS):
        np.power(1, exponent)  # This raises NumPy's own error for a negative one.
    elif as_array(exponent).dtype.kind == "i":
        is_allowed = exponent >= 0 if is_runtime(exponent) else np.all(as_array(exponent) >= 0)
        raise_unless(is_allowed, ValueError("Integers to negative integer powers are not allowed."))
    return exponent


for _candidate in vars(np).values():
    if isinstance(_candidate, np.ufunc) and _candidate.nout == 1 and not _candidate.signature:
        handles(_candidate)(partial(call_ufunc, _candidate))


@handles(np.divmod)
def _divmod(a: Any, b: Any) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@handles(np.modf)
def _modf(x: Any) -> Any:
    x = as_array(x).astype(np.modf(sample(x))[0].dtype)
    return np.copysign(where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


@handles(np.angle)
def _angle(z: Any, deg: Any = False) -> Any:
    angle = np.arctan2(np.imag(z), np.real(z))
    return angle * (180 / np.pi) if deg else angle


@handles(np.where)
def _where_or_positions(condition: Any, *sides: Any) -> Any:
    return where(condition, *sides) if sides else np.nonzero(as_array(condition))


def where(condition: Any, x: Any, y: Any) -> Any:
    dtype = np.result_type(sample(x), sample(y))
    # Unlike a ufunc, np.where wraps a Python integer that the dtype cannot hold.
    x, y = (np.asarray(side).astype(dtype) if type(side) is int else side for side in (x, y))
    result = elementwise("where", dtype, (condition, x, y), (BOOL, dtype, dtype))
    result.is_number = False
    return result


@handles(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    result = as_array(a)
    if result.dtype.kind in "iu":
        # NumPy drops a Python integer that is beyond the dtype's range.
        ends = np.iinfo(result.dtype)
        low = None if type(example_of(low)) is int and low < ends.min else low
        high = None if type(example_of(high)) is int and high > ends.max else high
    named = ("maximum", low), ("minimum", high)
    limits = {name: limit for name, limit in named if limit is not None}
    dtype = np.result_type(result.dtype, *map(sample, limits.values()))
    if dtype.kind == "c":
        raise NoKernelError
    # Of 0.0 and -0.0 the second operand wins, and between two numbers NumPy keeps the array's.
    are_numbers = not any(getattr(limit, "ndim", 0) for limit in limits.values())
    result = result.astype(dtype)
    for name, limit in limits.items():
        operands = (limit, result) if are_numbers and len(limits) == 2 else (result, limit)
        result = elementwise(name, dtype, operands, (dtype, dtype))
    return deliver(result, out)


@handles(np.round, np.around)
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = as_array(a), int(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return deliver(a.copy(), out)
    if a.dtype.kind == "c":
        parts = [_round(part, decimals) for part in (a.real, a.imag)]
        return deliver(elementwise("complex", a.dtype, parts, [parts[0].dtype] * 2), out)
    if a.dtype.kind != "f":
        raise NoKernelError
    scale = 10.0 ** abs(decimals)
    if decimals:
        return deliver(
            np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale, out
        )
    return deliver(np.rint(a), out)


@handles(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = as_array(x)
    result = x.copy()
    if x.dtype.kind == "c":
        parts = [_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)]
        result = elementwise("complex", x.dtype, parts, [parts[0].dtype] * 2)
    if x.dtype.kind == "f":
        most = np.finfo(x.dtype).max
        high, low = most if posinf is None else posinf, -most if neginf is None else neginf
        for is_special, number in (np.isnan(x), nan), (x == np.inf, high), (x == -np.inf, low):
            result = elementwise(
                "where", x.dtype, (is_special, number, result), (BOOL, *[x.dtype] * 2)
            )
    return result if copy or x.is_number else deliver(result, x)


@handles(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(np.empty(1, dst.dtype), sample(src), casting)  # This raises if the cast is unsafe.
    loop = BOOL, dst.dtype, dst.dtype
    elementwise("where", dst.dtype, (where, src, dst), loop, dst)


@handles(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = as_array(a), b if isinstance(b, (HostNumber, *NUMBERS)) else as_array(b)
    if isinstance(b, TracedArray):
        b = b.astype(np.result_type(b.dtype, 1.0))
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


def _part(name: str, val: Any) -> Any:
    array = as_array(val)
    if array.dtype.kind != "c":
        return array if name == "real" else np.zeros_like(array)
    if not (array.selection or array.is_number):
        return TracedArray(ComplexPart(TracedArray(array.contents, array.window), name))
    part = elementwise(name, np.finfo(array.dtype).dtype, [array], [array.dtype])
    part.root.may_overlap(array.root)  # NumPy gives a view.
    return part


def _set_part(name: str, array: TracedArray, part: Any) -> None:
    if array.dtype.kind != "c":
        raise Refusal(f"setting .{name} of a real array")
    parts = (part, array.imag) if name == "real" else (array.real, part)
    elementwise("complex", array.dtype, parts, [np.finfo(array.dtype).dtype] * 2, array)


handles(np.real)(partial(_part, "real"))
handles(np.imag)(partial(_part, "imag"))
handles("set real")(partial(_set_part, "real"))
handles("set imag")(partial(_set_part, "imag"))
handles(np.isreal)(lambda x: np.imag(x) == 0)
handles(np.iscomplex)(lambda x: np.imag(x) != 0)
handles(np.isposinf)(lambda x: np.isinf(x) & (x > 0))
handles(np.isneginf)(lambda x: np.isinf(x) & (x < 0))
handles(np.fix)(lambda x: np.trunc(x))
handles(np.iscomplexobj)(lambda x: np.iscomplexobj(sample(x)))
handles(np.isrealobj)(lambda x: np.isrealobj(sample(x)))
handles(np.astype)(lambda x, dtype, copy=True: x.astype(dtype, copy=copy))
handles(np.result_type)(
    lambda *args: np.result_type(
        *(a if isinstance(a, type | np.dtype | str) else sample(a) for a in args)
    )
)
