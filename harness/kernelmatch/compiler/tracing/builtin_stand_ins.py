"""Stand-ins for Python's own functions and types, which would insist on real numbers."""

import itertools
import math
import operator
import time
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.statements import Assign
from kernelmatch.compiler.tracing import iteration, sequences
from kernelmatch.compiler.tracing.arrays import TracedArray, is_traced, sample
from kernelmatch.compiler.tracing.branches import truth
from kernelmatch.compiler.tracing.conversions import converted
from kernelmatch.compiler.tracing.lists import GrowingList, WatchedList
from kernelmatch.compiler.tracing.mixed_integers import chosen
from kernelmatch.compiler.tracing.numba_typing import (
    as_builtin,
    follows_numba,
    is_number,
    mathematical,
)
from kernelmatch.compiler.tracing.numbers import UNKNOWN_TEXT, HostNumber, example_of, is_runtime
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import dispatch


def on_host(value: Any) -> Any:
    """Return an array of one element as a number, and anything else as it is."""
    return value.as_number() if isinstance(value, TracedArray) else value


class TypeStandIn(type):
    """The metaclass of the stand-ins for `float` or `range`, which also serve as those types."""

    real: Any
    make: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __eq__(cls, other: object) -> bool:
        return bool(other is cls or cls.real == other)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)

    def __hash__(cls) -> int:
        return hash(cls.real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


def _type_stand_in(real: type, make: Callable[..., Any], **attributes: Any) -> TypeStandIn:
    return TypeStandIn(real.__name__, (), {"real": real, "make": staticmethod(make), **attributes})


def _convert(kind: type, *args: Any) -> Any:
    if follows_numba() and len(args) == 1 and kind is not bool and is_number(args[0]):
        return as_builtin(kind, args[0])
    if not is_traced(args):
        return kind(*args)
    if len(args) > 1:
        return HostNumber.of_call(kind.__name__, kind, *map(on_host, args))
    (value,) = args
    if isinstance(value, TracedArray) and issubclass(kind, np.generic):
        result = value.astype(kind)
        result.is_number = not result.ndim
        return result
    return truth(value) if kind is bool else converted(kind, on_host(value))


def _real_types(kinds: Any) -> Any:
    if isinstance(kinds, tuple):
        return tuple(map(_real_types, kinds))
    return kinds.real if isinstance(kinds, TypeStandIn) else kinds


def specimen(value: Any) -> Any:
    """Return something of the type that the value has when NumPy runs the function."""
    if isinstance(value, TracedArray):
        return sample(value)[0] if value.is_number else sample(value)
    return [] if isinstance(value, GrowingList | WatchedList) else example_of(value)


def _type(*args: Any) -> Any:
    found = type(*map(specimen, args))
    return STAND_INS.get(id(found), found)


def _length(value: Any) -> Any:
    if hasattr(type(value), "as_sequence"):  # This is a list that grows, or `x.flat`.
        return value.length()
    return value.shape[0] if isinstance(value, TracedArray) and value.ndim else len(value)


def _better(beats: Any, earlier: Any, later: Any) -> Any:
    if not follows_numba() and (number := chosen(beats, earlier, later)) is not None:
        return number
    return dispatch(np.where, beats(later, earlier), later, earlier)[()]


def _extreme(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Trace `min` or `max`. Each keeps the earlier of two operands unless the later beats it."""
    if len(args) == 1 and not kwargs and isinstance(args[0], GrowingList):
        return iteration.folded(partial(_extreme, real), args[0], args[0][0])
    operands = [*args[0]] if len(args) == 1 and not kwargs else args
    if kwargs or not is_traced(operands):
        return real(*args, **kwargs) if kwargs else real(operands)
    if any(isinstance(operand, TracedArray) for operand in operands):
        beats = operator.gt if real is max else operator.lt
        return reduce(partial(_better, beats), operands)
    types = {type(example_of(operand)) for operand in operands}
    if len(operands) == 1 or (len(types) > 1 and not any(map(is_runtime, operands))):
        return real(operands)
    common = type(sum(map(example_of, operands))) if len(types) > 1 else types.pop()
    return HostNumber.of_call(real.__name__, real, *(converted(common, n) for n in operands))


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    return (
        _reduce(operator.add, iterable, start)
        if iteration.is_long(iterable)
        else sum(iterable, start)
    )


def _reduce(function: Callable[[Any, Any], Any], iterable: Any, /, *initial: Any) -> Any:
    if initial and iteration.is_long(iterable):
        return iteration.folded(function, iterable, *initial)
    return reduce(function, iterable, *initial)


def percent_formatted(text: str, values: Any) -> str:
    """Trace `text % values`, which would insist on real numbers."""
    items = values if isinstance(values, tuple) else (values,)
    is_unknown = any(isinstance(item, TracedArray) or is_runtime(item) for item in items)
    return UNKNOWN_TEXT if is_unknown and not RECORDING.get().is_formatting else text % values


def _mathematical(name: str, *args: Any, **kwargs: Any) -> Any:
    if follows_numba() and (result := mathematical(name, *args)) is not None:
        return result
    function, numbers = getattr(math, name), [*map(on_host, args)]
    if kwargs or not any(isinstance(number, HostNumber) for number in numbers):
        return function(*numbers, **kwargs)
    return HostNumber.of_call(f"math.{name}", function, *numbers)


def _distance(p: Any, q: Any) -> Any:
    squares = (
        (a - b) ** 2
        for a, b in zip(
            map(partial(_convert, float), p), map(partial(_convert, float), q), strict=True
        )
    )
    return _mathematical("sqrt", sum(squares)) if is_traced((p, q)) else math.dist(p, q)


def _read_clock(name: str) -> HostNumber:
    """Have each call read the clock, since a loop may end when its time is up."""
    recording = RECORDING.get()
    variable = recording.new_variable("clock", getattr(time, name)())
    recording.emit(Assign(variable, f"time.{name}()"))
    return HostNumber.of_variable(variable)


_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_NUMBER_TYPES: set[type[Any]] = {bool, int, float, complex}
_NUMBER_TYPES |= {np.dtype(code).type for code in "bhiqlBHIQLfdFD"}
_PAIRS: list[tuple[Any, Any]] = [
    *((t, _type_stand_in(t, partial(_convert, t), dtype=np.dtype(t))) for t in _NUMBER_TYPES),
    *(
        (getattr(math, name), partial(_mathematical, name))
        for name in dir(math)
        if name[0] != "_" and callable(getattr(math, name))
    ),
    (math.dist, _distance),
    (math.prod, lambda iterable, /, *, start=1: _reduce(operator.mul, iterable, start)),
    *((getattr(time, name), partial(_read_clock, name)) for name in _CLOCKS),
    (range, _type_stand_in(range, sequences.traced_range)),
    (list, _type_stand_in(list, iteration.listed)),
    (enumerate, iteration.enumerated),
    (itertools.count, iteration.counting),
    (itertools.pairwise, sequences.traced_pairwise),
    (sum, _sum),
    (reduce, _reduce),
    (zip, iteration.zipped),
    (itertools.islice, iteration.sliced),
    (reversed, sequences.traced_reversed),
    (np.isscalar, lambda value: np.isscalar(specimen(value))),
    (np.issubdtype, lambda one, other: np.issubdtype(*_real_types((one, other)))),
    (isinstance, lambda value, kinds: isinstance(specimen(value), kinds)),
    (print, lambda *args, **kwargs: None),
    (len, _length),
    (type, _type),
    (min, partial(_extreme, min)),
    (max, partial(_extreme, max)),
]
STAND_INS: dict[int, Any] = {id(real): stand_in for real, stand_in in _PAIRS}
"""They are found by the id of the real object, which need not be hashable."""
