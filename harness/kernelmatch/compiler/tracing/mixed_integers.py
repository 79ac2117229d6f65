"""Numbers such as `max(pixel, 200)`, which only the data makes a Python int or a narrow NumPy one.

The one wraps around and the other does not. So the exact value is kept, and a call is declined if
a result leaves the narrow dtype's range, which is the only case in which the two differ.
"""

from typing import Any

import numpy as np

from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype, Value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, value_of
from kernelmatch.compiler.tracing.numbers import example_of


def is_narrow(dtype: Dtype) -> bool:
    """Return whether ordinary arithmetic, or a negative number, would leave the dtype's range."""
    return dtype.name in ("int8", "int16", "uint8", "uint16", "uint32")


def mixed_dtype(operands: Any, is_chosen: bool = False) -> Dtype | None:
    """Return the narrow dtype, if a result from these numbers may be a Python int or have that.

    A result that `is_chosen` among them may be either if any one of them is a Python int.
    """
    numbers = [operand for operand in operands if isinstance(operand, TracedArray)]
    others = [type(example_of(o)) for o in operands if not isinstance(o, TracedArray)]
    dtypes, are_mixed = {number.dtype for number in numbers}, [n.exact is not None for n in numbers]
    is_mixed = bool(others) or any(are_mixed) if is_chosen else all(are_mixed)
    is_alike = len(dtypes) == 1 and {*others} <= {int} and all(n.is_number for n in numbers)
    return next(filter(is_narrow, dtypes), None) if is_mixed and is_alike else None


def exactly(operand: Any) -> TracedArray:
    return TracedArray(value_of(operand, INT64), is_number=True)


def mixed(exact: Value, dtype: Dtype, may_have_wrapped: bool = False) -> TracedArray:
    """Return the number that has this int64 value, and is otherwise taken to have the dtype."""
    narrow = build.cast(exact, dtype)
    fits = build.apply("equal", BOOL, build.cast(narrow, INT64), exact)
    need = f"the port needs a number that may be a Python int or a {dtype} to fit a {dtype}"
    number = TracedArray(build.checked(narrow, fits, need, True), is_number=True)
    number.exact = build.checked(exact, fits, need, True) if may_have_wrapped else exact
    return number


def chosen(beats: Any, earlier: Any, later: Any) -> TracedArray | None:
    """Trace one step of `min` or `max`, if that gives such a number."""
    dtype = mixed_dtype((earlier, later), is_chosen=True)
    if dtype is None:
        return None
    a, b = exactly(earlier), exactly(later)
    return mixed(value_of(np.where(beats(b, a), b, a), INT64), dtype)
