"""NumPy's element-wise functions on traced arrays. NumPy itself chooses every dtype."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmatch.compiler.arrays import HANDLERS, TracedArray, deliver, result, values_of
from kernelmatch.compiler.fields import Values, combined
from kernelmatch.compiler.graph import BOOL, Dtype, portable, select
from kernelmatch.compiler.host import HostNumber, example_of, length_of
from kernelmatch.compiler.record import RECORDING
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.ufuncs import COMPARISONS, MEANINGS
from kernelmatch.compiler.views import require_fit

Handler = Callable[..., Any]


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    """A call with an option that the handler lacks is refused."""

    def register(handler: Handler) -> Handler:
        signature = inspect.signature(handler)

        def checked(*given: Any, **named: Any) -> Any:
            try:
                signature.bind(*given, **named)
            except TypeError:
                extra = "".join(f"{n}=" for n in named if n not in signature.parameters)
                name = (given[0] if functions[0] is np.ufunc else functions[0]).__name__
                raise Refusal(f"np.{name} with {extra or 'these arguments'}") from None
            return handler(*given, **named)

        HANDLERS.update(dict.fromkeys(functions, checked))
        return checked

    return register


def sample(operand: Any) -> Any:
    """A real value that promotes as the operand does."""
    if isinstance(operand, TracedArray):
        return 1.0 if operand.is_weak else np.ones(1, operand.dtype)
    return example_of(operand)


def _kind(operand: Any) -> Any:
    value = sample(operand)
    return type(value) if type(value) in (int, float, complex) else np.asarray(value).dtype


def _fits(number: Any, dtype: Dtype) -> bool:
    return type(number) is int and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


@handles(np.ufunc)
def _ufunc(
    ufunc: np.ufunc,
    method: str,
    *given: Any,
    out: tuple[Any, ...] = (None,),
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    **others: Any,
) -> Any:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        raise Refusal(name)
    if method != "__call__" or others:
        raise Refusal(
            f"np.{name} with {min(others)}=" if method == "__call__" else f"np.{name}.{method}"
        )
    if name == "divmod" and out == (None,) and dtype is None and where is True:
        return np.floor_divide(*given), np.remainder(*given)
    if name not in MEANINGS:
        raise Refusal(f"np.{name}")
    forced = {} if dtype is None else {"signature": (*[None] * len(given), np.dtype(dtype))}
    *loop, gives = ufunc.resolve_dtypes((*map(_kind, given), None), casting=casting, **forced)
    if name in COMPARISONS and loop[0].kind in "iu":
        # A Python integer is compared by its value, even if the array's dtype cannot hold it.
        wide = [_kind(each) is int and not _fits(each, loop[0]) for each in given]
        if any(wide):
            pairs = zip(wide, loop, strict=True)
            loop = [np.dtype("i8") if is_wide or own != "u8" else own for is_wide, own in pairs]
    if name == "reciprocal" and gives.kind != "f":
        raise Refusal("np.reciprocal of integers")
    if name == "power" and gives.kind != "f":
        exponent = given[1].fixed() if isinstance(given[1], HostNumber) else given[1]
        if isinstance(exponent, TracedArray) or exponent < 0:
            raise Refusal("an integer to the power of an array or a negative number")
        given = given[0], exponent
    operands = [values_of(each, own) for each, own in zip(given, loop, strict=True)]
    made = result(combined(MEANINGS[name], gives, *operands), *given)
    if where is not True:
        if not isinstance(out[0], TracedArray):
            raise Refusal(f"np.{name} with where= and no out=")
        made = np.where(where, made.astype(out[0].dtype), out[0])  # type: ignore[assignment]
    return deliver(made, out[0])


@handles(np.where)
def _where(condition: Any, x: Any, y: Any) -> TracedArray:
    dtype = np.result_type(sample(x), sample(y))
    # Unlike a ufunc, np.where wraps a Python integer that the dtype cannot hold.
    x, y = (np.asarray(each).astype(dtype) if type(each) is int else each for each in (x, y))
    operands = values_of(condition, BOOL), values_of(x, dtype), values_of(y, dtype)
    return result(combined(select, dtype, *operands), condition, x, y, is_number=False)


@handles(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> TracedArray:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    own = np.asarray(sample(a)).dtype
    if own.kind in "iu":
        # NumPy drops a Python integer that is beyond the dtype's range.
        ends = np.iinfo(own)
        low = None if type(example_of(low)) is int and low < ends.min else low
        high = None if type(example_of(high)) is int and high > ends.max else high
    dtype = np.result_type(own, *(sample(each) for each in (low, high) if each is not None))
    values = values_of(a, dtype)
    named = ("maximum", low), ("minimum", high)
    limits = {name: values_of(limit, dtype) for name, limit in named if limit is not None}
    # Of 0.0 and -0.0 the second operand wins, and between two numbers NumPy keeps the array's.
    keeps_own_zero = len(limits) == 2 and not any(limit.shape for limit in limits.values())
    for name, limit in limits.items():
        operands = (limit, values) if keeps_own_zero else (values, limit)
        values = combined(MEANINGS[name], dtype, *operands)
    return deliver(result(values, a, low, high), out)


@handles(np.round, np.around)
def _round(a: TracedArray, decimals: Any = 0, out: Any = None) -> TracedArray:
    decimals = int(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return deliver(a.copy(), out)
    if a.dtype.kind in "iu":
        raise Refusal("np.round of integers to tens")
    number: Any = a
    scale = 10.0 ** abs(decimals)
    if decimals:
        number = (
            np.rint(number * scale) / scale if decimals > 0 else np.rint(number / scale) * scale
        )
    return deliver(number if decimals else np.rint(number), out)


@handles(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    made = x.copy()
    if x.dtype.kind == "f":
        most = np.finfo(x.dtype).max
        made[np.isnan(x)] = nan
        made[x == np.inf] = most if posinf is None else posinf
        made[x == -np.inf] = -most if neginf is None else neginf
    return made


def filled(shape: Any, value: Any, dtype: Any) -> TracedArray:
    lengths = tuple(map(length_of, shape if isinstance(shape, tuple | list) else (shape,)))
    for each in lengths:
        RECORDING.get().require(each)
    return _spread(lengths, value, dtype)


def _spread(lengths: Any, value: Any, dtype: Any) -> TracedArray:
    values = values_of(value, portable(dtype))
    require_fit(values.shape, lengths)
    return TracedArray(Values(lengths, values.dtype, values.at))


@handles(np.full_like)
def _full_like(a: TracedArray, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else dtype
    return (
        _spread(a.lengths, fill_value, dtype) if shape is None else filled(shape, fill_value, dtype)
    )


@handles(np.zeros_like, np.empty_like)
def _zeros_like(a: TracedArray, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 0, dtype, shape=shape)


@handles(np.ones_like)
def _ones_like(a: TracedArray, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


@handles(np.stack)
def _stack(arrays: Any, axis: int = 0) -> TracedArray:
    first = next(each for each in arrays if isinstance(each, TracedArray))
    axis = range(first.ndim + 1)[axis]
    lengths = (*first.lengths[:axis], length_of(len(arrays)), *first.lengths[axis:])
    made = _spread(lengths, 0, np.result_type(*(np.asarray(sample(each)) for each in arrays)))
    for place, each in enumerate(arrays):
        made[(*[slice(None)] * axis, place)] = each
    return made


@handles(np.diff)
def _diff(a: Any, n: Any = 1, axis: int = -1) -> Any:
    before = [slice(None)] * range(a.ndim)[axis]
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


handles(np.copy)(lambda a: a.copy())
handles(np.astype)(lambda x, dtype, copy=True: x.astype(dtype, copy=copy))
handles(np.shape)(lambda a: a.shape)
handles(np.ndim)(lambda a: a.ndim)
handles(np.size)(lambda a: a.size)
handles(np.result_type)(lambda *given: np.result_type(*map(sample, given)))
