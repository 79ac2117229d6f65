"""Parameters, lengths, counters and what is computed from them, which a port does in Python."""

import json
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index, symbol
from kernelmatch.compiler.ir.values import BOOL, Dtype, Value, names_in
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import dispatch

NUMBERS = (bool, int, float, complex, np.number, np.bool_)
UNKNOWN_TEXT = "..."
"""A message shows this in place of a number that is only known at run time."""

_ATOM, _UNARY, _SUM, _COMPARISON, _NOT, _AND, _OR = 13, 11, 9, 4, 3, 2, 1
_OPERATORS = {
    "pow": ("**", 12),
    "mul": ("*", 10),
    "truediv": ("/", 10),
    "floordiv": ("//", 10),
    "mod": ("%", 10),
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "lshift": ("<<", 8),
    "rshift": (">>", 8),
    "and": ("&", 7),
    "xor": ("^", 6),
    "or": ("|", 5),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FAILING_ON_RIGHT = ("truediv", "floordiv", "mod", "lshift", "rshift")
_DEVICE_UFUNCS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_FLOAT64: Dtype = np.dtype(np.float64)


def source_of(value: Any) -> str:
    """Return Python that makes the value again."""
    if isinstance(value, HostNumber):
        return value.source
    if isinstance(value, np.number | np.bool_):
        return f"np.{value.dtype.name}({source_of(value.item())})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"-np.{abs(value)}" if value < 0 else f"np.{abs(value)}"
    if isinstance(value, complex):
        return f"complex({source_of(value.real)}, {source_of(value.imag)})"
    if isinstance(value, tuple | list):
        return sequence_source(value, [*map(source_of, value)])
    if isinstance(value, np.dtype | type):
        with suppress(TypeError):
            if np.dtype(value).kind in "biufc":
                return f"np.{np.dtype(value).name}"
    if type(value) is str:
        return json.dumps(value, ensure_ascii=False)
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    raise Refusal(f"a parameter of type {type(value).__name__}")


def sequence_source(sequence: tuple[Any, ...] | list[Any], items: list[str]) -> str:
    if isinstance(sequence, list):
        return f"[{', '.join(items)}]"
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def example_of(value: Any) -> Any:
    return value.example if isinstance(value, HostNumber) else value


def is_runtime(value: Any) -> bool:
    """Return whether it is a number that the arguments' shapes and the parameters do not decide."""
    return isinstance(value, HostNumber) and RECORDING.get().is_runtime(value.names)


class HostNumber:
    """A number that `source` gives in any call, and that is `example` in this one.

    If it is only known at run time, the example merely has its type.
    """

    def __init__(
        self, source: str, example: Any, precedence: int = _ATOM, index: Index | None = None
    ) -> None:
        self.source, self.example, self.precedence = source, example, precedence
        self.index = index
        """It has this if it is an int that is a polynomial in the host's variables."""
        self.bounds: tuple[Index, ...] = ()
        """If it is a truth value that has these, it says that none of them is negative."""
        self.on_device: Value | None = None
        """If it came from an array, kernels use this, so that the host need not wait for it."""
        self.label = ""

    @staticmethod
    def of_variable(name: str) -> "HostNumber":
        example = RECORDING.get().examples[name]
        return HostNumber(name, example, index=symbol(name) if type(example) is int else None)

    @staticmethod
    def of_index(index: Index) -> Any:
        if not index.terms:
            return index.constant
        precedence = _ATOM if str(index).isidentifier() else _SUM
        return HostNumber(str(index), RECORDING.get().example(index), precedence, index)

    @staticmethod
    def of_call(name: str, function: Callable[..., Any], *args: Any) -> "HostNumber":
        source = f"{name}({', '.join(map(source_of, args))})"
        return HostNumber(source, _evaluated(function, *args))._checked()

    @cached_property
    def names(self) -> set[str]:
        return names_in(self.source)

    def _checked(self) -> "HostNumber":
        """Have each call evaluate it, used or not, so that the port raises if the function does."""
        recording = RECORDING.get()
        if is_runtime(self):
            return HostNumber.of_variable(recording.assign("number", self.source, self.example))
        if not recording.scope.depth:
            recording.guards.fallible[self.source] = None
        return self

    def as_value(self, dtype: Dtype) -> Value:
        recording = RECORDING.get()
        if self.on_device:
            return build.cast(self.on_device, dtype)
        if self.index and is_runtime(self) and " if " in self.source and dtype.kind == "f":
            return build.cast(build.positions((), self.index), dtype)  # This is a slice's length.
        if isinstance(self.example, np.generic):
            return build.cast(self._number(self.example.dtype), dtype)
        if type(self.example) is int and dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            if not low <= self.example <= high:
                raise Refusal(f"{self.example} as {dtype}")
            if dtype.itemsize < 8 or recording.parameters_in(self.names):
                recording.require_that(f"{low} <= {_grouped(self, _COMPARISON + 1)} <= {high}")
        return self._number(dtype)

    def _number(self, dtype: Dtype) -> Value:
        value = build.number(self.source, dtype)
        value.name = value.name or self.label
        return value

    def as_index(self) -> Index:
        recording, example = RECORDING.get(), operator.index(self.example)
        recording.integer_parameters |= recording.parameters_in(self.names)
        return self.index or recording.derive(self.source, example)

    def fixed(self) -> Any:
        """Return its example, which the port then insists on."""
        recording = RECORDING.get()
        if recording.is_formatting:
            return self.example
        if is_runtime(self):
            raise Refusal(
                "Python code that needs a number which changes as the function runs",
                "index an array with it, and not a list or a dict",
            )
        recording.fix_parameters(self.names)
        if isinstance(self.example, int | np.integer):
            recording.fix_length(self.as_index())
        else:
            recording.require_that((self == self.example).source)
        return self.example

    def as_condition(self) -> "HostNumber":
        return self if isinstance(self.example, bool | np.bool_) else _combine("ne", self, 0)

    def negation(self) -> "HostNumber":
        if self.precedence == _NOT:
            return HostNumber(self.source.removeprefix("not "), not self.example, _COMPARISON)
        return HostNumber(f"not {_grouped(self, _UNARY)}", not self.example, _NOT)

    def __bool__(self) -> bool:
        if is_runtime(self):
            raise Refusal(
                "a test of computed values that is not in an if, a while or an assert",
                "make it an if statement in a function whose source is in a file, or use np.where",
            )
        holds = bool(self.example)
        RECORDING.get().require_that((self if holds else self.negation()).source)
        return holds

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __complex__(self) -> complex:
        return complex(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __format__(self, specification: str) -> str:
        recording = RECORDING.get()
        # Text with a long axis in it is a message, and no reason to insist on that length.
        lengths = (recording.examples[axis] for axis in self.names & recording.known.axes.keys())
        if recording.is_formatting or is_runtime(self) or max(lengths, default=0) > MAX_UNROLLED:
            return UNKNOWN_TEXT
        return format(self.fixed(), specification)

    def __repr__(self) -> str:
        return format(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.example, name):
            raise AttributeError(name)
        if name in ("real", "imag"):
            return HostNumber(f"{_grouped(self, _ATOM)}.{name}", getattr(self.example, name))
        if name in ("dtype", "shape", "ndim", "size"):
            return getattr(self.example, name)
        if isinstance(self.example, np.generic) and hasattr(np.ndarray, name):
            return getattr(dispatch(np.asarray, self)[()], name)
        if name == "conjugate":
            is_real = not isinstance(self.example, complex)
            parts = () if is_real else (self.real, -self.imag)
            return lambda: self if is_real else HostNumber.of_call("complex", complex, *parts)
        return (
            (lambda: _combine("mod", self, 1) == 0)
            if name == "is_integer"
            else getattr(self.fixed(), name)
        )

    def __neg__(self) -> "HostNumber":
        index = self.index and -self.index
        return HostNumber(f"-{_grouped(self, _ATOM)}", -self.example, _UNARY, index)

    def __pos__(self) -> "HostNumber":
        return self

    def __invert__(self) -> "HostNumber":
        return HostNumber(f"~{_grouped(self, _ATOM)}", ~self.example, _UNARY)

    def __abs__(self) -> "HostNumber":
        return HostNumber(f"abs({self.source})", abs(self.example))

    def __round__(self, *digits: int) -> "HostNumber":
        return HostNumber.of_call("round", round, self, *digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _combine("floordiv", self, other), _combine("mod", self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        args = tuple(a[()] if isinstance(a, np.ndarray) and not a.ndim else a for a in args)
        is_plain = method == "__call__" and not kwargs and ufunc.nout == 1
        has_only_numbers = all(isinstance(arg, (HostNumber, *NUMBERS)) for arg in args)
        if is_plain and has_only_numbers and getattr(np, ufunc.__name__, None) is ufunc:
            source = f"np.{ufunc.__name__}({', '.join(map(source_of, args))})"
            return HostNumber(source, _evaluated(ufunc, *args))
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)


def selected(condition: HostNumber, then: Any, otherwise: Any) -> Any:
    """Return the truth value that is `then` if the condition holds, and `otherwise` if not."""
    if isinstance(then, bool) and isinstance(otherwise, bool):
        return then if then == otherwise else condition if then else condition.negation()
    if isinstance(then, bool):
        condition, then, otherwise = condition.negation(), otherwise, then
    if otherwise is False:
        both = HostNumber(f"{_grouped(condition, _AND)} and {_grouped(then, _AND)}", True, _AND)
        both.bounds = condition.bounds + then.bounds if condition.bounds and then.bounds else ()
        return both
    if otherwise is True:
        return HostNumber(f"{condition.negation().source} or {_grouped(then, _OR)}", True, _OR)
    return HostNumber(f"({then.source} if {condition.source} else {otherwise.source})", True)


def _evaluated(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*map(example_of, args))
    except (ArithmeticError, ValueError):
        if not any(map(is_runtime, args)):
            # The user's code may catch it, and the path that it takes holds for these values only.
            for number in args:
                if isinstance(number, HostNumber):
                    number.fixed()
            raise
    # Only the result's type matters, and the examples of run-time numbers were made up.
    with suppress(ArithmeticError, ValueError):
        return function(*(type(example_of(arg))(1) for arg in args))
    return function(*(type(example_of(arg))(0) for arg in args))


def _grouped(value: Any, least: int) -> str:
    source = source_of(value)
    own = value.precedence if isinstance(value, HostNumber) else _ATOM
    return (
        f"({source})" if (_UNARY if source[0] == "-" and own == _ATOM else own) < least else source
    )


def _polynomial(value: Any) -> Index | None:
    if isinstance(value, HostNumber):
        return value.index
    return Index.of(value) if type(value) is int else None


def _divided(name: str, dividend: Index, divisor: Index) -> Index | None:
    """Return a counter's quotient or remainder as an index, if their signs allow that."""
    recording = RECORDING.get()
    is_positive = str(divisor) in recording.known.axes or (
        not divisor.terms and divisor.constant > 0
    )
    if name == "mod" and not recording.proves(dividend):
        dividend += divisor  # This is for `(i - 1) % n`.
    if not (is_positive and recording.proves(dividend)):
        return None
    return dividend % divisor if name == "mod" else dividend // divisor


def _combine(name: str, a: Any, b: Any) -> Any:
    if not all(isinstance(operand, (HostNumber, *NUMBERS)) for operand in (a, b)):
        return NotImplemented
    function = getattr(operator, f"__{name}__")
    if not (isinstance(a, HostNumber) or isinstance(b, HostNumber)):
        return function(a, b)
    types = {type(example_of(a)), type(example_of(b))}
    if name == "pow" and types == {int} and isinstance(b, HostNumber):
        if is_runtime(b) and b.index and (RECORDING.get().least_example(b.index) or 0) < 0:
            return HostNumber.of_call("math.pow", math.pow, a, b)  # This is `2**-i`.
        # The sign decides between int and float.
        RECORDING.get().require_that(_combine("ge" if b.example >= 0 else "lt", b, 0).source)
    elif name == "pow" and float in types <= {int, float} and (is_runtime(a) or is_runtime(b)):
        return HostNumber.of_call("math.pow", math.pow, a, b)  # `**` could give a complex number.
    sign, precedence = _OPERATORS.get(name) or (_COMPARISONS[name], _COMPARISON)
    left = _grouped(a, precedence + 1 if name == "pow" or name in _COMPARISONS else precedence)
    source = f"{left} {sign} {_grouped(b, precedence + 1)}"
    result = HostNumber(source, _evaluated(function, a, b), precedence)
    one, other = _polynomial(a), _polynomial(b)
    if one and other and name in ("floordiv", "mod") and is_runtime(a):
        result.index = _divided(name, one, other)
    if name == "pow" or (
        name in _FAILING_ON_RIGHT and isinstance(b, HostNumber) and not result.index
    ):
        return result._checked()
    if one and other and name in ("add", "sub", "mul"):
        result.index = function(one, other)
    if one and other and name in ("lt", "le", "gt", "ge"):
        gap = other - one if name in ("lt", "le") else one - other
        result.bounds = (gap - 1 if name in ("lt", "gt") else gap,)
    is_on_device = any(isinstance(n, HostNumber) and n.on_device for n in (a, b))
    if is_on_device and name in _DEVICE_UFUNCS and float in types <= {int, float}:
        operands = (number_value(operand, _FLOAT64) for operand in (a, b))
        result.on_device = build.apply(_DEVICE_UFUNCS[name], _FLOAT64, *operands)
    return result


def number_value(number: Any, dtype: Dtype) -> Value:
    """Return a number of the host's as an array with no axes."""
    if isinstance(number, HostNumber):
        return number.as_condition().as_value(BOOL) if dtype == BOOL else number.as_value(dtype)
    return build.constant(np.array(number, build.portable(dtype)))


def _define_operator(name: str) -> None:
    setattr(HostNumber, f"__{name}__", lambda a, b: _combine(name, a, b))
    if name in _OPERATORS:
        setattr(HostNumber, f"__r{name}__", lambda b, a: _combine(name, a, b))


for _name in (*_OPERATORS, *_COMPARISONS):
    _define_operator(_name)
