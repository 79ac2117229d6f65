"""Parameters, lengths and what is computed from them alone, which a port works out in Python."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmatch.compiler.graph import BOOL, Dtype, Node, cast, variable
from kernelmatch.compiler.linear import Linear
from kernelmatch.compiler.record import RECORDING
from kernelmatch.compiler.refusal import Refusal

NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_ATOM, _UNARY = 10, 8
_OPERATORS = {
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "truediv": ("/", 7),
    "pow": ("**", 9),
    "floordiv": ("//", 7),
    "mod": ("%", 7),
    "lshift": ("<<", 5),
    "rshift": (">>", 5),
    "and": ("&", 4),
    "xor": ("^", 3),
    "or": ("|", 2),
}
_FAILING_ON_RIGHT = ("truediv", "floordiv", "mod", "lshift", "rshift")
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def source_of(value: Any) -> str:
    """Python that makes the value again."""
    if isinstance(value, HostNumber):
        return value.source
    if isinstance(value, np.number | np.bool_):
        return f"np.{value.dtype.name}({source_of(value.item())})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (value < 0)}np.{abs(value)}"
    if isinstance(value, tuple | list):
        items = ", ".join(map(source_of, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return f"np.{np.dtype(value).name}"
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    raise Refusal(f"a parameter of type {type(value).__name__}")


def example_of(value: Any) -> Any:
    return value.example if isinstance(value, HostNumber) else value


class HostNumber:
    """`example` is its value in this trace, and `source` the Python that gives it in any call."""

    def __init__(
        self,
        source: str,
        example: Any,
        parameters: frozenset[str] = frozenset(),
        precedence: int = _ATOM,
    ) -> None:
        self.source, self.example, self.parameters = source, example, parameters
        self.precedence, self.name = precedence, ""
        self.linear: Linear | None = None

    @staticmethod
    def of_length(length: Linear) -> "HostNumber | int":
        if not length.terms:
            return length.constant
        precedence = _ATOM if str(length).isidentifier() else 6
        made = HostNumber(str(length), RECORDING.get().example(length), precedence=precedence)
        made.linear = length
        return made

    @staticmethod
    def of_call(name: str, function: Callable[..., Any], *given: Any) -> "HostNumber":
        source = f"{name}({', '.join(map(source_of, given))})"
        RECORDING.get().fallible[source] = None
        return HostNumber(source, _evaluated(function, *given), _parameters(given))

    def as_argument(self, dtype: Dtype) -> Node:
        """Of the kernels."""
        recording = RECORDING.get()
        if dtype == BOOL:  # OpenCL takes no bool as an argument.
            truth = _combine("ne", "!=", 1, self, 0)
            return cast(truth.as_argument(np.dtype(np.uint8)), BOOL)
        if type(self.example) is int and dtype.kind in "iu" and self.parameters:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            if not low <= self.example <= high:
                raise Refusal(f"{self.example} as {dtype}")
            recording.conditions[f"{low} <= {_grouped(self, 2)} <= {high}"] = None
        key = self.source, dtype
        if key not in recording.numbers:
            is_bare = self.source in self.parameters
            if is_bare and self.source not in recording.numbers.values():
                recording.namespace.taken.pop(self.source)
            words = self.source.replace("*", "times").replace("-", "minus").replace("/", "over")
            words = words.replace("+", "plus").replace(" ", "_")
            is_short = f"x{words}".isidentifier() and len(words) < 24
            wish = words if is_short else "_".join(sorted(self.parameters)[:2]) or "number"
            recording.numbers[key] = recording.namespace.fresh(self.name or wish)
            recording.namespace.taken |= dict.fromkeys(self.parameters)
        return variable(recording.numbers[key], dtype)

    def as_length(self) -> Linear:
        recording = RECORDING.get()
        recording.fix_parameters(self.parameters)
        return self.linear or recording.derive(self.source, operator.index(self.example))

    def fixed(self) -> Any:
        """Its example, which the ports then insist on."""
        recording = RECORDING.get()
        recording.fix_parameters(self.parameters)
        if isinstance(self.example, int | np.integer):
            recording.fix_length(self.as_length())
        else:
            recording.conditions[(self == self.example).source] = None
        return self.example

    def __bool__(self) -> bool:
        holds = bool(self.example)
        RECORDING.get().conditions[self.source if holds else f"not {_grouped(self, 2)}"] = None
        return holds

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __format__(self, specification: str) -> str:
        return format(self.fixed(), specification)

    def __str__(self) -> str:
        return str(self.fixed())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.example, name):
            raise AttributeError(name)
        return getattr(self.fixed(), name)

    def __neg__(self) -> "HostNumber":
        return HostNumber(f"-{_grouped(self, _ATOM)}", -self.example, self.parameters, _UNARY)._is(
            self.linear and _counted(self) * -1
        )

    def __pos__(self) -> "HostNumber":
        return self

    def __invert__(self) -> "HostNumber":
        return HostNumber(f"~{_grouped(self, _ATOM)}", ~self.example, self.parameters, _UNARY)

    def __abs__(self) -> "HostNumber":
        return HostNumber.of_call("abs", abs, self)

    def __round__(self, *digits: int) -> "HostNumber":
        return HostNumber.of_call("round", round, self, *digits)

    def _is(self, linear: Linear | None) -> "HostNumber":
        self.linear = linear
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **named: Any) -> Any:
        if not all(isinstance(each, (HostNumber, np.ndarray, *NUMBERS)) for each in given):
            return NotImplemented
        given = tuple(a[()] if isinstance(a, np.ndarray) and not a.ndim else a for a in given)
        is_plain = method == "__call__" and not named and ufunc.nout == 1
        has_array = any(isinstance(each, np.ndarray) for each in given)
        if is_plain and not has_array and getattr(np, ufunc.__name__, None) is ufunc:
            return HostNumber.of_call(f"np.{ufunc.__name__}", ufunc, *given)
        plain = (each.fixed() if isinstance(each, HostNumber) else each for each in given)
        return getattr(ufunc, method)(*plain, **named)


def _parameters(values: tuple[Any, ...]) -> frozenset[str]:
    return frozenset().union(*(each.parameters for each in values if isinstance(each, HostNumber)))


def _evaluated(function: Callable[..., Any], *given: Any) -> Any:
    try:
        return function(*map(example_of, given))
    except (ArithmeticError, ValueError):
        # The user's code may catch it, and the path that it then takes holds for these values only.
        for number in given:
            if isinstance(number, HostNumber):
                number.fixed()
        raise


def _grouped(value: Any, least: int) -> str:
    source = source_of(value)
    own = value.precedence if isinstance(value, HostNumber) else _ATOM - 2 * (source[0] == "-")
    return source if own >= least else f"({source})"


def _counted(value: Any) -> Any:
    """As a Linear, or None."""
    if isinstance(value, HostNumber):
        return value.linear
    return Linear.of(value) if type(value) is int else None


def _combine(name: str, symbol: str, precedence: int, a: Any, b: Any) -> Any:
    if not all(isinstance(each, (HostNumber, *NUMBERS)) for each in (a, b)):
        return NotImplemented
    example = _evaluated(getattr(operator, f"__{name}__"), a, b)
    if name == "pow" and type(example_of(a)) is type(example_of(b)) is int:
        bool(b >= 0)  # The sign decides between int and float, so it becomes a condition.
    left = _grouped(a, precedence + (precedence in (1, 9)))
    source = f"{left} {symbol} {_grouped(b, precedence + 1)}"
    made = HostNumber(source, example, _parameters((a, b)), precedence)
    if name == "pow" or (name in _FAILING_ON_RIGHT and isinstance(b, HostNumber)):
        RECORDING.get().fallible[source] = None
    one, other = _counted(a), _counted(b)
    if one and other and name in ("add", "sub"):
        return made._is(one + other if name == "add" else one - other)
    if one and other and name == "mul" and not (one.terms and other.terms):
        return made._is(one * other.constant if one.terms else other * one.constant)
    return made


def _define(name: str, symbol: str, precedence: int) -> None:
    setattr(HostNumber, f"__{name}__", lambda a, b: _combine(name, symbol, precedence, a, b))
    if name in _OPERATORS:
        setattr(HostNumber, f"__r{name}__", lambda b, a: _combine(name, symbol, precedence, a, b))


for _name, (_symbol, _precedence) in _OPERATORS.items():
    _define(_name, _symbol, _precedence)
for _name, _symbol in _COMPARISONS.items():
    _define(_name, _symbol, 1)


def length_of(value: Any) -> Linear:
    return value.as_length() if isinstance(value, HostNumber) else Linear.of(operator.index(value))
